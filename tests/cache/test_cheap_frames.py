"""Under "auto", a frame that is as quickly decoded as written is kept only where that will pay."""

import pytest
from click.testing import CliRunner
from torch.utils.data import DataLoader

import paimon_windows as pw
from paimon_windows.cache.slots import Slots
from paimon_windows.cli.main import main
from tests.cache.test_policy import FRAME_BYTES, SHAPE, decodes, write
from tests.support.tables import column_table, encode, noise

EPISODES, LENGTH = 40, 10
FRAMES = EPISODES * LENGTH


@pytest.fixture(scope="module")
def jpegs(tmp_path_factory):
    return write(tmp_path_factory.mktemp("jpegs"), "jpeg", LENGTH, EPISODES)


@pytest.fixture
def written(monkeypatch):
    """The frames whose pixels go into the cache."""
    frames, write_slot = [], Slots.write

    def noting(slots, slot, frame):
        if frame is not None:
            frames.append(slot)
        write_slot(slots, slot, frame)

    monkeypatch.setattr(Slots, "write", noting)
    return frames


def loader(table, cache, **options):
    return pw.WindowLoader(pw.WindowDataset(table, cache=cache, **options), 40, shuffle=True, num_workers=0)


def test_one_pass_writes_no_frame_and_a_second_run_writes_all(jpegs, tmp_path, written):
    assert (decodes(loader(jpegs, pw.Cache(tmp_path))), len(written)) == ([1], 0)
    assert (decodes(loader(jpegs, pw.Cache(tmp_path)), 2), len(written)) == ([1, 0], FRAMES)


def test_a_stock_loader_and_other_processes_go_by_the_same_marks(jpegs, tmp_path, written):
    list(DataLoader(pw.WindowDataset(jpegs, cache=pw.Cache(tmp_path)), 40, num_workers=1))
    assert (decodes(loader(jpegs, pw.Cache(tmp_path)), 2), len(written)) == ([1, 0], FRAMES)


@pytest.mark.parametrize(
    ("decoded", "options"),
    [
        (True, {}),
        ("auto", {"frame_offsets": {"x": [0, 1]}, "boundary": "pad"}),
        ("auto", {"decode": {"x": pw.EncodedImage(size=(16, 24))}}),
        ("auto", {"decode": {"x": pw.EncodedImage(quality=90)}}),
    ],
    ids=["demanded", "shared", "resized", "packed"],
)
def test_other_frames_are_written_at_once(jpegs, tmp_path, decoded, options):
    assert decodes(loader(jpegs, pw.Cache(tmp_path, decoded=decoded), **options), 2) == [1, 0]


def test_so_are_pngs_and_what_warm_decodes(jpegs, tmp_path):
    pngs = column_table(tmp_path, [encode(noise(number, SHAPE)) for number in range(8)]).path
    assert decodes(loader(pngs, pw.Cache(tmp_path)), 2) == [1, 0]
    assert CliRunner().invoke(main, ["warm", str(jpegs), "--cache-dir", tmp_path]).exit_code == 0
    assert decodes(loader(jpegs, pw.Cache(tmp_path))) == [0]


def test_a_small_part_is_not_kept_at_all(jpegs, tmp_path):
    assert decodes(loader(jpegs, pw.Cache(tmp_path, FRAMES * FRAME_BYTES // 9)), 2) == [1, 1]
    assert not list(tmp_path.rglob("frames-*"))
