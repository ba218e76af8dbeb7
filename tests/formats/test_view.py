"""`paimon-windows view`, by reading its files back."""

import ast
import io
import json
import os
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import av
import numpy as np
import psutil
import pyarrow as pa
import pytest
from click.testing import CliRunner
from PIL import Image

import paimon_windows as pw
from paimon_windows.cli.main import main
from paimon_windows.media.video.packet_decoder import PacketDecoder
from paimon_windows.media.video.playback import Playback
from paimon_windows.table.snapshot import Snapshot
from tests.support.episodes import add, record, writer_for
from tests.support.every_column import derived_value, table_with_every_column
from tests.support.exports import packets_of
from tests.support.outside import importable
from tests.support.programs import code, finish, free_port
from tests.support.recordings import JOINTS, write_lerobot
from tests.support.tables import Table, column_table, encode, noise
from tests.support.videos import AS_BY_A_PHONE, CODECS, TURNS, encode_video, sequential, video_table, with_matrix


@pytest.fixture(autouse=True)
def rerun(tmp_path, monkeypatch):
    """Rerun with settings of its own, in which its analytics are off."""
    importable("rerun")
    for name in ("XDG_CONFIG_HOME", "XDG_DATA_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    settings = tmp_path / "home" / "rerun" / "analytics.json"
    settings.parent.mkdir(parents=True)
    paths = {"config_file_path": str(settings), "data_dir_path": str(settings.parent)}
    settings.write_text(json.dumps({"analytics_enabled": False, "analytics_id": "0" * 32, "metadata": {}, **paths}))


@pytest.fixture
def decodes(monkeypatch):
    """Has an entry for each packet or frame that goes through either of the library's decoders."""
    seen, decode, outputs = [], PacketDecoder._decode, Playback.__iter__
    monkeypatch.setattr(PacketDecoder, "_decode", lambda *given: seen.append(1) or decode(*given))
    monkeypatch.setattr(Playback, "__iter__", lambda video: (seen.append(1) or each for each in outputs(video)))
    return seen


def run(*arguments):
    return CliRunner().invoke(main, ["view", *map(str, arguments)], catch_exceptions=False)


def read_back(path):
    """By entity and component, the value at each step. `time` has each step's nanoseconds."""
    from rerun.chunk import RrdReader

    found = defaultdict(dict)
    for chunk in RrdReader(path).stream():
        batch = chunk.to_record_batch()
        steps = [None] * len(batch) if chunk.is_static else batch["step"].to_pylist()
        for name in (name for name in batch.schema.names if ":" in name):
            values = zip(steps, batch[name].to_pylist(), strict=True)
            found[chunk.entity_path, name] |= {step: value[0] for step, value in values if value}
        times = batch["time"].cast("int64").to_pylist() if "time" in batch.schema.names else []
        for step, nanoseconds in zip(steps, times, strict=False):
            assert found["time"].setdefault(step, nanoseconds) == nanoseconds
    return found


def view(table, folder, *arguments):
    result = run(table, "-o", folder / "out.rrd", *arguments)
    assert result.exit_code == 0, result.output
    return read_back(folder / "out.rrd"), result.output


def played(found, camera):
    """What a player shows at each step: the frame of the latest video at the time that the step refers to."""
    videos, pictures = found[camera, "AssetVideo:blob"], {}
    for start, video in videos.items():
        with av.open(io.BytesIO(bytes(video))) as container:
            frames = container.decode(video=0)
            pictures[start] = {round(each.time * 1e9): each.to_ndarray(format="rgb24") for each in frames}
    return [
        pictures[max(start for start in videos if start <= step)][shown].transpose(2, 0, 1)
        for step, shown in sorted(found[camera, "VideoFrameReference:timestamp"].items())
    ]


def in_order(values):
    return [values[step] for step in range(len(values))]


def picture(blob):
    return np.asarray(Image.open(io.BytesIO(bytes(blob))))


def test_cameras_joints_tasks_and_labels_are_in_step(tmp_path, decodes):
    rows = write_lerobot(tmp_path / "in", lengths=(4, 7, 5, 6), tasks=("pick", "*place* [it](x)"))
    table = pw.import_lerobot(tmp_path / "in", tmp_path / "robots.db" / "arm").table
    pw.set_labels(table, {"episode_index": [1], "success": [False]})
    found, said = view(table, tmp_path, "--episodes", "1,3")
    rows = [row for row in rows if row["episode_index"] in (1, 3)]
    assert (said, decodes) == (f"Wrote {tmp_path / 'out.rrd'} with episodes 1,3.\n", [])
    for camera in ("top", "wrist"):
        assert np.array_equal(played(found, f"/cameras/{camera}"), [row[camera] for row in rows])
    stills = [picture(each).transpose(2, 0, 1) for each in in_order(found["/cameras/still", "EncodedImage:blob"])]
    assert np.array_equal(stills, [row["still"] for row in rows])
    for number, joint in enumerate(JOINTS):
        assert in_order(found[f"/joints/{joint}/state", "Scalars:scalars"]) == [row["state"][number] for row in rows]
    assert in_order(found["/values/grid/5", "Scalars:scalars"]) == [row["grid"][1, 2] for row in rows]
    assert in_order(found["time"]) == [round(step * 1e9 / 30) for step in range(13)]

    assert found["/timeline/episode", "StateChange:state"] == {0: "episode 1", 7: "episode 3"}
    tasks = {0: "*place* [it](x)", 5: "pick", 7: "*place* [it](x)", 12: "pick"}
    assert found["/timeline/task", "StateChange:state"] == tasks
    assert found["/timeline/labels/success", "StateChange:state"] == {0: "false", 7: None}
    caption = found["/caption", "TextDocument:text"][9]
    assert caption.startswith("# Episode 3\n\nframe 2\n\n**\\*place\\* \\[it\\]\\(x\\)**")

    from rerun.chunk import RrdReader

    reader = RrdReader(tmp_path / "out.rrd")
    batches = [chunk.to_record_batch() for chunk in reader.stream(store=reader.blueprints()[0])]
    key = "ViewBlueprint:space_origin"
    origins = {value[0] for batch in batches if key in batch.schema.names for value in batch[key].to_pylist()}
    assert origins >= {"/caption", "/timeline", "/cameras/top", "/cameras/still", *(f"/joints/{j}" for j in JOINTS)}


@pytest.mark.parametrize(
    "codec", [pytest.param(c, marks=[] if c in ("hevc", "mpeg4 in avi") else pytest.mark.slow) for c in CODECS]
)
def test_video_is_decoded_only_if_rerun_cannot_play_it(tmp_path, codec, decodes):
    video, numbers = encode_video(0, codec), [*range(15), 17, 17, 18, 20, 33, 34]
    table = video_table(tmp_path, {"top": video}, numbers).path
    found, said = view(table, tmp_path)
    expected = sequential(video).numpy()[numbers]
    if codec in ("vp8 with hidden frames", "mpeg4 in avi", "h264 in avi", "bare h264", "h264 with intra refresh"):
        shown = [picture(each).transpose(2, 0, 1) for each in in_order(found["/cameras/top", "EncodedImage:blob"])]
        errors = np.abs(np.array(shown, int)[:, None] - sequential(video).numpy()).mean((2, 3, 4))
        assert errors.argmin(1).tolist() == numbers
        assert "'top', so it was decoded" in said
        assert 35 <= len(decodes) <= 37
    else:
        assert not decodes
        assert np.array_equal(played(found, "/cameras/top"), expected)
        first = packets_of(bytes(found["/cameras/top", "AssetVideo:blob"][0]))
        assert CODECS[codec][1] != "mp4" or first == packets_of(video)[: len(first)]


def test_turned_videos_and_pictures_are_shown_upright(tmp_path):
    plain = encode_video(0, frames=3)
    found, _ = view(video_table(tmp_path, {"top": with_matrix(plain, AS_BY_A_PHONE)}, range(3)).path, tmp_path)
    shown = [picture(each).transpose(2, 0, 1) for each in in_order(found["/cameras/top", "EncodedImage:blob"])]
    expected = TURNS[AS_BY_A_PHONE](sequential(plain)).numpy()
    assert np.abs(np.array(shown, int) - expected).mean() < 20  # as JPEG. Other turns are off by over 50

    exif = Image.Exif()
    exif[0x0112] = 6
    stills = [encode(noise(0, (8, 24, 3)), kind, exif=exif) for kind in ("JPEG", "PNG")]
    found, _ = view(column_table(tmp_path / "stills", stills).path, tmp_path)
    assert [picture(each).shape for each in in_order(found["/cameras/x", "EncodedImage:blob"])] == [(24, 8, 3)] * 2


def test_without_episodes_it_shows_the_first_and_reads_no_others(tmp_path, monkeypatch):
    monkeypatch.setattr("paimon_windows.cli.view._FIRST", 2)
    record(table := tmp_path / "robots.db" / "arm", range(3), has_video=False)
    with writer_for(table, has_video=False) as recorder:
        for take in (3, 4):
            add(recorder, take, has_video=False, late=np.zeros((4, 4, 3), np.uint8), sound=b"\1\2")
    splits, read = set(), Snapshot.read
    monkeypatch.setattr(Snapshot, "read", lambda *given: splits.add((given[0].path, given[1].key)) or read(*given))
    found, said = view(table, tmp_path)
    assert list(found["/timeline/episode", "StateChange:state"].values()) == ["episode 0", "episode 1"]
    assert '--where "episode_index >= 2"' in said
    assert sum(path.endswith("/arm") for path, _ in splits) == 3

    found, said = view(table, tmp_path, "--where", "episode_index >= 2")
    assert sorted(found["/cameras/late", "EncodedImage:blob"]) == [3, 4, 5]
    assert "Warning" not in said


def test_a_table_without_fps_with_nulls_and_a_damaged_picture(tmp_path):
    images = [encode(noise(0, (4, 4)), "TIFF"), b"II*\0 damaged", None]
    rows = [{"episode_index": 7, "frame_index": n, "a/b c": [None, 1.5, 2.5][n], "image": images[n]} for n in range(3)]
    found, said = view(Table(tmp_path, pa.Table.from_pylist(rows).schema).write(rows).path, tmp_path)
    assert "Column 'image' at episode_index=7, frame_index=1" in said
    assert list(found["/cameras/image", "EncodedImage:blob"]) == [0]
    assert np.array_equal(in_order(found[r"/values/a\/b\ c", "Scalars:scalars"]), [np.nan, 1.5, 2.5], equal_nan=True)
    assert not found["time"]


@pytest.mark.slow
def test_depth_is_shown_in_millimetres(shared, tmp_path):
    table = pw.import_lerobot(shared / "lerobot" / "annotated", tmp_path / "robots.db" / "arm").table
    found, _ = view(table, tmp_path)
    shown = in_order(found["/cameras/observation.images.depth", "EncodedDepthImage:blob"])
    depth = "observation.images.depth"
    samples = pw.WindowDataset(table, columns=[depth], decode={depth: pw.EncodedImage(unit="mm")})[:]
    assert np.array_equal([picture(each) for each in shown], [sample[depth][0, 0] for sample in samples])


def test_wrong_arguments_write_nothing(table, tmp_path, monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    for arguments, message in [
        (["--episodes", "0,9", "-o", tmp_path / "a.rrd"], "episodes names 9"),
        (["-o", tmp_path / "a.txt"], "must end in .rrd"),
        (["--port", free_port()], "no display"),
    ]:
        result = run(table.path, *arguments)
        assert (result.exit_code > 0, message in result.output) == (True, True), result.output
    assert not list(tmp_path.glob("*a.*"))


def test_only_a_failure_of_rerun_is_reported_as_one_to_write(table, tmp_path, monkeypatch):
    import rerun as rr

    from paimon_windows.formats.rerun.sender import Sender

    def fail(*given):
        raise RuntimeError("the reason")

    with monkeypatch.context() as patch:
        patch.setattr(rr.RecordingStream, "save", fail)
        assert "a.rrd could not be written: the reason." in run(table.path, "-o", tmp_path / "a.rrd").output
    monkeypatch.setattr(Sender, "send", fail)
    with pytest.raises(RuntimeError, match="the reason"):
        run(table.path, "-o", tmp_path / "a.rrd")
    assert not list(tmp_path.glob("*a.*"))


def test_each_public_name_is_the_one_that_type_checkers_see():
    tree = ast.parse(Path(pw.__file__).read_text())
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and node.level]
    homes = {each.name: f"paimon_windows.{node.module}" for node in imports for each in node.names}
    assert homes == {name: getattr(pw, name).__module__ for name in pw.__all__}


@pytest.mark.slow
def test_it_starts_without_torch(tmp_path):
    write_lerobot(tmp_path / "in")
    table = pw.import_lerobot(tmp_path / "in", tmp_path / "robots.db" / "arm").table
    program = """
        import sys
        from paimon_windows.cli.main import main
        main(sys.argv[1:], standalone_mode=False)
        assert "torch" not in sys.modules and "numba" not in sys.modules
    """
    assert "with episodes 0..2" in finish(code(program, "view", table, "-o", tmp_path / "out.rrd"))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:RRD file has no footer")
def test_rerun_is_started_on_loopback_without_statistics_and_gets_the_episodes(table, tmp_path, monkeypatch):
    """Rerun's own program, told to save what it gets in place of opening a window."""
    import rerun as rr

    spawn, before, port = rr.Viewer.spawn, psutil.Process().children(), free_port()

    def without_window(extra_args, **given):
        return spawn(**given, extra_args=[*extra_args, "--save", str(tmp_path / "got.rrd")])

    monkeypatch.setattr(rr.Viewer, "spawn", without_window)
    monkeypatch.setenv("DISPLAY", "none")
    monkeypatch.setenv("PATH", os.devnull)
    monkeypatch.delenv("CI", raising=False)
    try:
        result = run(table.path, "--episodes", "2", "--port", port)
        (started,) = set(psutil.Process().children()) - set(before)
        assert [each.laddr for each in started.net_connections() if each.status == "LISTEN"] == [("127.0.0.1", port)]
        assert result.output == "Showing episode 2.\n"
        assert (started.environ().get("CI"), os.environ.get("CI")) == ("true", None)  # so it has no usage statistics
        deadline = time.monotonic() + 30
        while not holds_episode(tmp_path / "got.rrd"):
            assert time.monotonic() < deadline
            time.sleep(0.2)
    finally:
        for process in set(psutil.Process().children()) - set(before):
            process.kill()
            process.wait()


def holds_episode(path):
    with suppress(RuntimeError, ValueError):  # it is still being written
        return read_back(path)["/timeline/episode", "StateChange:state"] == {0: "episode 2"}


def test_derived_numbers_are_plotted_and_no_derived_or_stored_blob_is_a_camera(tmp_path):
    found, _ = view(table_with_every_column(tmp_path), tmp_path)
    paths = {key[0] for key in found if key != "time"}
    assert {path for path in paths if path.startswith("/cameras")} == {"/cameras/top"}
    for name in ("score", "cluster"):
        expected = [derived_value(name, episode, frame) for episode in range(2) for frame in range(3)] + [np.nan] * 3
        assert np.array_equal([*found[f"/values/{name}", "Scalars:scalars"].values()], expected, equal_nan=True)
    lanes = {path.rpartition("/")[2] for path in paths if path.startswith("/timeline/labels")}
    assert lanes == {"success", "is_idle", "caption"}
