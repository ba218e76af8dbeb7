"""ALOHA's and robomimic's files give the values that h5py reads, with cameras that need no decode=."""

import io
import json
from contextlib import nullcontext

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import paimon_windows as pw
from paimon_windows.formats.arrays import recording
from tests.support.recordings import assert_frames, companion, joined
from tests.support.tables import encode, noise


def frames_of(episode, arrays, **constants):
    return [
        {"episode_index": episode, "frame_index": frame, **constants}
        | {name: each[frame] for name, each in arrays.items()}
        for frame in range(len(next(iter(arrays.values()))))
    ]


def write_aloha(path, length, episode=0, storage="raw"):
    random = np.random.default_rng(length)
    arrays = {name: random.normal(size=(length, 14)) for name in ("action", "observations/qpos")}
    with h5py.File(path, "w") as file:
        file.attrs.update(sim=False, compress=storage != "raw")
        file.update(arrays)
        for camera in ("observations/images/top", "observations/images/left"):
            pictures = (
                random.integers(0, 256, (length, 16, 24, 3), np.uint8)
                // np.arange(1, length + 1, dtype=np.uint8)[:, None, None, None]
            )
            images = [encode(picture, "JPEG") for picture in pictures]
            if storage == "raw":
                file.create_dataset(camera, data=pictures, chunks=(1, 16, 24, 3), compression="gzip")
            elif storage == "ragged":
                file.create_dataset(camera, (length,), h5py.vlen_dtype(np.uint8))
                for frame, image in enumerate(images):
                    file[camera][frame] = np.frombuffer(image, np.uint8)
            else:
                padded = np.array(images)
                file[camera] = padded if storage == "strings" else padded.view(np.uint8).reshape(length, -1)
            decoded = pictures if storage == "raw" else np.stack([Image.open(io.BytesIO(each)) for each in images])
            arrays[camera] = decoded.transpose(0, 3, 1, 2)
        if storage == "padded":
            file["compress_len"] = np.ones((2, length), np.float32)
    return frames_of(episode, arrays, source_file=path.name)


def write_robomimic(path, lengths, masks):
    """Returns the frames of each group."""
    demos = {}
    with h5py.File(path, "w") as file:
        for number, length in lengths.items():
            random, name = np.random.default_rng(number), f"demo_{number}"
            arrays = {"actions": random.normal(size=(length, 7)), "dones": np.arange(length) // (length - 1)}
            arrays |= {
                "obs/eye_image": noise(number, (length, 8, 8, 3)),
                "next_obs/pos": random.normal(size=(length, 3)),
            }
            file.create_group(f"data/{name}").update(arrays)
            file[f"data/{name}"].attrs["num_samples"] = length
            arrays["obs/eye_image"] = arrays["obs/eye_image"].transpose(0, 3, 1, 2)
            labels = {f"mask_{mask}": name in names for mask, names in masks.items()}
            demos[name] = frames_of(0, arrays, source_file=path.name, source_group=name, **labels)
        file["data"].attrs["env_args"] = json.dumps({"env_name": "Lift", "env_kwargs": {"control_freq": 20}})
        file.update({f"mask/{mask}": np.array(names, "S") for mask, names in masks.items()})
    return demos


def in_order(demos, *numbers):
    return [row | {"episode_index": at} for at, number in enumerate(numbers) for row in demos[f"demo_{number}"]]


@pytest.mark.parametrize("storage", ["raw", "padded", "ragged", "strings"])
def test_aloha(tmp_path, monkeypatch, storage):
    monkeypatch.setattr(recording, "CHUNK_BYTES", 8000)
    (folder := tmp_path / "in").mkdir()
    files = [
        write_aloha(folder / f"episode_{n}.hdf5", length, at, storage)
        for at, (n, length) in enumerate([(2, 2), (10, 7)])
    ]
    result = pw.import_hdf5(sorted(folder.iterdir()), table := tmp_path / "arm", fps=50, channels="rgb")
    more = write_aloha(tmp_path / "more.h5", 3, 0, "raw")
    assert pw.import_hdf5(tmp_path / "more.h5", table, append=True).episodes == range(2, 3)
    assert_frames(table, joined(files[0] + files[1], more))
    assert companion(table, "info") == {"fps": 50, "total_episodes": 3, "total_frames": 12}
    dataset = eval(result.call)
    assert set(dataset.columns) == {
        "action",
        "observations/qpos",
        "observations/images/top",
        "observations/images/left",
    }
    assert dataset[0]["action"].shape == (16, 14)
    stored = pw.WindowDataset(table, decode={"observations/images/top": bytes})[8]["observations/images/top"][0]
    assert stored.startswith(b"\x89PNG") if storage == "raw" else stored.endswith(b"\xff\xd9")


def test_robomimic_and_its_masks(tmp_path):
    masks = {"train": ["demo_10", "demo_0"], "20_percent": ["demo_2"]}
    demos = write_robomimic(path := tmp_path / "lift.hdf5", {0: 3, 10: 4, 2: 5}, masks)
    table = tmp_path / "all"
    assert pw.import_hdf5(path, table).fps == 20
    assert_frames(table, in_order(demos, 0, 2, 10))
    assert list(pw.WindowDataset(pw.Source(table, where="mask_train = true")).episodes) == [0, 2]
    pw.import_hdf5(path, tmp_path / "train", mask="train", skip=["next_obs/"])
    expected = [{name: row[name] for name in row if name != "next_obs/pos"} for row in in_order(demos, 0, 10)]
    assert_frames(tmp_path / "train", expected)
    assert "next_obs/pos" not in pw.WindowDataset(tmp_path / "train").columns
    for arguments, message in (
        ({"mask": "trian"}, "Did you mean 'train'"),
        ({"skip": ["done"]}, "Did you mean 'dones'"),
    ):
        with pytest.raises(pw.ArgumentError, match=message):
            pw.import_hdf5(path, tmp_path / "other", **arguments)
    with h5py.File(path, "r+") as file:
        file["data/demo_2"].attrs["num_samples"] = 6
        del file["data/demo_10"]
    with pytest.raises(pw.DataError, match="Episode data/demo_2 of .* 5 frames.*num_samples is 6"):
        pw.import_hdf5(path, tmp_path / "other")
    with h5py.File(path, "r+") as file:
        file["data/demo_2"].attrs["num_samples"], file["data"].attrs["total"] = 5, 12
    with pytest.raises(pw.DataError, match="have 8 frames, but its attribute total is 12.*--skip total"):
        pw.import_hdf5(path, tmp_path / "fewer")
    assert pw.import_hdf5(path, tmp_path / "fewer", skip="total").frames == 8
    assert "total is 12" in pw.import_hdf5(path, tmp_path / "lenient", on_error="skip").notes[0]
    with pytest.raises(pw.DataError, match="Episode demo_10 is in the mask 'train'"):
        pw.import_hdf5(path, tmp_path / "other", mask="train")


NUMBERS = ["?", "i1", "u1", ">i2", "u2", "i4", ">u4", "i8", "u8", "f2", "f4", ">f8"]
PICTURES = [((16, 17), (1, 16, 17)), ((17, 16, 1), (1, 17, 16)), ((16, 17, 3), (3, 16, 17)), ((16, 17, 4), (4, 16, 17))]


@settings(max_examples=5)
@given(
    seed=st.integers(0, 99),
    shape=st.lists(st.integers(1, 2), max_size=3),
    picture=st.sampled_from([*PICTURES, ((3, 16, 17),) * 2]),
)
def test_every_dtype_and_shape_keeps_its_values(tmp_path_factory, seed, shape, picture):
    folder, random = tmp_path_factory.mktemp("hdf5"), np.random.default_rng(seed)

    def values(dtype, shape):
        if dtype.kind in "iu":
            top = min(np.iinfo(dtype).max, 2**63 - 1)
            return random.integers(np.iinfo(dtype).min, top, (3, *shape), endpoint=True).astype(dtype)
        return (random.normal(size=(3, *shape)) > 0 if dtype.kind == "b" else random.normal(size=(3, *shape))).astype(
            dtype
        )

    numbers = {f"number {dtype}": values(np.dtype(dtype), shape) for dtype in NUMBERS}
    cameras = {f"camera {dtype}": values(np.dtype(dtype), picture[0]) for dtype in ("u1", ">u2", "f2", "f4", "f8")}
    with h5py.File(folder / "x.h5", "w") as file:
        file.update(numbers | cameras | {"task": "öffne", "gain": 0.5, "phase": np.array([b"a", b"", b"ccc"])})
    pw.import_hdf5(folder, folder / "table")
    for name, stored in cameras.items():
        cameras[name] = np.moveaxis(stored, -1, 1) if picture[0][-1] in (3, 4) else stored.reshape(3, *picture[1])
    rows = frames_of(0, numbers | cameras | {"phase": ["a", "", "ccc"]}, gain=0.5)
    assert_frames(folder / "table", rows)
    assert pw.WindowDataset(folder / "table")[2]["task"] == ["öffne"]


def replace(name, value):
    def change(file):
        file.pop(name, None)
        if value is not None:
            file[name] = value

    return change


def virtual(source):
    def change(file):
        layout = h5py.VirtualLayout((4, 14), "f8")
        layout[:] = h5py.VirtualSource(source, "action", (4, 14))
        del file["action"]
        file.create_virtual_dataset("action", layout)

    return change


def blank_frame(file):
    file["observations/images/top"][2] = 0


def huge_camera(file):
    del file["observations/images/top"]
    file.create_dataset("observations/images/top", (4, 10**6, 10**6), "u1", chunks=True)


FAULTS = {
    "short": (replace("observations/qpos", np.zeros((3, 14))), "has 4 frames, but 'observations/qpos' has 3"),
    "missing": (replace("observations/qpos", None), "lacks 'observations/qpos', unlike episode .*0.hdf5"),
    "extra": (replace("effort", np.zeros(4)), "has 'effort', unlike"),
    "wider": (replace("action", np.zeros((4, 16))), r"\(16,\) in 'action', but episode .*0.hdf5 has .*\(14,\)"),
    "empty": (replace("action", np.zeros((0, 14))), "has no frames"),
    "huge": (huge_camera, "'observations/images/top' .*over 256 MiB"),
    "blank frame": (blank_frame, "frames 0 to 3: 'observations/images/top' has a frame that is no JPEG"),
    "link out": (replace("action", h5py.ExternalLink("../outside.hdf5", "action")), "out of the folder"),
    "source outside": (virtual("../outside.hdf5"), "out of the folder"),
    "source missing": (virtual("gone.bin"), "needs 'gone.bin', which is missing"),
    "circle": (replace("observations/again", h5py.SoftLink("/observations")), "link in a circle"),
    "dangling": (replace("action", h5py.SoftLink("/gone")), "cannot be read"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_names_its_episode_and_leaves_nothing(tmp_path, fault):
    (folder := tmp_path / "in").mkdir()
    for path, length in ((folder / "0.hdf5", 3), (folder / "1.hdf5", 4), (tmp_path / "outside.hdf5", 4)):
        write_aloha(path, length, storage="padded")
    with h5py.File(folder / "1.hdf5", "r+") as file:
        FAULTS[fault][0](file)
    with pytest.raises(pw.DataError, match=f"1.hdf5.*{FAULTS[fault][1]}"):
        pw.import_hdf5(folder, tmp_path / "robots.db/arm", channels="rgb")
    assert list(tmp_path.glob("robots.db/*")) == []


def test_constants_are_left_out_by_name_links_are_followed_and_a_cut_file_is_refused(tmp_path):
    expected = write_aloha(path := tmp_path / "0.hdf5", 5)
    write_aloha(tmp_path / "actions.bin", 5)
    with h5py.File(path, "r+") as file:
        replace("action", h5py.ExternalLink("actions.bin", "action"))(file)
        file.update(calibration=np.eye(4), events=np.zeros(5, [("time", "f8")]))
    with pytest.warns(pw.PaimonWindowsWarning, match="left out.*'calibration', 'events'"):
        assert pw.import_hdf5(tmp_path, tmp_path / "arm").fps is None
    assert_frames(tmp_path / "arm", expected)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(pw.DataError, match="0.hdf5 cannot be read as HDF5.*truncated"):
        pw.import_hdf5(path, tmp_path / "arm", append=True)


def write(path, stored, **attributes):
    """`attributes` are by group."""
    with h5py.File(path, "w") as file:
        file.update(stored)
        for group, each in attributes.items():
            file[group].attrs.update(each)
    return path


def demos(*names, **more):
    """An action is its episode's place and its frame."""
    arrays = {
        name: {"actions": [[place, frame] for frame in range(2 + place)]} | more for place, name in enumerate(names)
    }
    return {f"{name}/{key}": value for name, each in arrays.items() for key, value in each.items()}


def places(table):
    samples = pw.WindowDataset(table, columns=["actions"])[:]
    return [int(sample["actions"][0, 0]) for sample in samples if sample["frame_index"] == 0]


def test_groups_by_any_name_are_episodes_or_a_refusal_says_how_to_make_them(tmp_path):
    path = write(tmp_path / "a.h5", demos("Trial0", "Trial1", "retry") | {"notes/text": "x"})
    with pytest.warns(pw.PaimonWindowsWarning, match="groups are left out.*'notes'"):
        assert places(pw.import_hdf5(path, tmp_path / "a").table) == [2, 0, 1]
    with h5py.File(path, "r+") as file:
        file["retry/force"] = [1, 2, 3, 4]
    with pytest.raises(pw.DataError, match="retry .* has 'force', unlike"):
        pw.import_hdf5(path, tmp_path / "odd", skip="notes")
    assert places(pw.import_hdf5(path, tmp_path / "even", skip=["notes", "force"]).table) == [2, 0, 1]
    path = write(tmp_path / "b.h5", {f"{name}/actions": np.full((3, 1), n) for n, name in enumerate(("cup", "mug"))})
    with pytest.raises(pw.ArgumentError, match="'cup', 'mug' are alike.*'groups'.*'file'"):
        pw.import_hdf5(path, tmp_path / "b")
    assert pw.import_hdf5(path, tmp_path / "b", episodes_by="file").episodes == range(1)
    assert places(pw.import_hdf5(path, tmp_path / "c", episodes_by="groups").table) == [0, 1]


def test_groups_without_actions_are_parts_of_one_episode_if_they_are_equally_long(tmp_path):
    path = write(tmp_path / "a.h5", {"leader/joints": np.ones((3, 2)), "follower/joints": np.ones((3, 2))})
    assert set(eval(pw.import_hdf5(path, tmp_path / "a").call).columns) == {"leader/joints", "follower/joints"}
    path = write(tmp_path / "b.h5", {"cup/joints": np.ones((3, 2)), "mug/joints": np.ones((4, 2))})
    with pytest.raises(pw.ArgumentError, match="are alike"):
        pw.import_hdf5(path, tmp_path / "b")


@pytest.mark.parametrize("lengths", [(3, 0, 5), (4, 4)])
def test_a_final_observation_and_an_empty_demo(tmp_path, lengths):
    stored = {f"traj_{n}/actions": np.arange(length) for n, length in enumerate(lengths)}
    stored |= {f"traj_{n}/obs/pos": np.arange(length + 1) + 0.5 for n, length in enumerate(lengths)}
    with pytest.warns(match="left out episode 1") if 0 in lengths else nullcontext():
        result = pw.import_hdf5(write(tmp_path / "a.h5", stored), tmp_path / "arm")
    assert "'obs/pos' have one row more" in result.notes[0]
    assert list(result.skipped) == [1] * (0 in lengths)
    assert_frames(result.table, [{"actions": n, "obs/pos": n + 0.5} for length in lengths for n in range(length)])


def test_channels(tmp_path):
    expected = write_aloha(path := tmp_path / "0.hdf5", 3, storage="padded")
    for doubtful in (path, write(tmp_path / "1.hdf5", {"top_bgr": noise(0, (2, 4, 4, 3))})):
        with pytest.raises(pw.ArgumentError, match="top.*--channels bgr.*--channels rgb"):
            pw.import_hdf5(doubtful, tmp_path / "arm", on_error="skip")
    pw.import_hdf5(path, tmp_path / "arm", channels="bgr")
    assert_frames(tmp_path / "arm", [{name: row[name][::-1] for name in row if "images" in name} for row in expected])


def test_frames_that_were_never_written(tmp_path):
    def written(name, shape, **options):
        with h5py.File(path := write(tmp_path / "a.h5", {"action": np.ones((10, 2))}), "r+") as file:
            file.create_dataset(name, (10, *shape), "u1", **options)[:4] = 200
        return pw.import_hdf5(path, tmp_path / name)

    with pytest.raises(pw.DataError, match="no data for 6 of the 10 frames of 'top'"):
        written("top", (16, 16, 3), chunks=(1, 8, 16, 3))
    with pytest.raises(pw.DataError, match="ends in frames of 'left' that are all zeros"):
        written("left", (16, 16, 3))
    with pytest.raises(pw.DataError, match="no data for 4 of the 10 frames of 'force'"):
        written("force", (3,), chunks=(3, 3))
    assert_frames(written("reward", (), chunks=(2,)).table, [{"reward": 200}] * 4 + [{"reward": 0}] * 6)


def test_part_of_some_files_under_other_names(tmp_path):
    (folder := tmp_path / "in").mkdir()
    write(folder / "1.h5", demos("demo_0", "demo_1", "demo_2", **{"cam/a": 1}) | {"demo_0/odd": np.zeros(2)})
    (folder / "2.h5").write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\n")
    write(folder / "3.h5", demos("demo_0", **{"cam/a": 1}))
    with pytest.warns(pw.PaimonWindowsWarning, match="left out episode 0,3"):
        result = pw.import_hdf5(folder, tmp_path / "arm", on_error="skip", rename={"cam": "top"})
    assert ["has 'odd', unlike" in result.skipped[0], "git lfs pull" in result.skipped[3]] == [True, True]
    assert places(result.table) == [1, 2, 0]
    pw.import_hdf5(folder, result.table, append=True, again=True, episodes=[2], rename={"cam/a": "top/a"})
    assert places(result.table) == [1, 2, 0, 2]
    with pytest.raises(pw.ArgumentError, match="names 7, but .* only 0..2"):
        pw.import_hdf5(folder / "1.h5", tmp_path / "other", episodes=[1, 7])
    for episodes in ([1, 4], [3, 4]):
        with pytest.raises(pw.DataError, match="2.h5 .*nothing says which ones --episodes"):
            pw.import_hdf5(folder, tmp_path / "other", episodes=episodes, on_error="skip")
    with pytest.raises(pw.DataError, match="Two columns would be called 'actions'"):
        pw.import_hdf5(folder / "3.h5", tmp_path / "other", rename={"cam/a": "actions"})


def test_attributes_are_optional_columns_and_the_files_are_info(tmp_path):
    first = {"seed": 1, "ok": True, "goal": [1, 2], "model": "x" * 70_000, "actions": b"odd \xff", "mixed": 1}
    second = {"seed": 2.5, "goal": [3, 4], "mixed": "one", "nothing": h5py.Empty("f4")}
    attributes = {"data/demo_0": first, "data/demo_1": second, "data": {"env": "Lift"}, "/": {"lab": np.int8(3)}}
    path = write(tmp_path / "a.h5", demos("data/demo_0", "data/demo_1"), **attributes)
    result = pw.import_hdf5(path, table := tmp_path / "robots.db/arm")
    assert eval(result.call).columns == ["actions"]
    assert "seed" not in pw.WindowDataset(table).columns
    samples = pw.WindowDataset(table, columns=["seed", "goal", "mixed", "model", "attributes/actions"])[:]
    assert [(each["seed"].item(), each["goal"].tolist(), each["mixed"]) for each in samples[1:3]] == [
        (1, [[1, 2]], ["1"]),
        (2.5, [[3, 4]], ["one"]),
    ]
    assert [each["model"] for each in samples[:2]] == [[first["model"]], [None]]
    assert samples[0]["attributes/actions"] == ["odd \\xff"]
    assert companion(table, "info")["files"] == [{"name": "a.h5", "attributes": {"env": "Lift", "lab": 3}}]

    write(path, demos("data/demo_0"), **{"data/demo_0": {"seed": 7, "ok": "no", "new": 1}})
    with pytest.raises(pw.TableError, match="attribute 'ok' is string here, but bool in the table.*--rename"):
        pw.import_hdf5(path, table, append=True)
    pw.import_hdf5(path, table, append=True, rename={"ok": "verdict"})
    assert list(pw.WindowDataset(pw.Source(table, where="ok = true OR (seed = 7 AND verdict = 'no')")).episodes) == [
        0,
        2,
    ]


def declared(name, shape, dtype, **stored):
    def fill(file):
        file.update(stored)
        file.create_dataset(name, shape, dtype, chunks=(1, *shape[1:]))

    return fill


def own_source(file):
    layout = h5py.VirtualLayout((4, 2), "f8")
    layout[:] = h5py.VirtualSource(".", "action", (4, 2))
    file.create_virtual_dataset("action", layout)


REFUSED = {
    "frames": (declared("action", (10**12, 7), "f4"), "never written"),
    "mask": (declared("mask/train", (10**10,), "S8", **demos("data/demo_0")), "mask 'train' .*over 64 MiB"),
    "text": (declared("note", (5000,), "S10000000", action=np.ones(5000)), "'note' .*never written"),
    "its own source": (own_source, "lead in a circle"),
    "a reserved name": (lambda file: file.update(_KEY_x=[1]), "under the name '_KEY_x'.*--rename"),
    "a key's name": (lambda file: file.update(frame_index=[1]), "Two columns .*'frame_index'.*--rename"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_a_small_file_only_claims_is_refused(tmp_path, case):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        REFUSED[case][0](file)
    with pytest.raises(pw.DataError, match=REFUSED[case][1]):
        pw.import_hdf5(tmp_path / "a.h5", tmp_path / "arm")


def test_a_constant_is_no_observation_and_one_longer_episode_sets_no_rule(tmp_path):
    stored = {f"demo_{n}/{name}": np.ones(3) for n in range(2) for name in ("actions", "obs")}
    stored |= {"demo_0/obs": np.ones(4), "demo_0/obstacles": np.eye(7), "demo_1/obstacles": np.eye(7)}
    with pytest.warns(pw.PaimonWindowsWarning):
        result = pw.import_hdf5(write(tmp_path / "a.h5", stored), tmp_path / "arm", on_error="skip")
    assert (list(result.skipped), eval(result.call).columns) == ([0], ["actions", "obs"])
