"""Users' decoders, and values whose first axis varies."""

import io
import tempfile

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import paimon_windows as pw
from paimon_windows.cache.store import resident
from tests.support.tables import column_table, table_of
from tests.support.videos import all_frames, encode_video, video_table

POINTS = pa.list_(pa.list_(pa.float32()))
COUNTS = [0, 3, 5, 1, 0, 4, 2]


def cloud(count, seed=0):
    return np.random.default_rng([seed, count]).normal(size=(count, 3)).astype(np.float32)


def saved(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def loaded(value):
    return np.load(io.BytesIO(value))


def filled(value, length, overflow="error"):
    """The reference, an item at a time."""
    count = len(value)
    kept = [
        value[i * count // length if overflow == "thin" and count > length else i] for i in range(min(count, length))
    ]
    frame = np.zeros((length, *value.shape[1:]), value.dtype)
    for place, item in enumerate(kept):
        frame[place] = item
    return frame.tolist(), len(kept)


def frames_of(sample, name="x"):
    return list(zip(sample[name].tolist(), sample[f"{name}_length"].tolist(), strict=True))


def ragged(kind, folder, values, length, overflow="error", **arguments):
    """The same arrays, stored in one of several ways."""
    item, dtype = values[0].shape[1:], values[0].dtype
    decode = {"function": loaded, "raw": pw.RawArray((-1, *item), dtype.newbyteorder(">"))}.get(kind)
    arguments["decode"] = {"x": pw.Ragged(length, decode, overflow)}
    if kind == "memory":
        keys = {"episode_index": [7] * len(values), "frame_index": 100 + np.arange(len(values))}
        return pw.WindowDataset.from_tensors({**keys, "x": list(values)}, **arguments)
    if kind in ("function", "raw"):
        stored = [saved(each) if kind == "function" else each.astype(decode.dtype).tobytes() for each in values]
        table = column_table(folder, stored, pa.large_binary() if kind == "function" else pa.binary())
    else:
        arrow = pa.from_numpy_dtype(dtype)
        for _ in item:
            arrow = pa.list_(arrow)
        table = column_table(folder, [each.tolist() for each in values], pa.list_(arrow))
    return pw.WindowDataset(table.path, **arguments)


KINDS = ["lists", "function", "raw", "memory"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("length", "overflow"), [(5, "error"), (9, "error"), (3, "cut"), (3, "thin"), (1, "thin")])
def test_windows_are_filled_cut_or_thinned(tmp_path, kind, length, overflow):
    values = list(map(cloud, COUNTS))
    dataset = ragged(kind, tmp_path, values, length, overflow, frame_offsets={"x": [-1, 0, 1]}, boundary="pad")
    (batch,) = pw.WindowLoader(dataset, len(values), num_workers=0)
    assert (batch["x"].dtype, batch["x_length"].dtype) == (torch.float32, torch.int64)
    assert batch["x"].shape == (len(values), 3, length, 3)
    for number in range(len(values)):
        near = np.clip(number + np.array([-1, 0, 1]), 0, len(values) - 1)
        expected = [filled(values[each], length, overflow) for each in near]
        assert frames_of(dataset[number]) == frames_of({name: batch[name][number] for name in batch}) == expected


@settings(max_examples=25)
@given(
    st.lists(st.integers(0, 9), min_size=1, max_size=12).filter(any),
    st.sampled_from([(), (1,), (2, 3)]),
    st.sampled_from(["bool", "int16", "float64"]),
    st.integers(1, 12),
    st.sampled_from(["cut", "thin"]),
    st.sampled_from([0, resident.RESIDENT_BYTES]),
    st.sampled_from([0, None]),
)
def test_any_lists_read_as_the_reference_fills_them(counts, item, dtype, length, overflow, in_memory, max_bytes):
    generator = np.random.default_rng(counts)
    values = [generator.integers(-3, 4, (count, *item)).astype(dtype) for count in counts]
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(resident, "RESIDENT_BYTES", in_memory)
        dataset = ragged("lists", folder, values, length, overflow, cache=pw.Cache(f"{folder}/cache", max_bytes))
        chosen = generator.integers(len(values), size=8).tolist()
        got = [frames_of(sample) for sample in dataset.__getitems__(chosen)]
    assert got == [[filled(values[number], length, overflow)] for number in chosen]


@pytest.mark.parametrize("kind", KINDS)
def test_a_long_value_is_named_and_spoils_no_other(tmp_path, kind):
    dataset = ragged(kind, tmp_path, list(map(cloud, COUNTS)), 4)
    with pytest.raises(pw.DataError, match='102.*5 items.*room for 4.*overflow="cut"') as caught:
        dataset[2]
    assert (caught.value.column, caught.value.group, caught.value.frame) == ("x", 7, 102)
    assert frames_of(dataset[5]) == [filled(cloud(4), 4)]


def test_nulls_and_items_of_another_shape_are_named(tmp_path):
    point = [1.0, 2.0, 3.0]
    table = column_table(tmp_path, [[point], None, [point, None], [point, [1.0]], [point, point]], POINTS)
    dataset = pw.WindowDataset(table.path, decode={"x": pw.Ragged(2)})
    for number, cause in enumerate(["value is null", "list holds a null", "1 entries along axis 1"], 1):
        with pytest.raises(pw.DataError, match=f"10{number}.*{cause}"):
            dataset[number]
    assert frames_of(dataset[4]) == [([point, point], 2)]


@pytest.mark.parametrize("kind", KINDS)
def test_padding_has_no_items_and_statistics_leave_out_the_filling(tmp_path, kind):
    values = [5 + cloud(count) for count in COUNTS]
    windows = {"frame_offsets": {"x": [0, 2]}, "boundary": "pad", "pad_values": {"x": 0}}
    dataset = ragged(kind, tmp_path / "a", values, 8, **windows)
    assert frames_of(dataset[5]) == [filled(values[5], 8), filled(cloud(0), 8)]
    assert dataset[5]["x_is_pad"].tolist() == [False, True]
    for found, kept in ((dataset, values), (ragged(kind, tmp_path / "b", values, 2, "cut"), [v[:2] for v in values])):
        statistics, points = found.stats(["x"])["x"], np.concatenate(kept)
        np.testing.assert_allclose(statistics.mean, points.mean(0), rtol=1e-5)
        np.testing.assert_array_equal(statistics.min, points.min(0))


@pytest.mark.parametrize("workers", ["thread", "process", "stock"])
def test_a_mixture_with_joined_columns_in_any_workers(tmp_path, workers):
    def member(name, seed):
        keys = [{"episode_index": episode, "frame_index": n, "t": n / 10} for episode in range(2) for n in range(4)]
        frames = table_of(tmp_path, name, [row | {"word": "ab" * row["frame_index"]} for row in keys])
        scenes = [{"episode_index": episode, "scene": cloud(episode + 1, seed).tolist()} for episode in range(2)]
        scans = [{"episode_index": 0, "t": n / 5, "scan": saved(cloud(n + 2, seed))} for n in range(2)]
        joins = [
            pw.Join(table_of(tmp_path, f"{name}_scenes", scenes, scene=POINTS).path, "episode_index"),
            pw.Join(table_of(tmp_path, f"{name}_scans", scans).path, "episode_index", time_key="t"),
        ]
        decode = {"scene": pw.Ragged(4), "scan": pw.Ragged(4, lambda value: np.load(io.BytesIO(value)))}
        decode["word"] = lambda text: [len(text), seed]
        source = pw.Source(frames.path, join=joins)
        return pw.WindowDataset(source, columns=list(decode), decode=decode, time_key="t", pad_values={"scan": 0})

    mixture = pw.Mixture([member("a", 0), member("b", 1)])
    if workers == "stock":
        batches = torch.utils.data.DataLoader(mixture, batch_sampler=pw.WindowSampler(mixture, 4), num_workers=1)
    else:
        batches = pw.WindowLoader(mixture, 4, shuffle=True, num_workers=1, worker_type=workers)
    samples = [{name: batch[name][slot] for name in batch} for batch in batches for slot in range(4)]
    assert len(samples) == 16
    for sample in samples:
        seed, episode, frame = (int(sample[name]) for name in ("dataset_index", "episode_index", "frame_index"))
        assert sample["word"].tolist() == [[2 * frame, seed]]
        assert frames_of(sample, "scene") == [filled(cloud(episode + 1, seed), 4)]
        assert frames_of(sample, "scan") == [filled(cloud(0 if episode else frame // 2 + 2, seed), 4)]
        assert sample["scan_is_pad"].tolist() == [bool(episode)]


def test_a_function_is_given_each_kind_of_value(tmp_path):
    rows = [
        {"episode_index": 0, "frame_index": 0, "n": 3, "v": [1.5], "s": "abc", "b": b"\1\2", "d": {"k": 7}, "z": None}
    ]
    decode = {"n": lambda n: n + 1, "v": lambda v: torch.tensor(v, dtype=torch.bfloat16), "s": len, "b": list}
    decode |= {"d": lambda d: np.uint8(d["k"]), "z": lambda z: z is None}
    sample = pw.WindowDataset(table_of(tmp_path, "t", rows, z=pa.int32()).path, decode=decode)[0]
    assert {name: sample[name][0].tolist() for name in decode} == {
        "n": 4,
        "v": [1.5],
        "s": 3,
        "b": [1, 2],
        "d": 7,
        "z": 1,
    }
    assert [sample[name].dtype for name in "vdz"] == [torch.bfloat16, torch.uint8, torch.bool]
    table = video_table(tmp_path, {"x": (video := encode_video(0))})
    dataset = pw.WindowDataset(table.path, decode={"x": lambda frame: frame[:, 3, 4]})
    assert dataset[20]["x"][0].tolist() == all_frames(video)[20, :, 3, 4].tolist()


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda n: 1 / (n - 2), "raised ZeroDivisionError"),
        (lambda n: [0] * (1 + n // 2), r"gave int64 \(2,\), but int64 \(1,\).*Ragged"),
        (lambda n: n if n < 2 else n / 2, "gave float64"),
        (lambda n: n if n < 2 else None, "NoneType.*must return numbers"),
        (pw.Ragged(4, lambda n: np.zeros((2, 1 + n // 2))), r"items are float64 \(2,\)"),
        (pw.Ragged(4, lambda n: [n] if n < 2 else n), "single number"),
    ],
)
def test_what_goes_wrong_in_a_function_names_the_row(tmp_path, function, cause):
    dataset = pw.WindowDataset(column_table(tmp_path, range(3), pa.int64()).path, decode={"x": function})
    assert len(dataset[1]["x"]) == 1
    with pytest.raises(pw.DataError, match=f"'x'.*102.*{cause}"):
        next(iter(pw.WindowLoader(dataset, 3, num_workers=1, worker_type="thread")))


def test_statistics_of_two_functions_are_not_confused(tmp_path):
    path = column_table(tmp_path, range(3), pa.int64()).path
    datasets = [pw.WindowDataset(path, decode={"x": lambda n, factor=factor: n * factor}) for factor in (1.0, 2.0)]
    assert [float(dataset.stats(["x"])["x"].mean) for dataset in datasets] == [1, 2]


def test_what_cannot_work_is_refused_at_once(tmp_path):
    rows = [{"episode_index": 0, "frame_index": 0, "x": [1.0], "x_length": 1, "text": "a", "b": b"ab"}]
    path = table_of(tmp_path, "t", rows).path
    for make, cause in [
        (lambda: pw.Ragged(0), "length"),
        (lambda: pw.Ragged(2**40), "length"),
        (lambda: pw.Ragged(4, overflow="drop"), "overflow"),
        (lambda: pw.Ragged(4, pw.RawArray((2,))), "starts with -1"),
        (lambda: pw.Ragged(4, pw.EncodedImage()), "must be a function"),
        (lambda: pw.WindowDataset(path, columns=["b"], decode={"b": pw.RawArray((-1,))}), r"Ragged\(length"),
        (lambda: pw.WindowDataset(path, columns=["b"], decode={"b": pw.Ragged(4)}), "needs decode="),
        (lambda: pw.WindowDataset(path, columns=["text"], decode={"text": pw.Ragged(4)}), "no lists of numbers"),
        (lambda: pw.WindowDataset(path, columns=["x", "x_length"], decode={"x": pw.Ragged(4)}), "'x_length'.*aliases"),
        (lambda: pw.WindowDataset.from_tensors({"x": [[1], [1, 2]]}, group_key=None), "Ragged"),
    ]:
        with pytest.raises(pw.ArgumentError, match=cause):
            make()


def test_lists_of_numbers_take_no_workers_by_default_and_a_function_does(tmp_path):
    loaders = [pw.WindowLoader(ragged(kind, tmp_path / kind, [cloud(3)], 4), 1) for kind in ("lists", "function")]
    assert [loader.num_workers > 0 for loader in loaders] == [False, True]


def test_a_bug_in_a_decoder_of_ours_is_not_blamed_on_the_data(monkeypatch):
    monkeypatch.setattr(pw.RawArray, "view", lambda self, payload: {}["bug"])
    dataset = pw.WindowDataset.from_tensors({"x": [b"ab"]}, group_key=None, decode={"x": pw.RawArray((2,))})
    with pytest.raises(KeyError, match="bug"):
        dataset[0]
