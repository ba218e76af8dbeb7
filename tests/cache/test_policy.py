"""The cache follows the order: decodes and downloads are counted on tables that are larger than it."""

import json
import os
import time
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from pypaimon.table.row.blob import VideoFrameDescriptor

import paimon_windows as pw
from paimon_windows.cache.policy import USABLE, Demand, Tier, divide
from paimon_windows.cache.store import pages
from paimon_windows.cli.main import main
from paimon_windows.loader import cache_manager
from paimon_windows.plan import staggered
from paimon_windows.runtime import machine
from paimon_windows.table.paimon.plain_append import append
from tests.cache.test_cache import size
from tests.support.tables import encode, noise
from tests.support.videos import encode_video

# A quarter of the episodes that are open in real runs, and of a table to go with them.
OPEN, EPISODES = 128, 800
SHAPE = (32, 48, 3)
FRAME_BYTES = int(np.prod(SHAPE))
short_of_room = pytest.mark.filterwarnings("ignore:The cache at")


@pytest.fixture(autouse=True)
def fewer_open_episodes(monkeypatch):
    monkeypatch.setattr(staggered, "OPEN_PIECES", OPEN)
    monkeypatch.setattr(cache_manager, "_LEAST_WINDOWS", 64)


def write(folder, kind, length, episodes=EPISODES):
    rows, options = np.arange(episodes * length), {}
    if kind == "video":
        video = encode_video(0, "h264 without b-frames", frames=len(rows), size=SHAPE[:2])
        (folder / "video").write_bytes(video)
        cells = [
            VideoFrameDescriptor(str(folder / "video"), 0, len(video), n, -1, 0).serialize() for n in rows.tolist()
        ]
        options = {"video-frame-field": "x"}
    else:
        cells = [encode(noise(0, SHAPE), "JPEG")] * len(rows)
    table = pa.table(
        {"episode_index": rows // length, "frame_index": rows % length, "x": pa.array(cells, pa.large_binary())}
    )
    parts = [table] if kind == "video" else [table.slice(start, len(rows) // 8) for start in rows[:: len(rows) // 8]]
    return append(folder, "db.t", parts, options)


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return write(tmp_path_factory.mktemp("images"), "jpeg", 10)


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    return write(tmp_path_factory.mktemp("videos"), "video", 10)


def dataset(source, folder, share, frames=4, decoded="auto", rows=EPISODES * 10):
    cache = pw.Cache(folder, int(share * rows * FRAME_BYTES), decoded)
    return pw.WindowDataset(source, frame_offsets={"x": range(frames)}, boundary="pad", cache=cache)


def decodes(loader, epochs=1, each_step=lambda: None):
    """For each window, epoch by epoch."""
    counts = [loader.report().frames_decoded]
    for _ in range(epochs):
        for step, _ in enumerate(loader):
            if step % 50 == 0:
                each_step()
        counts.append(loader.report().frames_decoded)
    return (np.diff(counts) / len(loader.dataset)).tolist()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("images", {"shuffle": True, "num_workers": 0}),
        ("images", {"shuffle": True, "worker_type": "process", "num_workers": 2}),
        ("videos", {"shuffle": True}),
    ],
    ids=str,
)
def test_room_for_the_open_episodes_decodes_each_frame_about_once(request, tmp_path, kind, options):
    loader = pw.WindowLoader(dataset(request.getfixturevalue(kind), tmp_path, 0.4), 16, **options)
    budget, sizes = loader.report().cache_max_bytes, []
    assert 1 <= decodes(loader, each_step=lambda: sizes.append(size(tmp_path)))[0] < 1.2
    assert budget / 3 < max(sizes) <= budget


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["images", "videos"])
def test_room_beyond_that_keeps_a_fixed_part_also_for_a_later_run(request, tmp_path, kind):
    def loader(seed):
        return pw.WindowLoader(dataset(request.getfixturevalue(kind), tmp_path, 0.8), 16, shuffle=True, seed=seed)

    first, second = decodes(loader(0), 2)
    assert first < 1.2
    assert 0.2 < second < 0.55
    assert decodes(loader(1))[0] < 0.55


@pytest.mark.slow
def test_long_episodes_and_an_unshuffled_pass(tmp_path, monkeypatch):
    monkeypatch.setattr(staggered, "OPEN_PIECES", 8)
    path = write(tmp_path, "jpeg", 160, 50)
    assert decodes(pw.WindowLoader(dataset(path, tmp_path / "a", 0.4), 4, shuffle=True))[0] < 1.2
    assert decodes(pw.WindowLoader(dataset(path, tmp_path / "b", 0.06), 16, num_workers=0))[0] < 1.05


def test_less_room_than_the_open_episodes_still_saves_and_writes_nothing_in_vain(images, tmp_path, monkeypatch):
    written, write_frame = Counter(), pw.cache.store.frames.FrameStore.write

    def counting(store, address, *rest):
        written[address] += store.takes(address, FRAME_BYTES)
        write_frame(store, address, *rest)

    monkeypatch.setattr(pw.cache.store.frames.FrameStore, "write", counting)
    loader = pw.WindowLoader(dataset(images, tmp_path, 0.1), 16, shuffle=True, num_workers=0)
    assert 1.5 < decodes(loader)[0] < 2.8  # of 3.4
    assert written.total() < 1.02 * len(+written)
    assert loader.report().frames_from_cache > 2 * written.total()
    assert "Raise max_bytes to" in str(loader.report())


def test_frames_that_are_read_once_an_epoch_are_only_written_to_stay(images, tmp_path):
    first, second, third = decodes(pw.WindowLoader(dataset(images, tmp_path, 0.3, frames=1), 64, shuffle=True), 3)
    assert first == second == 1
    assert 0.7 < third < 0.82


@pytest.mark.slow
def test_ranks_of_one_node_and_members_of_a_mixture_share_the_room(images, tmp_path, monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    halves = [dataset(pw.Source(images, where=f"episode_index {side} 400"), tmp_path, 0.55) for side in ("<", ">=")]
    ranks = [pw.WindowLoader(pw.Mixture(halves), 8, shuffle=True, rank=rank, world_size=2) for rank in range(2)]
    for _ in zip(*ranks, strict=True):
        pass
    assert sum(rank.report().frames_decoded for rank in ranks) < 1.3 * EPISODES * 10


def test_members_on_the_same_rows_need_their_room_once(images, tmp_path):
    loader = pw.WindowLoader(pw.Mixture([dataset(images, tmp_path, 1.3, frames=1)] * 3, epoch_length=9000), 64)
    assert loader.report().cache_table_bytes < loader.report().cache_max_bytes
    assert decodes(loader, 3)[2] == 0


@pytest.mark.parametrize(("disk_speed", "is_bound"), [(1e3, True), (1e13, False)])
def test_auto_goes_beyond_the_memory_only_if_the_disk_beats_decoding(
    images, tmp_path, monkeypatch, disk_speed, is_bound
):
    memory = EPISODES * 10 * FRAME_BYTES // 4
    monkeypatch.setattr(machine, "memory_bytes", lambda: 2 * memory)
    monkeypatch.setattr(machine, "disk_bytes_per_second", lambda folder: disk_speed)
    members = [dataset(pw.Source(images, episodes=range(n, EPISODES, 4)), tmp_path, 9, frames=1) for n in range(4)]
    decodes(pw.WindowLoader(pw.Mixture(members), 64))  # which takes the room, if only for marks
    kept = sum(path.stat().st_size for path in tmp_path.rglob("frames-*"))
    assert 0.7 * memory < kept < 1.1 * memory if is_bound else kept > 4 * memory


def test_the_disk_is_really_measured(tmp_path):
    assert 1e5 < machine.disk_bytes_per_second(tmp_path) < 1e12
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/job/step", {"job/memory.max": "12345", "job/step/memory.max": "max"}),
        ("0::/seen/from/the/host", {"memory.max": "12345"}),
        ("5:cpu:/\n4:memory:/job\n0::/", {"memory/job/memory.limit_in_bytes": "12345"}),
    ],
)
def test_a_containers_memory_limit_is_found(tmp_path, groups, files):
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{n}": t for n, t in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert machine.memory_bytes(tmp_path) == 12345


@pytest.mark.parametrize("age", [0, 30 * 86400])
@pytest.mark.slow
def test_another_jobs_entries_make_room(images, videos, tmp_path, age):
    decodes(pw.WindowLoader(dataset(videos, tmp_path, 1.3, frames=1), 64))
    for path in tmp_path.rglob("*"):
        os.utime(path, (time.time() - age,) * 2)
    assert decodes(pw.WindowLoader(dataset(images, tmp_path, 1.3, frames=1), 64, shuffle=True), 3) == [1, 1, 0]


@pytest.mark.slow
@short_of_room
def test_a_remote_table_larger_than_the_cache_is_fetched_once_and_then_in_part(s3, tmp_path, monkeypatch):
    monkeypatch.setattr(staggered, "OPEN_PIECES", 8)
    monkeypatch.setattr(pages, "PAGE_BYTES", 100_000)
    rows = np.arange(2000)
    cells = pa.array([bytes(10_000)] * len(rows), pa.large_binary())
    path = append(tmp_path, "db.t", [pa.table({"episode_index": rows // 20, "frame_index": rows % 20, "x": cells})])
    source = pw.Source(s3.upload(type("Table", (), {"path": str(path)}), "large"), storage_options=s3.options)
    arguments = {"frame_offsets": {"x": [0, 1]}, "decode": {"x": bytes}, "cache": pw.Cache(tmp_path, 16_000_000)}
    loader, sent = pw.WindowLoader(pw.WindowDataset(source, **arguments), 4, shuffle=True), []
    for _ in range(2):
        s3.control()
        list(loader)
        sent.append(s3.control()["sent"]["blob"] / 20_000_000)
    assert 1 <= sent[0] < 1.25
    assert 0.2 < sent[1] < 0.8


def test_the_report_and_the_plan_say_what_the_open_episodes_need(images, tmp_path):
    arguments = ["plan", str(images), "--offsets", "x=0..3", "--boundary", "pad", "--batch-size", "16"]
    arguments += ["--cache-dir", tmp_path, "--max-bytes", "2MB", "--workers", "2"]
    needed = json.loads(CliRunner().invoke(main, [*arguments, "--json"]).stdout)["cache_open_bytes"]
    assert "Raise max_bytes to" in CliRunner().invoke(main, arguments).stdout
    share = needed / (EPISODES * 10 * FRAME_BYTES)
    loader = pw.WindowLoader(dataset(images, tmp_path, share), 16, shuffle=True, num_workers=2)
    assert OPEN * 10 * FRAME_BYTES < needed == loader.report().cache_open_bytes < 2.5 * OPEN * 10 * FRAME_BYTES
    assert decodes(loader)[0] < 1.2


sizes = st.tuples(*[st.integers(1, 10**9)] * 3).map(sorted)


@given(
    st.lists(st.tuples(st.sampled_from(Tier), sizes, st.sampled_from([1, 2, 100])), max_size=6),
    st.integers(0, 4 * 10**9),
)
def test_the_shares_never_promise_more_than_the_budget_and_keep_all_that_fits(wishes, budget):
    demands = [
        Demand(str(n), tier, total, usual, peak, reads) for n, (tier, (usual, peak, total), reads) in enumerate(wishes)
    ]
    shares = divide(budget, budget, demands)
    assert all(0 <= kept <= open_ <= 1 for kept, open_ in shares.values())
    taken = sum(
        each.total * kept + each.typical_open * (open_ - kept)
        for each, (kept, open_) in ((d, shares[d.owner]) for d in demands)
    )
    assert taken <= budget + len(demands)
    if sum(each.total for each in demands) <= USABLE * budget - 1:
        assert all(kept == 1 for kept, _ in shares.values())
