"""The manual's examples run, its links lead somewhere, and its reference matches the code."""

import inspect
import io
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
from click.testing import CliRunner

import paimon_windows as pw
from paimon_windows.cli.main import main
from tests.support.episodes import FAST
from tests.support.interference import storage_down
from tests.support.programs import ROOT, finish, start, torchrun
from tests.support.tables import Table, encode, noise

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def npy(array):
    np.save(saved := io.BytesIO(), array)
    return saved.getvalue()


def write_episodes(warehouse, episodes):
    """The tables that the manual speaks of, with 35 frames an episode."""
    vector, cameras = pa.list_(pa.float32()), ["observation.images.top", "observation.images.wrist"]
    for name, images, state in (("frames", ["image"], "state"), ("arm", cameras, "observation.state")):
        kinds = {
            "episode_index": pa.int64(),
            "frame_index": pa.int64(),
            state: vector,
            "action": vector,
            "task": pa.string(),
            "timestamp": pa.float32(),
        }
        kinds |= dict.fromkeys(images, pa.large_binary()) | ({"depth": pa.binary()} if name == "frames" else {})
        rows = [
            {
                "episode_index": episode,
                "frame_index": index,
                state: np.sin(episode + index / 9 + np.arange(7)),
                "action": np.cos(episode + index / 9 + np.arange(7)),
                "task": ["pick the cube", "open the drawer"][episode % 2],
                "timestamp": index / 30,
                "depth": noise(index, (48, 64), np.uint16).tobytes(),
                **dict.fromkeys(images, encode(noise(episode + index, (48, 64, 3)), "JPEG")),
            }
            for episode in episodes
            for index in range(35)
        ]
        Table(warehouse, pa.schema(kinds), name=f"robots.{name}").write(rows, files=2)
    labels = [
        {"episode_index": n, "success": n != 3, "score": n / 8, "instruction": "pick the red cube"} for n in episodes
    ]
    joints = [
        {"episode_index": n, "t_ns": 5 * 10**6 * at, "torque": [at / 9] * 7} for n in episodes for at in range(240)
    ]
    sensors = [
        {
            "episode_index": n,
            "frame_index": index,
            "points": np.arange(3.0 * (40 + index)).reshape(-1, 3).tolist(),
            "sound": np.full(533 + (index % 3 == 2), index, "<i2").tobytes(),
            "touch": npy(np.full((4, 4), index, np.float32)),
        }
        for n in episodes
        for index in range(35)
    ]
    for name, rows in (("labels", labels), ("joints", joints), ("sensors", sensors)):
        Table(warehouse, pa.Table.from_pylist(rows).schema, name=f"robots.{name}").write(rows)


@pytest.fixture(scope="module")
def warehouse(tmp_path_factory):
    write_episodes(folder := tmp_path_factory.mktemp("docs"), range(8))
    with pw.EpisodeWriter(folder / "robots.db/pick", fps=30, videos=["top"], video_options=FAST) as writer:
        for episode in range(4):
            for index in range(6):
                writer.add_frame({"top": noise(episode + index, (48, 64, 3)), "action": np.ones(7, np.float32)})
            writer.end_episode()
    return folder


@pytest.fixture
def workplace(warehouse, tmp_path, monkeypatch):
    shutil.copytree(warehouse, tmp_path / "warehouse")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    "page", [page for page in PAGES if re.search("```python\n[^#]", page.read_text())], ids=lambda p: p.name
)
def test_examples_run(workplace, page):
    names = {"__name__": "__main__"}
    for block in blocks(page, "python"):
        if not block.startswith("#"):
            exec(compile(block, page.name, "exec"), names)
    assert isinstance(names["dataset"], pw.WindowDataset)


def test_commands_run(workplace):
    lines = blocks(ROOT / "docs" / "cli.md", "sh")[0].splitlines()
    results = [CliRunner().invoke(main, shlex.split(line)[1:]) for line in lines]
    assert [result.exit_code for result in results] == [0] * 5, [result.output for result in results]


def test_the_commands_that_copy_run(workplace):
    lines = blocks(ROOT / "docs" / "copying.md", "sh")[0].splitlines()
    results = [CliRunner().invoke(main, shlex.split(line)[1:]) for line in lines]
    assert [result.exit_code for result in results] == [0] * 3, [result.output for result in results]
    assert [len(pw.WindowDataset(f"warehouse/handover.db/{name}")) for name in ("first", "slow")] == [24, 12]


def test_the_labs_week_begins_offline_and_ends_with_an_episode_forgotten(tmp_path, monkeypatch, impatient):
    monkeypatch.chdir(tmp_path)
    page, names = ROOT / "docs" / "recording.md", {}
    recording, *later = blocks(page, "python")
    with storage_down(), pytest.warns(pw.PaimonWindowsWarning, match="Ended episodes are safe"):
        exec(recording, names)
    assert (names["writer"].pending, list(tmp_path.iterdir())) == (5, [])
    exec("".join(later), names)
    results = [CliRunner().invoke(main, shlex.split(line)[1:]) for line in blocks(page, "sh")[0].splitlines()]
    assert [result.exit_code for result in results] == [0] * 2, [result.output for result in results]
    assert pw.WindowDataset(names["table"]).episodes == [0, 2, 5]
    assert sum(path.read_bytes().count(b"ftyp") for path in Path(names["table"]).rglob("*.video")) == 3


# Runs a recipe, and records the windows that its training loader hands out and the weights that it ends with.
WATCHED = """
import os, runpy, sys
import torch
import paimon_windows as pw

seen, iterate = [], pw.WindowLoader.__iter__

def watched(loader):
    for batch in iterate(loader):
        if loader._cursor.shuffle:
            seen.append((batch["episode_index"] * 100 + batch["frame_index"]).tolist())
        yield batch

pw.WindowLoader.__iter__ = watched
names = runpy.run_path(sys.argv[1])
model = names["trainer"].model if "trainer" in names else names["model"]
torch.save((seen, list(model.parameters())), f"rank-{os.environ.get('RANK', 0)}.pt")
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "ranks"),
    [("ddp.py", 2), ("with_lightning.py", 2), ("with_accelerate.py", 2), ("whole_job.py", 2), ("whole_job.py", 1)],
)
def test_recipes_resume_mid_epoch_on_a_grown_table(workplace, name, ranks):
    (recipe,) = (block for page in PAGES for block in blocks(page, "python") if block.startswith(f"# {name}\n"))
    (workplace / name).write_text(recipe)
    (workplace / "watched.py").write_text(WATCHED)

    def run():
        options = {"env": {"ACCELERATE_USE_CPU": "true"}}
        finish(torchrun(ranks, "watched.py", name, **options) if ranks > 1 else start("watched.py", name))
        results = [torch.load(f"rank-{rank}.pt") for rank in range(ranks)]
        return [
            [window for part in step for window in part] for step in zip(*(seen for seen, _ in results), strict=True)
        ], results[0][1]

    unbroken, weights = run()
    first_epoch = [window for step in unbroken[: len(unbroken) // 2] for window in step]
    assert len(set(first_epoch)) >= max(len(first_epoch) - 1, 140)
    write_episodes(workplace / "warehouse", range(8, 10))
    resumed, resumed_weights = run()
    assert 0 < len(resumed) < len(unbroken) / 2
    assert resumed == unbroken[-len(resumed) :]
    assert all(map(torch.equal, weights, resumed_weights))


def test_the_reference_has_every_public_name_and_signature():
    text = (ROOT / "docs" / "api.md").read_text()
    assert [name for name in pw.__all__ if f"`{name}" not in text] == []
    documented = dict(re.findall(r"\*\*`(\w+)(\(.*?\))`\*\*", text))
    assert len(documented) == 32
    for name, spelled in documented.items():
        parameters = inspect.signature(getattr(pw, name)).parameters.values()
        assert spelled == str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))


def test_the_readme_lists_every_page():
    manual = PAGES[0].read_text().partition("## Manual")[2]
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in manual] == []


@pytest.mark.parametrize("page", [*PAGES, ROOT / "scripts/benchmarks/README.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
