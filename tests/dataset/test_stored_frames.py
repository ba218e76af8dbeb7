"""Stored frames change speed, never results: each table here is held against a twin that has none."""

import os
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import paimon_windows as pw
from paimon_windows.cache.policy import Tier
from paimon_windows.dataset.columns.video import VideoColumn
from paimon_windows.dataset.reader.cache_requests import cache_requests
from paimon_windows.loader.report import Report
from paimon_windows.loader.storing_advice import with_storing_advice
from paimon_windows.loader.totals import Totals
from paimon_windows.media.pixels import to_jpeg
from paimon_windows.table.snapshot import Snapshot
from paimon_windows.writing.derived import columns
from paimon_windows.writing.derived.landing import Landing
from tests.support.derived import computed_for, opened, store_frames
from tests.support.episodes import FAST
from tests.support.reference import plain
from tests.support.resume import run
from tests.support.servers import SECRET
from tests.support.tables import EVOLVING, Table, encode, frames, noise

LENGTHS = [7, 9, 6, 8]
FRAMES = sum(LENGTHS)
SMALL = pw.EncodedImage(size=(8, 12), quality=90)
CAMERAS = ["top", "wrist"]  # a video, and images
EDITABLE = EVOLVING | {"deletion-vectors.enabled": "true"}


def record(table, takes):
    with pw.EpisodeWriter(table, fps=30, videos=["top"], video_options=FAST) as writer:
        for take in takes:
            for index in range(LENGTHS[take % 4]):
                top, wrist = (noise([take, index, camera], (4, 8, 3)).repeat(4, 0).repeat(4, 1) for camera in (0, 1))
                writer.add_frame({"top": top, "wrist": wrist, "state": np.float32([take, index]), "task": "a"})
            writer.end_episode()
    return table


def copied(table, folder):
    shutil.copytree(table.parent, folder / "robots.db")
    return folder / "robots.db" / table.name


def store(table, episodes=None):
    pw.materialize(table, dict.fromkeys(CAMERAS, SMALL), episodes=episodes)
    return table


def store_jpegs(table, camera, decoder, jpeg_of):
    """Whatever `jpeg_of(episode, frame)` gives."""
    table = opened(table)
    wanted = dict([columns.frames_column(table, camera, decoder)])
    Landing(table, wanted).land(computed_for(table, wanted, lambda _, *key: jpeg_of(*key)))


@pytest.fixture(scope="module")
def twin(tmp_path_factory):
    return record(tmp_path_factory.mktemp("twin") / "robots.db" / "frames", range(4))


@pytest.fixture(scope="module")
def whole(twin, tmp_path_factory):
    return store(copied(twin, tmp_path_factory.mktemp("whole")))


@pytest.fixture(scope="module")
def partly(twin, tmp_path_factory):
    return store(copied(twin, tmp_path_factory.mktemp("partly")), episodes=[1, 2])


def dataset_of(table, decoder=SMALL, **arguments):
    source = table if isinstance(table, pw.Source) else pw.Source(table, pin=False)
    usual = {"columns": [*CAMERAS, "state"], "decode": dict.fromkeys(CAMERAS, decoder)}
    return pw.WindowDataset(source, **usual | arguments)


def epoch(dataset, **arguments):
    """Its batches, and how many frames were read as stored ones and from the originals."""
    loader = pw.WindowLoader(dataset, 5, **{"num_workers": 0} | arguments)
    batches = [plain(batch) for batch in loader]
    report = loader.report()
    loader.close()
    return batches, report.frames_stored, report.frames_decoded + report.frames_from_cache


@pytest.mark.parametrize("shuffle", [False, True, "uniform"])
def test_all_some_or_no_stored_frames_give_the_same_batches(twin, whole, partly, shuffle):
    windows = {"frame_offsets": {"top": [-1, 0], "wrist": [0, 2], "again": 0}, "boundary": "pad"}
    windows |= {"aliases": {"again": "top"}, "pad_values": {"wrist": 7}, "columns": [*CAMERAS, "again"]}
    windows["decode"] = {"top": SMALL, "wrist": SMALL, "again": SMALL}
    (expected, none, _), (of_whole, all_stored, rest), (of_partly, some, others) = (
        epoch(dataset_of(table, **windows), shuffle=shuffle) for table in (twin, whole, partly)
    )
    assert of_whole == expected
    assert of_partly == expected
    assert (none, rest) == (0, 0)
    assert 0 < some < all_stored
    assert others > 0


@pytest.mark.parametrize(
    ("options", "is_served"),
    [
        ({"mode": "RGB"}, True),
        ({"dtype": torch.float16, "on_corrupt": "mask"}, True),
        ({"mode": "L"}, False),
        ({"quality": 91}, False),
        ({"quality": None}, False),
        ({"size": (12, 8)}, False),
        ({"fit": "cover"}, False),
        ({"interpolation": "nearest"}, False),
        ({"rotate": False}, False),
    ],
)
def test_only_the_options_that_decide_the_pixels_must_match(twin, whole, options, is_served):
    decoder = pw.EncodedImage(**vars(SMALL) | options)
    batches, stored, _ = epoch(dataset_of(whole, decoder))
    assert batches == epoch(dataset_of(twin, decoder))[0]
    assert stored == 2 * FRAMES * is_served
    assert dataset_of(whole, decoder)[0]["top"].dtype == options.get("dtype", torch.uint8)


def test_a_camera_may_be_read_both_ways_at_once(twin, whole):
    both = {"columns": ["top", "large"], "aliases": {"large": "top"}, "decode": {"top": SMALL}}
    batches, stored, others = epoch(dataset_of(whole, **both))
    assert batches == epoch(dataset_of(twin, **both))[0]
    assert stored == FRAMES <= others


@pytest.mark.parametrize("worker_type", ["thread", "process"])
def test_workers_read_them(twin, partly, worker_type):
    batches, stored, _ = epoch(dataset_of(partly), shuffle=True, num_workers=2, worker_type=worker_type)
    assert batches == epoch(dataset_of(twin), shuffle=True)[0]
    assert stored == 2 * (LENGTHS[1] + LENGTHS[2])


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_a_stock_loader_reads_them(twin, partly, workers):
    def batches(table):
        return plain(list(torch.utils.data.DataLoader(dataset_of(table), 8, num_workers=workers)))

    assert batches(partly) == batches(twin)


@pytest.mark.slow
def test_they_are_read_from_s3(twin, partly, s3):
    source = pw.Source(s3.upload(SimpleNamespace(path=str(partly)), "partly"), storage_options=s3.options, pin=False)
    batches, stored, _ = epoch(dataset_of(source), shuffle=True, num_workers=1)
    assert batches == epoch(dataset_of(twin), shuffle=True)[0]
    assert stored == 2 * (LENGTHS[1] + LENGTHS[2])
    assert "storage_options={" in advice_for(source)
    assert SECRET not in advice_for(source)


def test_statistics_are_the_same(twin, partly):
    expected, found = (dataset_of(table).stats(CAMERAS) for table in (twin, partly))
    for camera in CAMERAS:
        assert plain(found[camera].to_lerobot()) == plain(expected[camera].to_lerobot())


def test_the_originals_are_not_touched_and_no_room_is_needed(twin, whole, tmp_path, monkeypatch):
    expected, _, _ = epoch(dataset_of(twin), shuffle=True)
    asked_for = set()  # since what fails while fetching ahead is passed over
    read = Snapshot.read
    monkeypatch.setattr(Snapshot, "read", lambda *given: asked_for.update(given[2]) or read(*given))
    monkeypatch.setattr(VideoColumn, "prefetch", lambda *_: asked_for.add("top"))
    table = copied(whole, tmp_path)
    for file in twin.rglob("*"):
        if file.suffix in (".video", ".blob"):
            (table / file.relative_to(twin)).unlink()
    cache = pw.Cache(tmp_path / "cache", decoded=True)
    loader = pw.WindowLoader(dataset_of(table, cache=cache), 5, shuffle=True, num_workers=1)
    assert [plain(batch) for batch in loader] == expected
    member = loader.dataset._member
    member.cache.prefetch(np.arange(FRAMES), range(len(LENGTHS)))
    assert asked_for == {"episode_index", "frame_index", "state"}
    assert not list((tmp_path / "cache").rglob("frames*"))


def test_room_is_planned_for_the_frames_that_are_not_stored(twin, whole, partly):
    def room(table, episodes=None):
        requests = cache_requests(dataset_of(pw.Source(table, episodes=episodes))._reader.members)
        return sum(request.total for request in requests if request.footprint.tier is Tier.FRAMES)

    assert 0 < room(partly) == room(twin, [0, 3]) < room(twin)
    assert room(partly, [1, 2]) == room(whole) == 0


@pytest.mark.slow
def test_they_survive_appends_deletions_and_compaction(twin, partly, tmp_path):
    tables = [copied(table, tmp_path / name) for name, table in (("twin", twin), ("partly", partly))]
    for table in tables:
        record(table, [4])
        pw.compact(table)
        pw.delete_episodes(table, [1])
    store(tables[1], episodes=[4])
    (expected, _, _), (batches, stored, _) = (epoch(dataset_of(each, columns=CAMERAS), shuffle=True) for each in tables)
    assert batches == expected
    assert stored == 2 * (LENGTHS[2] + LENGTHS[0])
    only_stored = dataset_of(pw.Source(tables[1], episodes=[2, 4]), columns=CAMERAS)
    assert only_stored._member.columns["top"].has_all_frames
    assert not dataset_of(tables[1], columns=CAMERAS)._member.columns["top"].has_all_frames


def test_they_are_no_column_to_a_user(twin, whole):
    assert pw.WindowDataset(whole).columns == pw.WindowDataset(twin).columns
    for arguments in ({"columns": ["nothing"]}, {"anchors": "nothing = 1"}, {"columns": ["top_8x12_q90"]}):
        with pytest.raises(pw.ArgumentError) as raised:
            pw.WindowDataset(whole, **arguments)
        assert "wrist" in str(raised.value)
        assert "wrist_8x12" not in str(raised.value)


def test_joins_and_mixtures_read_them(twin, whole, partly):
    def joined(other):
        join = pw.Join(other, on=["episode_index", "frame_index"], prefix="other_")
        return pw.Source(twin, join=join, pin=False)

    assert pw.WindowDataset(joined(whole)).columns == pw.WindowDataset(joined(twin)).columns
    arguments = {"columns": ["other_top"], "decode": {"other_top": SMALL}}
    batches, stored, _ = epoch(dataset_of(joined(partly), **arguments), shuffle=True, num_workers=1)
    assert batches == epoch(dataset_of(joined(twin), **arguments), shuffle=True)[0]
    assert stored == LENGTHS[1] + LENGTHS[2]

    batches, stored, _ = epoch(pw.Mixture([dataset_of(whole), dataset_of(twin)]), shuffle=True)
    assert batches == epoch(pw.Mixture([dataset_of(twin), dataset_of(twin)]), shuffle=True)[0]
    assert stored == 2 * FRAMES


def test_a_run_with_statistics_resumes_after_frames_were_stored_and_files_compacted(twin, tmp_path):
    table = copied(twin, tmp_path)

    def started():
        dataset = dataset_of(pw.Source(table))
        statistics = {name: plain(each.to_lerobot()) for name, each in dataset.stats(["top", "state"]).items()}
        return pw.WindowLoader(dataset, 8, shuffle=True, num_workers=0), statistics

    loader, statistics = started()
    unbroken = list(run(loader, epochs=2))
    for change in (store, pw.compact):
        change(table)
        loader, measured_again = started()
        assert measured_again == statistics
        loader.load_state_dict(unbroken[1][1])
        assert list(run(loader, epochs=2)) == unbroken[2:]

    pw.delete_episodes(table, [3])
    with pytest.raises(pw.CheckpointMismatch, match="stats"):
        started()[0].load_state_dict(unbroken[1][1])


def test_a_label_that_has_changed_still_refuses_the_resume(twin, tmp_path):
    table = copied(twin, tmp_path)
    pw.set_labels(table, {"episode_index": [0, 1, 2, 3], "score": [1.0] * 4})
    state = pw.WindowLoader(pw.WindowDataset(table, columns=["score"]), 8).state_dict()
    pw.set_labels(table, {"episode_index": [2], "score": [5.0]})
    dataset = pw.WindowDataset(table, columns=["score"])
    dataset.stats("score")
    with pytest.raises(pw.CheckpointMismatch, match="stats"):
        pw.WindowLoader(dataset, 8).load_state_dict(state)


@pytest.mark.parametrize("damage", ["a flipped bit", "a cut", "no JPEG"])
def test_damage_names_the_file_and_how_to_mend_it(twin, tmp_path, damage):
    table = copied(twin, tmp_path)
    jpeg = to_jpeg(noise(0, (8, 12, 3)), 90)
    store_jpegs(table, "top", SMALL, lambda *_: jpeg[:-40] if damage == "no JPEG" else jpeg)
    file = sorted(table.rglob("*-full1.blob"))[0]
    named = re.escape(file.name)
    if damage == "a flipped bit":
        data = bytearray(file.read_bytes())
        data[100] ^= 1
        file.write_bytes(data)
    elif damage == "a cut":
        os.truncate(file, 500)
    else:
        named = "episode_index=0, frame_index=0"
    masking = pw.EncodedImage(**vars(SMALL) | {"on_corrupt": "mask"})
    with pytest.raises(pw.StorageError, match=rf"{named}.*drop_columns\(table, \['top_8x12_q90'\]\).*materialize"):
        dataset_of(table, masking)[:]


def advice_for(source, decoder=SMALL):
    slow = Report(1, 1, 1.0, 1.0, 1.0, {}, 0, 0, 0, 0, frames_decoded=5, advice="Slow.", bottleneck="decode")
    return with_storing_advice(slow, dataset_of(source, decoder)._reader).advice


def test_the_report_suggests_storing_frames(twin, whole, partly):
    call = "pw.materialize({!r}, {{'top': {small}, 'wrist': {small}}})"
    small = "pw.EncodedImage(size=(8, 12), quality=90)"
    assert advice_for(twin).endswith(call.format(str(twin), small=small))
    assert "lossy" not in advice_for(twin)
    assert "lossy" in advice_for(twin, pw.EncodedImage())
    assert "size=(16, 32), quality=95" in advice_for(twin, pw.EncodedImage())
    assert advice_for(whole) == "Slow."
    assert "Only some frames of 'top'" in advice_for(partly)
    assert f"other options in decode=: {small}" in advice_for(whole, pw.EncodedImage(size=(4, 4)))
    assert re.search("later than the snapshot 4 .*new run", advice_for(pw.Source(whole, snapshot_id=4)))


def test_the_suggested_call_can_be_pasted(twin, tmp_path, monkeypatch):
    monkeypatch.setattr(Totals, "_bottleneck", lambda *_: "decode")  # which goes by the clock
    table = copied(twin, tmp_path)
    loader = pw.WindowLoader(dataset_of(table), FRAMES, num_workers=0)
    list(loader)
    exec(re.search(r"pw\.materialize.*", loader.report().advice)[0], {"pw": pw})
    assert "loader.refresh()" in loader.report().advice
    loader.refresh()
    list(loader)
    assert loader.report().frames_stored == 2 * FRAMES
    assert "materialize" not in loader.report().advice


def image_table(folder, images, blob=True):
    """In one episode."""
    rows = [row | {"image": image} for row, image in zip(frames([len(images)]), images, strict=True)]
    return Table(folder, blob=blob, options=EDITABLE).write(rows)


def images_of(table, name="image", **options):
    decoder = pw.EncodedImage(**vars(SMALL) | options)
    return epoch(pw.WindowDataset(table.path, columns=[name], decode={name: decoder}))


def test_a_frame_that_could_not_be_stored_is_read_from_the_original(tmp_path):
    pictures = [noise(number, (8, 12, 3)) for number in range(3)]
    table = image_table(tmp_path, [b"junk", *map(encode, pictures)])
    expected, _, _ = images_of(table, on_corrupt="mask")
    jpegs = [b"", to_jpeg(pictures[0], 90), b"", to_jpeg(pictures[2], 90)]
    store_jpegs(table.path, "image", SMALL, lambda _, index: jpegs[index])
    assert images_of(table, on_corrupt="mask")[:2] == (expected, 2)
    assert expected[0]["image_is_pad"] == [[True], [False], [False], [False]]
    with pytest.raises(pw.DataError, match="frame_index=0.*on_corrupt"):
        images_of(table)


def test_a_grey_frame_among_coloured_ones_is_treated_as_in_the_original(tmp_path):
    pictures = [noise(0, (8, 12, 3)), noise(1, (8, 12, 1))]
    table = image_table(tmp_path, [encode(picture.squeeze()) for picture in pictures])
    expected, _, _ = images_of(table, mode="RGB")
    store_jpegs(table.path, "image", SMALL, lambda _, index: to_jpeg(pictures[index], 90))
    assert images_of(table, mode="RGB")[:2] == (expected, 1)
    with pytest.raises(pw.DataError, match=r'frame_index=1.*has the shape \(1, 8, 12\).*mode="RGB"'):
        images_of(table)


def test_room_is_planned_for_a_grey_camera_whose_frames_cannot_serve_rgb(tmp_path):
    table = image_table(tmp_path, [encode(noise(0, (8, 12)))])
    pw.materialize(table.path, {"image": SMALL})
    for mode, is_served in (("L", True), ("RGB", False)):
        dataset = pw.WindowDataset(table.path, decode={"image": pw.EncodedImage(**vars(SMALL) | {"mode": mode})})
        assert dataset._member.columns["image"].has_all_frames == is_served


def test_they_follow_their_camera_and_not_its_name(tmp_path):
    table = image_table(tmp_path, [encode(noise(number)) for number in range(3)], blob=False)
    store_frames(table.path, "image", SMALL)
    expected, _, _ = images_of(table)
    table.rename("image", "front")
    batches, stored, _ = images_of(table, "front")
    assert (batches[0]["front"], stored) == (expected[0]["image"], 3)


@pytest.mark.parametrize("blob", [True, False])
def test_frames_of_a_camera_that_another_program_has_updated_are_passed_over(tmp_path, blob):
    table = image_table(tmp_path / "a", [encode(noise(number)) for number in range(3)], blob)
    store_frames(table.path, "image", SMALL)
    assert images_of(table)[1] == 3
    others = [encode(noise(10 + number)) for number in range(3)]
    table.rewrite("image", others)
    assert images_of(table)[:2] == (images_of(image_table(tmp_path / "b", others))[0], 0)


def test_those_of_a_later_release_are_passed_over(twin, whole, tmp_path):
    table = copied(whole, tmp_path)
    for file in Path(table, "schema").iterdir():
        file.write_text(file.read_text().replace("frames-1", "frames-2").rstrip())  # without its checksum
    assert pw.WindowDataset(table).columns == pw.WindowDataset(twin).columns
    assert epoch(dataset_of(table))[:2] == (epoch(dataset_of(twin))[0], 0)
