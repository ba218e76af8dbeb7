"""Lookups, aliases, the ends of a sequence, and single offsets."""

import pickle
import random
from functools import partial

import numpy as np
import pyarrow as pa
import pytest
import torch
from torch.utils.data import DataLoader

import paimon_windows as pw
from tests.support.reference import assert_reads, key, pillow, plain, samples_of, sequences, windows
from tests.support.resume import assert_resumes, job
from tests.support.tables import Table, encode, frame, frames, noise, table_of


def label(episode, version=0):
    return {
        "episode_index": episode,
        "success": episode % 3 != 1,
        "score": episode / 4 + version,
        "instruction": f"it's 100% of {episode} v{version}",
        "goal": encode(noise(episode + version + 1)),
    }


def joined(rows, labels, prefix=""):
    by_episode = {each["episode_index"]: each for each in labels}
    names = [name for name in labels[0] if name != "episode_index"]
    return [row | {prefix + n: by_episode.get(row["episode_index"], {}).get(n) for n in names} for row in rows]


@pytest.fixture(scope="module")
def labels(tmp_path_factory):
    """For `robot`, in no order, with a narrower key and an episode too many."""
    rows = [label(episode) for episode in (5, 0, 99, 3, 6, 1, 2, 4)]
    return table_of(tmp_path_factory.mktemp("labels"), "labels", rows, files=3, episode_index=pa.int16())


@pytest.fixture(scope="module")
def some_labels(tmp_path_factory):
    return table_of(tmp_path_factory.mktemp("some"), "labels", [label(episode) for episode in (4, 2, 1)])


def source(table, labels, prefix="", **arguments):
    return pw.Source(table.path, join=pw.Join(labels.path, "episode_index", prefix=prefix), **arguments)


def test_joined_columns_read_as_those_of_a_flat_table(robot, labels):
    offsets = {"state": [-1, 0], "l.score": [0, 2], "l.goal": [0, 1]}
    arguments = {"frame_offsets": offsets, "boundary": "pad", "pad_values": {"l.score": -1}}
    assert_reads(source(robot, labels, "l."), joined(robot.rows, labels.rows, "l."), **arguments)


@pytest.mark.slow
def test_every_kind_of_worker_gives_the_same(robot, labels):
    dataset = pw.WindowDataset(source(robot, labels), columns=["image", "goal", "success"])
    expected = plain(list(pw.WindowLoader(dataset, 8, shuffle=True, num_workers=0)))
    assert plain(list(pw.WindowLoader(dataset, 8, shuffle=True, num_workers=2, worker_type="process"))) == expected
    copy = pickle.loads(pickle.dumps(dataset))
    stock = DataLoader(copy, batch_sampler=pw.WindowSampler(copy, 8, shuffle=True))
    assert [plain(copy.to_device(batch, "cpu")) for batch in stock] == expected


@pytest.mark.parametrize(
    ("where", "holds"),
    [
        ("success = true", lambda row: row["success"]),
        ("success IS NULL", lambda row: row["success"] is None),
        ("score > 0.3 AND frame_index < 4", lambda row: (row["score"] or 0) > 0.3 and row["frame_index"] < 4),
        ("score < 0.3 OR episode_index = 6", lambda row: row["score"] == 0.25 or row["episode_index"] == 6),
        ("success != true", lambda row: row["success"] is False),
        ("instruction = 'it''s 100% of 2 v0'", lambda row: row["episode_index"] == 2),
    ],
)
def test_filters_take_joined_columns_and_nulls_as_sql_does(robot, some_labels, where, holds):
    rows = [row for row in joined(robot.rows, some_labels.rows) if holds(row)]
    assert_reads(source(robot, some_labels, where=where), rows, columns=["state", "instruction"])
    anchored = pw.WindowDataset(source(robot, some_labels), columns=["state"], anchors=where)
    assert list(map(key, plain(anchored[:]))) == list(map(key, rows))


def test_statistics_count_a_label_once_for_each_frame_and_follow_its_commits(robot, tmp_path):
    labels = table_of(tmp_path, "labels", [label(0)])
    for version in range(2):
        labels.write([label(episode, version) for episode in range(7)], overwrite=True)
        scores = [row["score"] for row in joined(robot.rows, labels.rows)]
        stats = pw.WindowDataset(source(robot, labels)).stats(["score"])["score"]
        assert (float(stats.mean), float(stats.std)) == pytest.approx((np.mean(scores), np.std(scores)))


def test_a_missing_row_is_none_in_a_list_and_an_error_in_a_tensor(robot, some_labels):
    assert_reads(source(robot, some_labels), joined(robot.rows, some_labels.rows), columns=["instruction"])
    with pytest.raises(pw.DataError, match=r"labels has no row with episode_index=0.*score IS NOT NULL"):
        pw.WindowDataset(source(robot, some_labels), columns=["score"])[0]


def test_several_keys_a_chain_of_lookups_and_a_filter_on_the_joined_table(robot, tmp_path):
    notes = [
        {"task": row["task"], "frame_index": row["frame_index"], "phase": row["reward"] % 3, "draft": draft}
        for row in robot.rows
        for draft in (True, False)
    ]
    random.Random(0).shuffle(notes)
    table_of(tmp_path, "notes", notes, files=2)
    phases = table_of(tmp_path, "phases", [{"phase": n, "name": name} for n, name in enumerate("abc")])
    final = pw.Source("db.notes", catalog={"warehouse": str(tmp_path)}, where="draft = false")
    joins = [pw.Join(final, ["task", "frame_index"], columns="phase"), pw.Join(phases.paimon, "phase")]
    rows = [row | {"phase": row["reward"] % 3, "name": "abc"[row["reward"] % 3]} for row in robot.rows]
    assert_reads(pw.Source(robot.path, join=joins), rows, frame_offsets={"name": [0, 1]})


def test_a_label_that_was_corrected_in_a_primary_key_table(robot, tmp_path):
    schema = pa.schema({"episode_index": pa.int64(), "score": pa.float64()})
    scores = Table(tmp_path, schema, options={"bucket": "2"}, primary_keys=["episode_index"])
    for version, episodes in enumerate([range(7), [2, 5]]):
        scores.write([{"episode_index": episode, "score": version} for episode in episodes])
    rows = [row | {"score": float(row["episode_index"] in (2, 5))} for row in robot.rows]
    assert_reads(source(robot, scores), rows, columns=["score"])


@pytest.mark.parametrize("shuffle", [True, "stratified"])
def test_commits_to_either_table_change_nothing_in_a_resumed_run(table, tmp_path, shuffle):
    labels = table_of(tmp_path, "labels", [label(episode) for episode in range(4)])

    def make(**rank):
        dataset = pw.WindowDataset(source(table, labels, where="score < 0.6"), frame_offsets={"state": [0, 1]})
        return pw.WindowLoader(dataset, global_batch_size=6, shuffle=shuffle, **rank)

    def commit():
        table.write(frames([5], first=4))
        labels.write([label(episode, version=-1) for episode in range(5)], overwrite=True)

    unbroken, (first, state) = job(make, 1)[0], job(make, 2, steps=2)
    assert_resumes(make, between=commit, every=2)
    assert first + job(make, 3, state)[0] == unbroken != job(make, 1)[0]


def test_a_pin_covers_every_table_and_outlives_their_snapshots(table, tmp_path):
    labels = table_of(tmp_path, "labels", [label(episode) for episode in range(4)])
    before = plain(pw.WindowDataset(source(table, labels, pin="run"))[:])
    labels.write([label(episode, version=1) for episode in range(4)], overwrite=True).expire(1)
    assert plain(pw.WindowDataset(source(table, labels, pin="run"))[:]) == before
    assert plain(pw.WindowDataset(source(table, labels))[:]) != before


def test_another_join_is_a_mismatch(robot, labels, some_labels):
    def loader(join):
        return pw.WindowLoader(pw.WindowDataset(pw.Source(robot.path, join=join), columns=["instruction"]), 4)

    state = loader(pw.Join(labels.path, "episode_index")).state_dict()
    with pytest.raises(pw.CheckpointMismatch, match="labels"):
        loader(pw.Join(some_labels.path, "episode_index")).load_state_dict(state)
    with pytest.raises(pw.CheckpointMismatch, match="score"):
        loader(pw.Join(pw.Source(labels.path, where="score > 0"), "episode_index")).load_state_dict(state)


@pytest.mark.parametrize(
    ("rows", "join", "error", "message"),
    [
        ([label(2), label(3), label(2)], {}, pw.DataError, "labels has 2 rows with episode_index=2"),
        ([label(2), label(2)], {}, pw.DataError, "labels has 2 rows with episode_index=2"),
        ([{"episode_index": "2", "a": 1}], {}, pw.ArgumentError, "type int64 in .*frames and string in .*labels"),
        ([{"episode_index": 2, "state": 1}], {}, pw.ArgumentError, "'state' of .*labels clashes .*frames.*prefix="),
        ([label(2)], {"on": "score"}, pw.ArgumentError, "join to .*frames: on.*'score'"),
        ([label(2)], {"on": "reward"}, pw.ArgumentError, "join of .*labels: on.*'reward'"),
        ([label(2)], {"columns": ["scores"]}, pw.ArgumentError, "join of .*labels: columns.*'scores'"),
        ([label(2)], {"match": "nearest"}, pw.ArgumentError, "are for streams"),
        ([label(2)], {"on": []}, pw.ArgumentError, "on must be a column's name"),
    ],
)
def test_bad_joins_are_named(robot, tmp_path, rows, join, error, message):
    path = table_of(tmp_path, "labels", rows).path
    with pytest.raises(error, match=message):
        pw.WindowDataset(pw.Source(robot.path, join=pw.Join(path, **{"on": "episode_index", **join})))


@pytest.mark.parametrize("boundary", ["drop", "pad"])
def test_a_goal_image_and_single_offsets(tmp_path, boundary):
    table = Table(tmp_path, blob=True).write([*frames([4, 1, 6]), frame(2, 9), frame(2, 10)], files=2)
    dataset = pw.WindowDataset(
        table.path,
        columns=["image", "state", "task"],
        aliases={"goal": "image", "ends": "reward"},
        frame_offsets={"image": [0, 1], "state": 0, "task": 0, "goal": "last", "ends": ["first", 0, "last"]},
        boundary=boundary,
        gaps="split",
    )
    home = {key(row): sequence for sequence in sequences(table.rows) for row in sequence}
    expected = windows(table.rows, ["image", "state", "task", "reward"], {"image": [0, 1]}, boundary=boundary)
    for sample in expected:
        first, last = home[key(sample)][0], home[key(sample)][-1]
        sample |= {name: sample[name][0] for name in ("state", "state_is_pad", "task", "task_is_pad")}
        sample |= {"goal": pillow(last["image"]).tolist(), "goal_is_pad": False}
        sample |= {"ends": [first["reward"], *sample.pop("reward"), last["reward"]]}
        sample |= {"ends_is_pad": 3 * sample.pop("reward_is_pad")}
    assert plain(dataset[:]) == sorted(samples_of(pw.WindowLoader(dataset, 3, shuffle=True)), key=key) == expected
    assert dataset.episode_lengths == [4, 1, 8]


def test_an_alias_has_its_own_decoding_and_transform(robot):
    make = partial(pw.WindowDataset, robot.path, columns=["image"])
    small, crop = pw.EncodedImage(size=(3, 4), mode="L"), pw.ImageTransform(crop=(2, 2), input_layout="CHW")
    both = make(aliases={"goal": "image"}, frame_offsets={"goal": 0}, decode={"goal": small}, transform={"goal": crop})
    alone = make(frame_offsets={"image": 0}, decode={"image": small}, transform={"image": crop})
    first, second, bare = (next(iter(pw.WindowLoader(each, 9))) for each in (both, alone, make()))
    assert first["goal"].shape == (9, 1, 2, 2)
    assert torch.equal(first["goal"], second["image"])
    assert torch.equal(first["image"], bare["image"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"columns": {"state": [0, 1]}}, "not a mapping.*frame_offsets="),
        ({"aliases": {"state": "image"}}, "clashes"),
        ({"aliases": {"goal": "picture"}}, "'picture'"),
        ({"frame_offsets": {"state": "final"}}, '"first" or "last"'),
    ],
)
def test_bad_names_are_refused(robot, arguments, message):
    with pytest.raises(pw.ArgumentError, match=message):
        pw.WindowDataset(robot.path, **arguments)
