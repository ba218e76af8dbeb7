"""The ordered scan: episodes with their nulls, where each row is, and which files it takes to find them."""

import random
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pypaimon import CatalogFactory
from pypaimon.schema.schema_change import SchemaChange

import paimon_windows as pw
from paimon_windows.table.blobs.descriptors import places_in
from paimon_windows.table.blobs.reader import BlobReader
from paimon_windows.table.key_columns import EPISODE, FRAME, ROW_ID
from paimon_windows.table.scan import cursors
from paimon_windows.table.scan.episodes import Selection
from paimon_windows.table.scan.files import TableFiles
from paimon_windows.table.scan.splits import stream_split
from tests.support.episodes import frame, writer_for
from tests.support.tables import noise, table_of

LENGTH = 3
LIVE = [0, 1, 3, 4, 5]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Episodes 0 to 3 are compacted into one group, of which 2 is deleted. 4 and 5 have a group each. 1 is labelled."""
    table = tmp_path_factory.mktemp("scan") / "robots.db" / "arm"
    with writer_for(table) as writer:
        for take in range(6):
            for index in range(LENGTH):
                writer.add_frame(frame(take, index) | {"wrist": noise(10 * take + index)})
            writer.end_episode()
            if take == 3:
                pw.compact(table)
    pw.delete_episodes(table, [2])
    pw.set_labels(table, [{EPISODE: 1, "grade": 7}])
    return table


def scanned(selection, columns):
    return list(selection.read(selection.episodes(), columns))


def test_episodes_come_in_order_with_their_nulls_and_tasks(recorded):
    found = scanned(Selection(pw.Source(recorded)), ["take", "grade"])
    assert [episode.key for episode, _ in found] == LIVE
    for episode, rows in found:
        assert rows[FRAME].to_pylist() == [0, 1, 2]
        assert rows["take"].to_pylist() == [episode.key] * LENGTH
        assert rows["task"].to_pylist() == [f"task {episode.key % 3}"] * LENGTH
        assert rows["grade"].to_pylist() == [7 if episode.key == 1 else None] * LENGTH


def test_frames_are_counted_without_an_error_for_none(recorded):
    assert Selection(pw.Source(recorded, where="take >= 4 AND frame_index != 1")).frame_counts() == {4: 2, 5: 2}
    assert Selection(pw.Source(recorded, where="take = 2")).frame_counts() == {}


def test_a_rows_id_leads_to_its_place_in_a_file_group(recorded):
    files = TableFiles(pw.Source(recorded).open())
    for episode, rows in scanned(Selection(pw.Source(recorded, where="frame_index > 0")), [ROW_ID]):
        row_ids = rows[ROW_ID].to_pylist()
        assert row_ids == [LENGTH * episode.key + 1, LENGTH * episode.key + 2]
        group = files.group_at(row_ids[0])
        stored = files.read(group, ["state"])["state"].take([row_id - group.first_row_id for row_id in row_ids])
        assert stored.to_pylist() == [[episode.key, 1], [episode.key, 2]]
    with pytest.raises(LookupError):
        files.group_at(6 * LENGTH)


def test_a_table_without_row_tracking_has_no_row_ids(table):
    with pytest.raises(pw.TableError, match="its rows have no ids"):
        scanned(Selection(pw.Source(table.path)), [ROW_ID])


def test_the_scan_by_group_marks_the_deleted_and_the_selected_rows(tmp_path):
    arm = tmp_path / "robots.db" / "arm"
    with writer_for(arm, has_video=False, commit_every=3) as writer:
        for take in range(3):
            writer.add_frame(frame(take, 0, has_video=False))
            writer.end_episode()
    pw.delete_episodes(arm, [1])
    files = TableFiles(pw.Source(arm).open())

    (found,) = files.scan(["take"], episodes=[1, 2])
    assert found.rows["take"].to_pylist() == [0, 1, 2]
    assert found.is_live.tolist() == [True, False, True]
    assert found.selected["take"].to_pylist() == [2]
    assert not list(files.scan(["take"], episodes=[1]))


@pytest.fixture
def hidden(recorded):
    """Takes files of the table away until the test ends, so that to read one is an error."""
    paths = []

    def hide(names):
        for path in Path(recorded).rglob("data-*"):
            if path.name in names:
                paths.append(path.rename(path.with_name(f"hidden-{path.name}")))

    yield hide
    for path in paths:
        path.rename(path.with_name(path.name.removeprefix("hidden-")))


def test_one_episode_is_found_and_read_without_the_files_of_the_others(recorded, hidden):
    groups = TableFiles(pw.Source(recorded).open()).groups()
    first_row_id = 1 * LENGTH
    others = set()
    for group in groups:
        for file in group.files:
            if not file.first_row_id <= first_row_id < file.first_row_id + file.row_count:
                others.add(file.file_name)
    assert len(groups[0].side_files) > 2  # so there are other episodes' videos in its own group
    hidden(others)

    ((episode, rows),) = scanned(Selection(pw.Source(recorded, episodes=[1])), ["take", "top", "wrist"])
    assert (episode.key, [place.frame for place in rows["top"]]) == (1, [0, 1, 2])
    (found,) = TableFiles(pw.Source(recorded).open()).scan(["take"], episodes=[1])
    assert found.selected["take"].to_pylist() == [1] * LENGTH


@pytest.mark.parametrize("column", ["top", "wrist"])
def test_the_places_from_single_side_files_are_pypaimons(recorded, column):
    selection = Selection(pw.Source(recorded))
    ours = [place for _, rows in scanned(selection, [column]) for place in rows[column]]

    snapshot = pw.Source(recorded).open()
    splits = sorted(snapshot.plan([column]), key=lambda split: split.first_row_id)
    assert any(column in split.sectioned for split in splits)
    batches = [batch for split in splits for batch in stream_split(snapshot, split, [column])]
    assert ours == places_in(pa.Table.from_batches(batches)[column])
    if column == "wrist":
        assert all(value.startswith(b"\x89PNG") for value in BlobReader(snapshot).values(column, ours))


def test_any_rows_of_several_splits_come_in_the_order_that_was_asked_for(tmp_path, monkeypatch):
    monkeypatch.setattr("paimon_windows.table.snapshot.BATCH_BYTES", 32 * 7)  # 7 rows
    monkeypatch.setattr(cursors, "_MOST_OPEN_SPLITS", 2)
    snapshot = pw.Source(table_of(tmp_path, "numbers", [{"n": n} for n in range(60)], files=3).path).open()
    splits = snapshot.plan(["n"])
    stored = [pa.Table.from_batches(stream_split(snapshot, split, ["n"]))["n"].to_pylist() for split in splits]
    everywhere = [(number, position) for number in range(3) for position in range(20)]

    reader = cursors.RowReader(snapshot, ["n"], keys_only=True)
    generator = random.Random(0)
    for count in (1, 2, 3, 5, 8, 60, 2, 1):
        wanted = generator.sample(everywhere, count)
        numbers, positions = np.array(wanted).T
        assert reader.take(splits, numbers, positions)["n"].to_pylist() == [stored[s][p] for s, p in wanted]
    reader.close()


def test_bounds_are_not_trusted_once_another_column_has_the_episodes_name(tmp_path):
    """Four takes are joined into two episodes, by labels that then take the keys' names."""
    table = tmp_path / "robots.db/arm"
    with writer_for(table) as writer:
        for take in range(4):
            for index in range(LENGTH):
                writer.add_frame(frame(take, index))
            writer.end_episode()
    rows = np.arange(4 * LENGTH)
    pw.set_labels(table, {EPISODE: rows // 3, FRAME: rows % 3, "joined": rows // 6, "place": rows % 6})
    catalog = CatalogFactory.create({"warehouse": str(tmp_path)})
    for old, new in [(EPISODE, "old_episode"), ("joined", EPISODE), (FRAME, "old_frame"), ("place", FRAME)]:
        catalog.alter_table("robots.arm", [SchemaChange.rename_column(old, new)], False)

    def takes(**selection):
        return [rows["take"].to_pylist() for _, rows in scanned(Selection(pw.Source(table, **selection)), ["take"])]

    assert takes() == [[0, 0, 0, 1, 1, 1], [2, 2, 2, 3, 3, 3]]
    assert takes(episodes=[1]) == [[2, 2, 2, 3, 3, 3]]
    pw.delete_episodes(table, [0])
    assert takes() == [[2, 2, 2, 3, 3, 3]]
