"""A growing table is exported again and again, and each export is appended to the receiver's table."""

import json
import zipfile
from itertools import count
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import paimon_windows as pw
from paimon_windows.formats.lerobot.provenance import PROVENANCE
from paimon_windows.writing.identity import ledger
from tests.support.copies import all_values
from tests.support.exports import export
from tests.support.interference import before_the_commit
from tests.support.programs import ROOT
from tests.support.recordings import change_rows


class Lab:
    def __init__(self, folder):
        self.table = folder / "lab.db/arm"
        self.receiver = folder / "receiver.db/arm"
        self._folders = (folder / f"export-{number}" for number in count())

    def record(self, *seeds, seconds=0.1, task="stack"):
        with pw.EpisodeWriter(self.table, fps=10) as writer:
            for seed in seeds:
                for step in range(4):
                    action = np.float32([seed, step])
                    writer.add_frame({"action": action, "by": "anna", "task": task, "timestamp": step * seconds})
                writer.end_episode()

    def label(self, episode, **labels):
        pw.set_labels(self.table, {"episode_index": [episode], **labels})

    def export(self, episodes=None):
        folder = next(self._folders)
        export(pw.Source(self.table, episodes=episodes), folder)
        return folder

    def hand_over(self, folder=None, **options):
        """Returns the seeds of the takes that the receiver then has."""
        pw.import_lerobot(folder or self.export(), self.receiver, append=True, **options)
        return [action[0] for action in self.received("action")]

    def received(self, column):
        return [rows[0].get(column) for rows in all_values(self.receiver).values()]


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path)


def test_whatever_happens_to_the_labels_each_take_comes_once(lab):
    lab.record(0, 1)
    pw.set_labels(lab.table, {"episode_index": [0, 1], "score": [3, 4], "good": [True, False], "note": ["", "b"]})
    assert lab.hand_over() == [0, 1]

    lab.record(2, seconds=0.14)  # slow, and without labels
    lab.label(0, score=[1], task=["reworded"], by=["bob"], goal=[[1.5, 2.5]])
    assert lab.hand_over() == [0, 1, 2]
    assert repr([lab.received(name) for name in ("score", "good", "note")]) == repr(
        [[3, 4, None], [True, False, None], ["", "b", None]]
    )
    assert lab.received("source_timestamp") == [None, None, 0]

    lab.record(3)
    lab.label(3, score=[2.5], goal=[[0.5, 1]], level=pa.array([200], pa.uint8()))
    pw.drop_columns(lab.table, ["good"])
    pw.delete_episodes(lab.table, [2])
    pw.delete_episodes(lab.receiver, [0])
    assert lab.hand_over() == [1, 2, 3]
    assert lab.received("score") == [4, None, 2.5]
    assert (lab.received("goal"), lab.received("level")) == ([None, None, [0.5, 1]], [None, None, 200])
    assert not any(name.endswith("_is_null") for name in all_values(lab.receiver)[3][0])


def test_a_saved_export_gives_its_labels_back_and_its_takes_are_known_again(lab, tmp_path):
    """The archive has the lab's table with takes 0 and 1, of which the first has a score, and an export of it."""
    zipfile.ZipFile(ROOT / "tests/tables/provenance-1.zip").extractall(tmp_path)
    assert lab.hand_over(tmp_path / "saved") == [0, 1]
    assert repr(lab.received("score")) == "[3, None]"
    lab.record(2)
    lab.label(0, task=["reworded"])
    assert lab.hand_over() == [0, 1, 2]


def test_a_new_take_is_not_left_out_for_its_likeness_or_for_a_stale_note(lab):
    lab.record(0)
    lab.record(0, task="pour")
    assert lab.hand_over(lab.export([0])) == [0]
    assert lab.hand_over(lab.export([1])) == [0, 0]

    changed = lab.export([0])
    change_rows(changed / "data/chunk-000/file-000.parquet", lambda rows: [row | {"action": [7, 7]} for row in rows])
    assert lab.hand_over(changed) == [0, 0, 7]


def test_a_take_stays_known_through_another_table_and_in_a_race(lab, tmp_path, monkeypatch):
    lab.record(0, 1)
    lab.hand_over(lab.export([0]))
    first = lab.export()
    lab.label(1, task=["reworded"])
    between = pw.import_lerobot(lab.export(), tmp_path / "between.db/arm").table
    export(between, second := tmp_path / "second")
    before_the_commit(monkeypatch, lambda: lab.hand_over(first))
    assert lab.hand_over(second) == [0, 1]


def test_a_table_that_has_the_labels_as_ordinary_columns(lab, monkeypatch):
    """As the last release has imported them, and without digests."""
    lab.record(0)
    lab.label(0, score=[3])
    first = lab.export()
    (first / PROVENANCE).unlink()
    with monkeypatch.context() as patch:
        patch.setattr(ledger, "extended", lambda table, head, more: (head, []))
        lab.hand_over(first)
    lab.record(1)
    lab.label(0, score=[1])
    assert lab.hand_over() == [0, 1]
    assert lab.received("score") == [3, None]


def test_a_label_of_another_kind_gets_a_remedy_that_works(lab):
    lab.record(0)
    lab.label(0, score=[3])
    lab.hand_over()
    lab.record(1)
    pw.drop_columns(lab.table, ["score"])
    lab.label(1, score=["good"])
    with pytest.raises(pw.TableError, match="leave out 'score' with --skip"):
        lab.hand_over(folder := lab.export())
    assert lab.hand_over(folder, skip="score") == [0, 1]

    (folder / PROVENANCE).write_text(json.dumps({"version": 1, "columns": {"score": 3}}))
    with pytest.raises(pw.DataError, match=Path(PROVENANCE).name):
        lab.hand_over(folder)
