"""From a recording to a step of `lerobot-train`, on its table and on its export. `scripts/test-lerobot` runs these.

Each maker writes a recording, imports it, and says what a policy should get: for each episode, its features by name.
"""

import io
import json

import h5py
import numpy as np
import pytest

pytest.importorskip("lerobot")

import zarr
from PIL import Image

import paimon_windows as pw
from tests.support.bags import Bag
from tests.support.exports import export
from tests.support.lerobot_runs import PLUG_IN, new, places, train
from tests.support.tables import encode, noise

STATE = "observation.state"
CAMERA = "observation.images."
IMAGENET_MEAN = np.array([0.485, 0.456, 0.406])
IMAGENET_STD = np.array([0.229, 0.224, 0.225])
BATCH = 16


def plain(colours):
    """Pictures of one colour each, which video keeps to within a few levels."""
    return np.broadcast_to(np.array(colours, np.uint8)[:, None, None], (len(colours), 32, 48, 3))


def from_bags(folder, request):
    """Two cameras at 20 and 12.5 Hz, joints at 100 Hz and commands at 25 Hz. The table's clock has 10 Hz."""
    random = np.random.default_rng(0)
    episodes = []
    for number in range(2):
        bag = Bag()
        times = {"cam": np.arange(50, 800, 50), "wrist": np.arange(7, 800, 80)}
        times |= {"joints": np.arange(3, 800, 10), "commands": np.arange(11, 800, 40)}
        values = {name: plain(random.integers(30, 220, (len(times[name]), 3))) for name in ("cam", "wrist")}
        values |= {name: random.normal(size=(len(times[name]), 3)) for name in ("joints", "commands")}
        for time, picture in zip(times["cam"].tolist(), values["cam"], strict=True):
            bag.picture("/cam/image_raw", time + 2, time, picture[..., ::-1], "bgr8")
        for time, picture in zip(times["wrist"].tolist(), values["wrist"], strict=True):
            bag.compressed("/wrist/compressed", time + 2, time, encode(picture, "PNG"), "png")
        for time, (hip, knee, width) in zip(times["joints"].tolist(), values["joints"], strict=True):
            arm = [("hip", hip), ("knee", knee)]
            bag.joints("/joint_states", time + 1, time, dict(arm[::-1] if number else arm))
            bag.joints("/gripper", time + 1, time, {"width": width})
        for time, command in zip(times["commands"].tolist(), values["commands"], strict=True):
            layout = bag.make("std_msgs/MultiArrayLayout", dim=[], data_offset=0)
            bag.add("/commands", "std_msgs/Float64MultiArray", time, layout=layout, data=command)
        bag.add("/task", "std_msgs/String", 1, data=f"fetch cup {number}")
        bag.write(folder / f"bags/run_{number}")

        latest = {name: values[name][times[name].searchsorted(range(50, 800, 100), "right") - 1] for name in times}
        cameras = {f"{CAMERA}cam": latest["cam"], f"{CAMERA}wrist": latest["wrist"]}
        episodes.append(
            cameras | {STATE: latest["joints"], "action": latest["commands"], "task": f"fetch cup {number}"}
        )
    features = {STATE: ["joint_states/position", "gripper/position"], "action": "commands/data", "task": "task/data"}
    videos = ["cam/image_raw", "wrist/compressed"]
    options = {"fps": 10, "features": features, "videos": videos, "video_options": {"vcodec": "libx264", "crf": 10}}
    return pw.import_rosbag(folder / "bags", folder / "robots.db/arm", **options).table, episodes


def from_robomimic(folder, request):
    """The state is in parts, and `next_obs` has all of `obs` a step later."""
    random = np.random.default_rng(1)
    episodes = []
    with h5py.File(folder / "lift.hdf5", "w") as file:
        data = file.create_group("data")
        data.attrs["env_args"] = json.dumps({"env_name": "Lift", "env_kwargs": {"control_freq": 20}})
        for number, length in enumerate([7, 9]):
            demo = data.create_group(f"demo_{number}")
            demo.attrs["num_samples"] = length
            observed = {"agentview_image": noise(number, (length + 1, 32, 32, 3))}
            observed |= {
                "robot0_eef_pos": random.normal(size=(length + 1, 3)),
                "object": random.random((length + 1, 4)),
            }
            observed |= {"robot0_gripper_qpos": random.random((length + 1, 2))}
            for name, values in observed.items():
                demo[f"obs/{name}"], demo[f"next_obs/{name}"] = values[:-1], values[1:]
            demo["actions"] = actions = random.uniform(-1, 1, (length, 7))
            demo["states"], demo["rewards"] = random.random((length, 5)), np.zeros(length)
            demo["dones"] = np.arange(length) // (length - 1)
            state = np.hstack([observed["robot0_eef_pos"], observed["robot0_gripper_qpos"]])[:-1]
            episodes.append(
                {f"{CAMERA}agentview_image": observed["agentview_image"][:-1], STATE: state, "action": actions}
            )
    features = {STATE: ["obs/robot0_eef_pos", "obs/robot0_gripper_qpos"]}
    return pw.import_hdf5(folder / "lift.hdf5", folder / "robots.db/arm", features=features).table, episodes


def from_aloha(folder, request):
    """Its JPEGs are padded to one length, and OpenCV has made them of RGB, so red and blue are exchanged."""
    random = np.random.default_rng(2)
    episodes = []
    (folder / "aloha").mkdir()
    for number in range(2):
        episode = {STATE: random.normal(size=(8, 14)).astype("f4"), "action": random.normal(size=(8, 14)).astype("f4")}
        with h5py.File(folder / f"aloha/episode_{number}.hdf5", "w") as file:
            file.attrs.update(sim=False, compress=True)
            file["observations/qpos"], file["action"] = episode[STATE], episode["action"]
            file["observations/qvel"] = random.random((8, 14), "f4")
            lengths = []
            for camera in ("cam_high", "cam_left_wrist"):
                jpegs = [encode(picture, "JPEG") for picture in plain(random.integers(0, 256, (8, 3)))]
                lengths.append([len(jpeg) for jpeg in jpegs])
                file[f"observations/images/{camera}"] = np.uint8([list(jpeg.ljust(2000, b"\0")) for jpeg in jpegs])
                episode[CAMERA + camera] = np.array([Image.open(io.BytesIO(jpeg)) for jpeg in jpegs])[..., ::-1]
            file["compress_len"] = np.float32(lengths)
        episodes.append(episode)
    return pw.import_hdf5(folder / "aloha", folder / "robots.db/arm", fps=50, channels="bgr").table, episodes


def from_push_t(folder, request):
    """Diffusion Policy's own file, whose pictures are floats up to 255."""
    path = request.getfixturevalue("shared") / "public_recordings/pusht.zarr"
    store = zarr.open(str(path), mode="r")
    end = store["meta/episode_ends"][0]
    arrays = {f"{CAMERA}img": "data/img", STATE: "data/state", "action": "data/action"}
    episode = {name: store[array][:end] for name, array in arrays.items()}
    return pw.import_zarr(path, folder / "robots.db/arm", fps=10, episodes=[0]).table, [episode]


@pytest.mark.parametrize(
    ("make", "levels_lost"), [(from_bags, 5), (from_robomimic, 0), (from_aloha, 1), (from_push_t, 0)]
)
def test_a_policy_gets_the_values_of_its_recording(tmp_path, request, make, levels_lost):
    table, episodes = make(tmp_path, request)
    folder = export(table, tmp_path / "folder")[0].folder
    cameras = [name for name in episodes[0] if name.startswith(CAMERA)]

    def normalised(name, values):
        recorded = np.concatenate([episode[name] for episode in episodes]).astype(np.float64)
        return (values - recorded.mean(axis=0)) / recorded.std(axis=0)

    stock = [flag for flag in new(folder, tmp_path / "out") if flag != PLUG_IN]
    for flags in (new(table, tmp_path / "out"), stock):
        run = train(*flags, "--steps=1", f"--batch_size={BATCH}", "--log_freq=1", "--save_checkpoint=false")
        assert " loss:" in run.log and " loss:nan" not in run.log
        assert sorted(run.config.image_features) == sorted(cameras)
        assert run.meta.total_frames == sum(len(episode["action"]) for episode in episodes)
        (batch,) = run.processed
        assert len(set(places(run.batches))) == BATCH
        for slot, (number, frame) in enumerate(places(run.batches)):
            episode = episodes[number]
            last = len(episode["action"]) - 1
            chunk = frame + np.arange(4)
            np.testing.assert_allclose(batch[STATE][slot], normalised(STATE, episode[STATE][frame]), atol=1e-4)
            actions = normalised("action", episode["action"][np.minimum(chunk, last)])
            np.testing.assert_allclose(batch["action"][slot], actions, atol=1e-4)
            assert batch["action_is_pad"][slot].tolist() == (chunk > last).tolist()
            assert batch["task"][slot] == episode.get("task", "")
            for camera in cameras:
                seen = 255 * (batch[camera][slot].permute(1, 2, 0).numpy() * IMAGENET_STD + IMAGENET_MEAN)
                np.testing.assert_allclose(seen, episode[camera][frame], atol=levels_lost + 0.01, rtol=0)
