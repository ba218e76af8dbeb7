"""A split may have thousands of `.video` or `.blob` files. A read opens those of its own rows, and no others."""

import pickle
import random
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa
import pytest
import torch

import paimon_windows as pw
from paimon_windows.cache.store.blob_descriptors import BlobDescriptors
from paimon_windows.cache.store.hints import ReadHints
from paimon_windows.cache.store.video_pointers import VideoPointers
from paimon_windows.table.blobs.descriptors import Descriptors
from paimon_windows.table.blobs.file_ends import FileEnd
from paimon_windows.table.blobs.reader import BlobReader
from tests.support.episodes import frame, shade, writer_for
from tests.support.servers import rest_catalog
from tests.support.tables import Table, frames
from tests.support.videos import encode_video, video_table
from tests.table.test_remote import RESTRICTED

EPISODES, LENGTH = 5, 3
SUFFIXES = {"top": ".video", "wrist": ".blob"}
SMALLEST_FILES = {"blob.target-file-size": "1 b", "deletion-vectors.enabled": "true"}


def record_and_compact(folder, episodes):
    """One split, with a file of each camera for each episode."""
    table = folder / "robots.db/arm"
    with writer_for(table) as writer:
        for take in range(episodes):
            for index in range(LENGTH):
                values = frame(take, index)
                writer.add_frame(values | {"wrist": values["top"]})
            writer.end_episode()
    pw.compact(table)
    return table


@pytest.fixture(scope="module")
def compacted(tmp_path_factory):
    return record_and_compact(tmp_path_factory.mktemp("compacted"), EPISODES)


@pytest.fixture
def opened(monkeypatch):
    """The side files whose index is read, in order."""
    names, original = [], FileEnd.__init__

    def noting(end, read, size, location, uri, *rest):
        names.append(Path(uri).name)
        original(end, read, size, location, uri, *rest)

    monkeypatch.setattr(FileEnd, "__init__", noting)
    return names


def camera(source, column, cache):
    """With its shape given, so that the first frame is not read to find it."""
    decode = {column: pw.EncodedImage(mode="RGB", size=(16, 32), dtype=torch.uint8)}
    return pw.WindowDataset(source, columns=[column, "take"], decode=decode, cache=cache)


def assert_own_picture(sample, column):
    assert abs(sample[column].float().mean() - shade(int(sample["take"]), int(sample["frame_index"]))) < 3


@pytest.mark.parametrize("column", SUFFIXES)
@pytest.mark.parametrize("max_bytes", [0, None])
def test_a_window_opens_one_file_and_an_epoch_opens_each_once(compacted, tmp_path, opened, column, max_bytes):
    dataset = camera(compacted, column, pw.Cache(tmp_path, max_bytes=max_bytes, decoded=False))
    assert len(dataset._member.splits) == 1
    assert_own_picture(dataset[3 * LENGTH + 1], column)
    assert len(opened) == 1
    for sample in dataset[:]:
        assert_own_picture(sample, column)
    assert sorted(opened) == sorted(file.name for file in compacted.rglob(f"*{SUFFIXES[column]}"))


def test_the_cache_spares_another_process_the_indexes_of_videos(compacted, tmp_path, opened):
    dataset = camera(compacted, "top", pw.Cache(tmp_path, decoded=False))
    dataset[:]
    opened.clear()
    for sample in pickle.loads(pickle.dumps(dataset))[:]:
        assert_own_picture(sample, "top")
    assert opened == []


@pytest.mark.slow
def test_the_requests_for_a_window_do_not_grow_with_its_split(compacted, tmp_path, s3):
    def requests(table, name):
        source = pw.Source(s3.upload(SimpleNamespace(path=str(table)), name), storage_options=s3.options)
        counts = []
        for column in SUFFIXES:
            dataset = camera(source, column, pw.Cache(tmp_path / name / column))
            s3.control()
            assert_own_picture(dataset[1], column)
            counts.append(s3.control()["requests"])
        return counts

    assert requests(compacted, "five-sections") == requests(record_and_compact(tmp_path, 2), "two-sections")


def assert_same_as_pypaimon(table, column, cache, is_sectioned=True):
    """Any of the rows point where they do when pypaimon reads the whole split."""
    store = pw.WindowDataset(table, columns=[column], gaps="split", cache=cache)._member._own.store
    assert any(column in each.split.sectioned for each in store.splits) == is_sectioned
    is_video = column in store.snapshot.videos

    def places_in(descriptors, places):
        if is_video:
            return [(video, number * bool(video.uri)) for video, number in descriptors.pointers(places)]
        return [descriptors.range(place) for place in places]

    expected = []
    for each in store.splits:
        for batch in store.snapshot.read(each.split, [column], 64):
            expected += places_in(Descriptors(batch[column]), list(range(len(batch))))
    everything = list(range(len(expected)))
    for rows in (sorted(random.Random(0).sample(everything, 5)), everything):
        if is_video:
            pointers = VideoPointers(store, column).of(rows, ReadHints())
            found = [(video, number * bool(video.uri)) for video, number in pointers.values()]
        else:
            found = BlobDescriptors(store, column, BlobReader(store.snapshot)).places(rows, ReadHints())
        assert found == [expected[row] for row in rows]


def test_blobs_are_found_past_nulls_deletions_and_a_rewritten_column(tmp_path):
    rows = frames([20, 20])
    rows[7]["image"] = rows[8]["image"] = None
    table = Table(tmp_path, blob=True, options=SMALLEST_FILES | {"blob.target-file-size": "2 kb"})
    table.write(frames([1], first=5)).write(rows).write(frames([1], first=6))
    cache = pw.Cache(tmp_path / "cache")
    assert_same_as_pypaimon(table.path, "image", cache)
    table.rewrite("reward", list(range(42)))
    for deleted in ([1, 2], [*range(12, 31), 40]):  # which take whole files, and the split's two ends
        table.delete(deleted)
        assert_same_as_pypaimon(table.path, "image", cache)


def test_rows_that_no_file_has_are_null(tmp_path):
    table = Table(tmp_path, blob=True, options=SMALLEST_FILES)
    builder = table.paimon.new_batch_write_builder()
    writer = builder.new_write()
    writer.write_arrow(pa.Table.from_pylist(frames([6]), table.schema))
    (message,) = writer.prepare_commit()
    del message.new_files[-2:]
    builder.new_commit().commit([message])
    assert_same_as_pypaimon(table.path, "image", pw.Cache(tmp_path / "cache"))
    with pytest.raises(pw.DataError, match="frame_index=4: the value is null"):
        pw.WindowDataset(table.path, columns=["image"])[4]


def test_frames_are_found_past_nulls_repeats_and_deletions(tmp_path):
    numbers = [0, 1, 2, None, None, 7, 7, 6, 8, 9, 10, 11] * 2
    clips = [encode_video(seed, frames=12, size=(16, 16)) for seed in range(2)]
    table = video_table(tmp_path, {"top": clips}, numbers, options=SMALLEST_FILES)
    cache = pw.Cache(tmp_path / "cache")
    assert_same_as_pypaimon(table.path, "top", cache)
    table.delete([1, 4, 9, 11, 12, 23])
    assert_same_as_pypaimon(table.path, "top", cache)


def test_a_column_whose_files_update_each_other_is_left_to_pypaimon(tmp_path):
    table = Table(tmp_path, blob=True).write(frames([6]))
    table.rewrite("image", [row["image"] for row in frames([6], version=1)])
    assert_same_as_pypaimon(table.path, "image", pw.Cache(tmp_path / "cache"), is_sectioned=False)


def test_a_table_with_authorisation_is_left_to_pypaimon(tmp_path):
    table = Table(tmp_path, blob=True, options=SMALLEST_FILES).write(frames([2, 2, 3, 3]))
    with rest_catalog(table, {"guest": RESTRICTED}) as options:
        source = pw.Source("db.frames", catalog=options("guest"))
        assert_same_as_pypaimon(source, "image", pw.Cache(tmp_path / "cache"), is_sectioned=False)


# The first frame of a video's rows, the length of a BLOB file's index, and the last length in that index.
@pytest.mark.parametrize(("column", "from_the_end"), [("top", 26), ("wrist", 5), ("wrist", 6)])
def test_a_damaged_index_costs_its_own_episode_and_is_not_cached(compacted, tmp_path, column, from_the_end):
    file = next(compacted.rglob(f"*{SUFFIXES[column]}"))
    whole = file.read_bytes()
    at = len(whole) - from_the_end
    dataset = camera(compacted, column, pw.Cache(tmp_path, decoded=False))
    failed = []
    try:
        file.write_bytes(whole[:at] + bytes([whole[at] ^ 2]) + whole[at + 1 :])
        for number in range(len(dataset)):
            try:
                assert_own_picture(dataset[number], column)
            except pw.StorageError as error:
                assert f"{file.name} is damaged" in str(error)
                failed.append(number)
    finally:
        file.write_bytes(whole)
    assert len(failed) == LENGTH
    assert_own_picture(dataset[failed[0]], column)
