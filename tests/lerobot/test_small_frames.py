"""With `size` and `quality`, a policy sees on a robot what it saw in training. `scripts/test-lerobot` runs these."""

import av
import numpy as np
import pyarrow as pa
import pytest
import torch

pytest.importorskip("lerobot")

from lerobot.configs import PreTrainedConfig
from lerobot.datasets import LeRobotDataset
from lerobot.envs.utils import preprocess_observation
from lerobot.policies import make_pre_post_processors

import paimon_windows as pw
import paimon_windows.lerobot  # which registers the reader
from paimon_windows.formats.lerobot.processor import SmallFramesStep
from paimon_windows.lerobot.entries import small_frames_of
from paimon_windows.media.images.encoding import encode as encode_losslessly
from tests.support.lerobot_runs import TOP, entries, motion, new, places, record, resumed, train, tuned
from tests.support.programs import code, finish
from tests.support.tables import Table, encode, noise
from tests.support.videos import AS_BY_A_PHONE, encode_video, video_table, with_matrix

SMALL = entries(size="32x40", quality="90")
EPISODES, LENGTH = 3, 4


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("small") / "arm"
    features = {name: {"dtype": "float32", "shape": (2,), "names": None} for name in ("observation.state", "action")}
    features[TOP] = {"dtype": "video", "shape": (64, 96, 3), "names": ["height", "width", "channels"]}
    dataset = LeRobotDataset.create("local/test", 30, features, root)
    for episode in range(EPISODES):
        for index, values in enumerate(motion(episode, LENGTH).astype("float32")):
            picture = noise(LENGTH * episode + index, (16, 24, 3)).repeat(4, 0).repeat(4, 1)
            dataset.add_frame({TOP: picture, "observation.state": values, "action": -values, "task": "stack"})
        dataset.save_episode(parallel_encoding=False)
    dataset.finalize()
    return root


@pytest.fixture(scope="module")
def originals(folder):
    """uint8 `(episode, frame, C, H, W)`, decoded without this library."""
    (path,) = folder.glob("videos/*/*/*.mp4")
    with av.open(path) as video:
        frames = np.stack([frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)])
    return torch.from_numpy(frames).permute(0, 3, 1, 2).unflatten(0, (EPISODES, LENGTH))


@pytest.fixture(scope="module")
def table(folder):
    """Only the first episode has stored frames."""
    pw.import_lerobot(folder, table := folder.parent / "robots.db/arm")
    pw.materialize(table, {TOP: pw.EncodedImage(size=(32, 40), quality=90)}, episodes=[0])
    return table


@pytest.fixture(scope="module")
def run(table):
    out = table.parents[1] / "out"
    run = train(*new(table, out), SMALL, "--steps=2", "--save_freq=1", "--dataset.eval_split=0.3", "--eval_steps=2")
    run.out, run.model = out, out / "checkpoints/000002/pretrained_model"
    return run


def seen_and_original(run, originals, camera=TOP):
    """What the policy got in training and in evaluation, and the same frames as the robot's camera gives them."""
    full_size = torch.stack([originals[place] for place in places(run.batches + run.held_out)])
    return torch.cat([batch[camera] for batch in run.processed]), full_size


def loaded(model, **overrides):
    config = PreTrainedConfig.from_pretrained(model)
    return make_pre_post_processors(config, model, preprocessor_overrides=overrides)[0]


def test_a_fresh_process_loads_a_policy_that_sees_what_it_saw_in_training(run, originals, tmp_path):
    seen, full_size = seen_and_original(run, originals)
    assert seen.shape == (EPISODES * LENGTH, 3, 32, 40)
    assert run.config.input_features[TOP].shape == (3, 32, 40)
    torch.save((seen, full_size), tmp_path / "frames.pt")
    program = """
        import sys, pytest, torch
        from lerobot.configs import PreTrainedConfig
        from lerobot.policies import make_pre_post_processors
        from lerobot.policies.utils import prepare_observation_for_inference

        model, path, camera = sys.argv[1:]
        def load(**trust):
            return make_pre_post_processors(PreTrainedConfig.from_pretrained(model, **trust), model)[0]

        with pytest.raises(ValueError, match="paimon_windows.*trust_remote_code"):
            load()
        sys.modules["paimon_windows"] = None
        with pytest.raises(ImportError, match="paimon_windows.* is installed"):
            load(trust_remote_code=True)
        del sys.modules["paimon_windows"]
        preprocess = load(trust_remote_code=True)
        for seen, frame in zip(*torch.load(path), strict=True):
            live = prepare_observation_for_inference({camera: frame.permute(1, 2, 0).numpy()}, torch.device("cpu"))
            assert torch.equal(preprocess(live)[camera][0], seen)
        assert "lerobot.scripts.lerobot_train" not in sys.modules
        print("equal")
    """
    assert "equal" in finish(code(program, run.model, tmp_path / "frames.pt", TOP))


def test_the_saved_step_takes_every_form_of_a_frame(run, originals):
    seen, full_size = seen_and_original(run, originals)
    preprocess = loaded(run.model)
    for frames in (full_size, full_size / 255, (full_size / 255).half(), pw.EncodedImage(size=(32, 40))(full_size)):
        assert torch.equal(preprocess({TOP: frames})[TOP], seen)
        assert torch.equal(preprocess({TOP: frames[0]})[TOP], seen[:1])
        assert torch.equal(preprocess({TOP: frames.unflatten(0, (-1, 2))})[TOP].flatten(0, 1), seen)
    renaming = loaded(run.model, rename_observations_processor={"rename_map": {"observation.images.front": TOP}})
    assert torch.equal(renaming({"observation.images.front": full_size})[TOP], seen)
    simulated = preprocess_observation({"pixels": {"top": full_size.permute(0, 2, 3, 1).numpy()}})
    assert torch.equal(run.preprocessor(simulated)[TOP], seen)
    with pytest.raises(pw.ArgumentError, match=f"{TOP}.* from 0 to 1"):
        preprocess({TOP: full_size.float()})
    with pytest.raises(pw.ArgumentError, match="96 high and 64 wide, but .* 64 high and 96 wide"):
        preprocess({TOP: full_size.transpose(2, 3)})
    assert preprocess({TOP: full_size[..., :48]})[TOP].shape == seen.shape


def test_the_log_says_whether_frames_are_stored_and_how_to_store_them(run, table, tmp_path):
    assert run.log.count("Reading stored frames") == 1
    other = train(*new(table, tmp_path / "out"), entries(size="48x32", quality=80), "--steps=1", learns=False)
    assert "the originals are decoded" in other.log
    assert f"paimon-windows materialize {table} --size 48x32 --quality 80" in other.log


def test_stored_frames_stand_in_for_the_video(table):
    dataset = LeRobotDataset("a/b", table.as_uri(), storage_options={"size": "32x40", "quality": "90"})
    loader = pw.WindowLoader(dataset.reader.training_windows(), 4, num_workers=0)
    assert len(list(loader)) == EPISODES
    assert loader.report().frames_stored == LENGTH


def test_a_resume_sees_the_same_and_refuses_other_frames(run, tmp_path):
    again = train(*resumed(run.out, 1), "--eval_steps=0", learns=False)
    assert torch.equal(again.processed[0][TOP], run.processed[1][TOP])
    assert sum(isinstance(step, SmallFramesStep) for step in again.preprocessor.steps) == 1
    for changed in ({"size": "40x32"}, {"quality": "95"}, {"quality": ""}, {"columns": "action"}):
        with pytest.raises(pw.CheckpointMismatch, match=f"began with .*{next(iter(changed))}.*--policy.path"):
            train(*resumed(run.out, 1), entries(**{"size": "32x40", "quality": "90"} | changed))


@pytest.mark.parametrize(
    ("kind", "given", "shape"),
    [("table", {"size": "48x32"}, (48, 32)), ("table", {}, (32, 40)), ("folder", {}, (32, 40))],
)
def test_a_fine_tuned_policy_has_the_new_size_or_else_its_parents(
    run, originals, tmp_path, request, kind, given, shape
):
    flags = ["--steps=1", "--dataset.video_backend=pyav", *[entries(**given)] * bool(given)]
    child = train(*tuned(request.getfixturevalue(kind), tmp_path / "out", run.model), *flags, learns=False)
    seen, full_size = seen_and_original(child, originals)
    assert seen.shape[1:] == child.config.input_features[TOP].shape == (3, *shape)
    assert torch.equal(child.preprocessor({TOP: full_size})[TOP], seen)
    if not given:
        assert torch.equal(run.preprocessor({TOP: full_size})[TOP], seen)


def test_a_camera_that_is_renamed_for_a_pretrained_policy_is_treated_under_its_new_name(run, tmp_path):
    def textured(frame):
        return frame | {"front": noise(0, (32, 64, 3))}

    table = record(tmp_path / "robots.db/arm", [0], camera="front", change=textured, videos=[], video_options=None)
    flags = ["--steps=1", entries(size="16x24", quality="80"), f'--rename_map={{"front": "{TOP}"}}']
    child = train(*tuned(table, tmp_path / "out", run.model), *flags, learns=False)
    assert child.config.input_features[TOP].shape == (3, 16, 24)
    live = torch.from_numpy(noise(0, (32, 64, 3))).permute(2, 0, 1)
    assert torch.equal(child.preprocessor({TOP: live})[TOP][0], child.processed[0][TOP][0])


@pytest.mark.parametrize("options", [{}, {"size": "24x32"}, {"size": "24x32", "quality": "90"}])
def test_colours_of_any_depth_become_a_robots_and_depth_maps_stay_as_they_are(tmp_path, options):
    colours = noise(1, (96, 128, 3))
    distances = 20 * colours[..., 0].astype(np.uint16)
    pictures = {"to_255": colours.astype("float32"), "to_1": colours / 255, "deep": 257 * colours.astype("uint16")}
    row = {name: encode_losslessly(each) for name, each in (pictures | {"range": distances[..., None]}).items()}
    row["jpeg"] = encode(colours, "JPEG")
    dark = row | {"to_255": encode_losslessly(np.zeros((96, 128, 3), "float32"))}
    rows = [
        {"episode_index": 0, "frame_index": index, "action": [1.0], **each} for index, each in enumerate([dark, row])
    ]
    table = Table(tmp_path / "warehouse", pa.Table.from_pylist(rows).schema).write(rows)

    dataset = LeRobotDataset("a/b", f"file://{table.path}", storage_options=options)
    small = small_frames_of(options) or pw.EncodedImage()
    live = dict.fromkeys(pictures, torch.from_numpy(colours).permute(2, 0, 1))
    live["jpeg"] = pw.WindowDataset(table.path)[1]["jpeg"][0]
    for column, frame in live.items():
        name = f"observation.images.{column}"
        assert torch.equal(dataset[1][name], small(frame) / 255), column
        assert dataset.meta.features[name]["shape"] == (*small(frame).shape[1:], 3)
        np.testing.assert_allclose(dataset.meta.stats[name]["max"].ravel(), small(frame).amax((1, 2)) / 255, rtol=1e-6)
    assert dataset.meta.depth_keys == ["observation.images.range"]
    assert np.array_equal(dataset[1]["observation.images.range"][0], distances)


@pytest.mark.parametrize("quality", [None, 90])
def test_grey_video_and_a_phones_are_what_the_step_makes_of_their_whole_frames(tmp_path, quality):
    grey = "observation.images.grey"
    turned = with_matrix(encode_video(1, frames=2), AS_BY_A_PHONE)
    videos = {grey: encode_video(0, "hevc", "gray", frames=2), TOP: turned}
    root = f"file://{video_table(tmp_path, videos, range(2)).path}"
    whole = LeRobotDataset("a/b", root)[0]
    small = LeRobotDataset("a/b", root, storage_options={"size": "18x26", "quality": str(quality)})[0]
    live = SmallFramesStep(list(videos), [18, 26], quality).observation(whole)
    for camera in videos:
        assert small[camera].shape == (3, 18, 26)
        assert torch.equal(live[camera], small[camera])


def test_a_size_is_taken_as_people_type_it():
    for text in ("240x320", "240X320", "240×320", " 240 x 320 ", "240,320", "[240, 320]", "(240, 320)", "240 320"):
        assert small_frames_of({"size": text}) == pw.EncodedImage(size=(240, 320))
    assert small_frames_of({"size": "224", "quality": "95"}) == pw.EncodedImage(size=(224, 224), quality=95)
    for bad in ({"size": "224x224x3"}, {"size": "0x5"}, {"size": "big"}, {"quality": "0.95"}, {"quality": "101"}):
        with pytest.raises(pw.ArgumentError, match=next(iter(bad))):
            small_frames_of(bad)
