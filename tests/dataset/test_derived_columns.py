"""A derived column reads back as it was given, be it kept as BLOBs or as ordinary values."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch

import paimon_windows as pw
from paimon_windows.table.derived_columns import DerivedValues
from paimon_windows.writing.derived import columns
from paimon_windows.writing.derived.landing import Landing
from tests.support.derived import computed_for, opened, store_values
from tests.support.episodes import record
from tests.support.reference import key, plain, samples_of
from tests.support.tables import encode, noise

LENGTH = 4
KEYS = [(episode, index) for episode in range(3) for index in range(LENGTH)]
DTYPES = ["bool", "uint8", "uint16", "int64", "float16", "bfloat16", "float32"]
SHAPES = {"one": (), "few": (2, 3), "many": (20, 7)}
NUMBERS = {f"{dtype}_{size}": (dtype, shape) for dtype in DTYPES for size, shape in SHAPES.items()}
OTHERS = {"caption": ("string", ()), "mask": ("bytes", ())}
KINDS = ["float16_one", "bfloat16_few", "bfloat16_many", "caption", "mask"]  # one of each way to be read


def given(name, episode, index):
    if name == "caption":
        return f"é {episode} {index}"
    if name == "mask":
        return encode(noise([episode, index]))
    dtype, shape = NUMBERS[name]
    values = torch.from_numpy(np.asarray(np.random.default_rng([episode, index]).uniform(0, 255, shape)))
    return (values > 100 if dtype == "bool" else values).to(getattr(torch, dtype))


def derive(table, names, episodes=None):
    wanted = {name: DerivedValues(*(NUMBERS | OTHERS)[name], (), {}, "") for name in names}

    def as_stored(name, *frame):
        value = given(name, *frame)
        if name in OTHERS:
            return value
        is_blob = columns.stored_type(wanted[name]) == pa.large_binary()
        return value.view(torch.uint8).numpy().tobytes() if is_blob else value.tolist()

    writable = opened(table)
    Landing(writable, wanted).land(computed_for(writable, wanted, as_stored, episodes))
    return table


def copied(table, folder):
    shutil.copytree(table.parent, folder / "robots.db")
    return folder / "robots.db" / table.name


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    table = tmp_path_factory.mktemp("bare") / "robots.db" / "frames"
    record(table, range(3), LENGTH, has_video=False)
    return table


@pytest.fixture(scope="module")
def whole(bare, tmp_path_factory):
    return derive(copied(bare, tmp_path_factory.mktemp("whole")), NUMBERS | OTHERS)


@pytest.fixture(scope="module", params=["as recorded", "compacted"])
def partly(bare, tmp_path_factory, request):
    """Episode 1 has values, and 0 has none. Once compacted, 2 is deleted and they share one group of files."""
    table = copied(bare, tmp_path_factory.mktemp("partly"))
    if request.param == "compacted":
        pw.compact(table)
        pw.delete_episodes(table, [2])
    return derive(table, KINDS, episodes=[1])


def assert_same(found, expected):
    if isinstance(expected, torch.Tensor):
        assert (found.dtype, found.shape, found.tolist()) == (expected.dtype, expected.shape, expected.tolist())
    else:
        assert found == expected


def test_they_are_read_only_when_asked_for(bare, whole):
    assert pw.WindowDataset(whole).columns == pw.WindowDataset(bare).columns


@pytest.mark.parametrize("worker_type", ["thread", "process"])
def test_they_come_back_as_they_were_given(whole, worker_type):
    names = list(NUMBERS | OTHERS)
    dataset = pw.WindowDataset(whole, columns=names, frame_offsets=dict.fromkeys(names, 0))
    loader = pw.WindowLoader(dataset, 6, shuffle=True, num_workers=1, worker_type=worker_type, device="cpu")
    seen = []
    for batch in loader:
        for slot, frame in enumerate(zip(*plain([batch["episode_index"], batch["frame_index"]]), strict=True)):
            seen.append(frame)
            for name in names:
                assert_same(batch[name][slot], given(name, *frame))
    loader.close()
    assert sorted(seen) == KEYS


@pytest.mark.parametrize("name", KINDS)
def test_windows_padding_and_aliases(whole, name):
    pad = {"caption": "none", "mask": b""}.get(name, 0.5)
    offsets = {name: [0, 1], "padded": [-1, 0]}
    dataset = pw.WindowDataset(
        whole,
        columns=list(offsets),
        aliases={"padded": name},
        frame_offsets=offsets,
        boundary="pad",
        pad_values={"padded": pad},
    )
    batch = next(iter(torch.utils.data.DataLoader(dataset, LENGTH)))
    first, last = dataset[0], dataset[LENGTH - 1]
    assert_same(last[name][1], given(name, 0, LENGTH - 1))
    assert_same(first["padded"][1], given(name, 0, 0))
    assert_same(first["padded"][0], pad if name in OTHERS else torch.full_like(given(name, 0, 0), pad))
    if name in NUMBERS:
        assert_same(dataset.to_device(batch, "cpu")["padded"][0], first["padded"])


@pytest.mark.parametrize("name", ["bool_few", "uint8_many", "float16_many", "bfloat16_one", "bfloat16_many"])
def test_statistics_and_standardize(whole, name):
    dataset = pw.WindowDataset(whole, columns=[name])
    values = torch.stack([given(name, *frame) for frame in KEYS]).double()
    statistics = dataset.stats(name)[name]
    torch.testing.assert_close(statistics.mean, values.mean(0))
    torch.testing.assert_close(dataset.stats({"x": lambda batch: batch[name][:, 0]})["x"].mean, values.mean(0))
    (batch,) = pw.WindowLoader(
        dataset.with_transform({name: pw.Standardize(statistics.mean, statistics.std)}), len(KEYS)
    )
    expected = (values - values.mean(0)) / values.std(0, correction=0)
    torch.testing.assert_close(batch[name][:, 0].double(), expected, atol=0.03, rtol=0)


def test_lookups_and_streams(bare, whole):
    lookup = pw.Join(whole, on=["episode_index", "frame_index"], columns=KINDS)
    sample = pw.WindowDataset(pw.Source(bare, join=lookup), columns=KINDS)[5]
    for name in KINDS:
        assert_same(sample[name][0], given(name, *KEYS[5]))

    names = ["bfloat16_few", "bfloat16_many", "float16_many"]
    stream = pw.Join(whole, on="episode_index", time_key="timestamp", match="linear", columns=names)
    halfway = {name: [1 / 60] for name in names}
    sample = pw.WindowDataset(
        pw.Source(bare, join=stream), columns=names, delta_timestamps=halfway, time_key="timestamp"
    )[0]
    for name in names:
        mean = (given(name, 0, 0).double() + given(name, 0, 1).double()) / 2
        torch.testing.assert_close(sample[name][0].double(), mean, rtol=0.01, atol=0)


def test_a_mixture_needs_one_dtype_and_shape(whole):
    def member(name):
        return pw.WindowDataset(whole, columns=["x"], aliases={"x": name})

    (batch,) = pw.WindowLoader(pw.Mixture([member("bfloat16_many"), member("bfloat16_many")]), 2 * len(KEYS))
    for slot, sample in enumerate(samples_of([batch])):
        assert_same(batch["x"][slot, 0], given("bfloat16_many", *key(sample)))
    for other in ("float16_few", "bfloat16_many"):
        with pytest.raises(pw.ArgumentError, match=r"'x' is 1 × bfloat16 \(2, 3\) in dataset 0"):
            pw.Mixture([member("bfloat16_few"), member(other)])


def test_filters_anchors_and_weights(whole):
    def keys(source, **arguments):
        return {key(each) for each in samples_of(pw.WindowLoader(pw.WindowDataset(source, **arguments), 64))}

    expected = {frame for frame in KEYS if given("bool_one", *frame)}
    assert 0 < len(expected) < len(KEYS)
    assert keys(pw.Source(whole, where="float16_one > 100"), gaps="split") == expected
    assert keys(whole, anchors="bool_one IS TRUE") == expected
    assert keys(whole, weights="bool_one") == expected


def test_decode_starts_from_the_value_as_it_was_given(whole):
    decode = {
        "uint8_few": lambda array: array[0],
        "float16_many": lambda array: array[0],
        "bfloat16_many": lambda tensor: tensor[0],
        "uint16_few": pw.Ragged(3),
        "caption": len,
        "mask": pw.EncodedImage(),
    }
    sample = pw.WindowDataset(whole, columns=list(decode), decode=decode)[0]
    for name in ("uint8_few", "float16_many", "bfloat16_many"):
        assert_same(sample[name][0], given(name, 0, 0)[0])
    assert_same(sample["uint16_few"][0, :2], given("uint16_few", 0, 0))
    assert sample["caption"].tolist() == [5]
    assert_same(sample["mask"][0], torch.from_numpy(noise([0, 0])).permute(2, 0, 1))
    with pytest.raises(pw.ArgumentError, match="give it a function"):
        pw.WindowDataset(whole, columns=["uint8_many"], decode={"uint8_many": pw.EncodedImage()})


@pytest.mark.parametrize("name", KINDS)
def test_a_frame_without_a_value_says_how_to_get_or_avoid_it(partly, name):
    dataset = pw.WindowDataset(partly, columns=[name])
    assert_same(dataset[LENGTH][name][0], given(name, 1, 0))
    with pytest.raises(pw.DataError, match=f'derive again, on all.*where="{name} IS NOT NULL"') as raised:
        dataset[1]
    assert (raised.value.column, raised.value.group, raised.value.frame) == (name, 0, 1)

    selected = pw.WindowDataset(pw.Source(partly, where=f"{name} IS NOT NULL"), columns=[name])
    assert selected.episodes == [1]
    assert_same(selected[0][name][0], given(name, 1, 0))
    assert 1 not in pw.WindowDataset(pw.Source(partly, where=f"{name} IS NULL")).episodes


def test_a_weight_without_a_value_says_the_same(partly):
    with pytest.raises(pw.DataError, match='derive again.*anchors="float16_one IS NOT NULL"'):
        pw.WindowDataset(partly, weights="float16_one")
    assert len(pw.WindowDataset(partly, weights="float16_one", anchors="float16_one IS NOT NULL")) == LENGTH


def test_selecting_the_frames_with_a_blob_opens_none(partly, tmp_path):
    table = copied(partly, tmp_path)
    for file in table.rglob("*.blob"):
        file.unlink()
    assert pw.WindowDataset(pw.Source(table, where="bfloat16_many IS NOT NULL")).episodes == [1]


def test_blobs_of_some_frames_can_be_selected_also_through_a_lookup(bare, tmp_path):
    table = copied(bare, tmp_path)
    writable, wanted = opened(table), {"x": DerivedValues("bytes", (), (), {}, "")}
    Landing(writable, wanted).land(computed_for(writable, wanted, lambda *_: b"", [0, 2], frames=[1, 2]))
    lookup = pw.Join(table, on=["episode_index", "frame_index"], columns=["x"])
    for source in (pw.Source(table, where="x IS NOT NULL"), pw.Source(bare, join=lookup, where="x IS NOT NULL")):
        samples = plain(pw.WindowDataset(source, columns=["x"])[:])
        assert [(key(each), each["x"]) for each in samples] == [((e, i), [b""]) for e in (0, 2) for i in (1, 2)]


def test_a_blob_of_another_size_is_refused(bare, tmp_path):
    table = copied(bare, tmp_path)
    store_values(table, "x", lambda *_: bytes(199), "uint8", [200])
    with pytest.raises(pw.DataError, match=r"199 bytes.*uint8 \(200,\)"):
        pw.WindowDataset(table, columns=["x"])[0]


def test_a_column_of_a_later_release_is_refused_only_where_it_is_used(bare, whole, tmp_path):
    table = copied(whole, tmp_path)
    for file in Path(table, "schema").iterdir():
        file.write_text(file.read_text().replace("derived-1", "derived-2").rstrip())  # without its checksum
    assert plain(pw.WindowDataset(table)[0]) == plain(pw.WindowDataset(bare)[0])
    for arguments in ({"columns": ["uint8_many"]}, {"anchors": "bool_one IS TRUE"}):
        with pytest.raises(pw.TableError, match="later release.*Upgrade"):
            pw.WindowDataset(table, **arguments)
