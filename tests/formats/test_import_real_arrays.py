"""What HDF5 files and Zarr stores say of themselves is used, and what is left out of them is named."""

import io
import json

import h5py
import numpy as np
import pytest
import zarr
from PIL import Image

import paimon_windows as pw
from paimon_windows.formats.arrays.files import ArrayFile
from paimon_windows.formats.arrays.hdf5 import Hdf5Tree
from tests.formats.test_import_hdf5 import demos, write
from tests.support.recordings import assert_frames
from tests.support.tables import encode, noise

STEPS = np.arange(12.0)[:, None] + [1, 2]


def flags(*rows):
    return np.isin(np.arange(12), rows)


def with_byte_lists(path, lists):
    with h5py.File(path, "a") as file:
        for name, frames in lists.items():
            stored = file.create_dataset(name, (len(frames),), h5py.vlen_dtype(np.uint8))
            for number, frame in enumerate(frames):
                stored[number] = np.frombuffer(bytes(frame), np.uint8)
    return path


def lengths_in(path, by=None):
    tree = Hdf5Tree(path)
    try:
        return [len(episode.rows or STEPS) for episode in ArrayFile(tree, by, lambda name: False).episodes]
    finally:
        tree.close()


MARKS = {  # the arrays, and the episodes' lengths, or None where they may mean something else
    "last": ({"done": flags(2, 7, 11)}, [3, 5, 4]),
    "two ways to end": ({"terminated": flags(7), "truncated": flags(2, 11)}, [3, 5, 4]),
    "first": ({"is_first": flags(0, 3, 8), "is_terminal": flags(7)}, [3, 5, 4]),
    "numbers": ({"episode_id": np.repeat([7, 1, 4], [3, 5, 4]), "done": flags(2)}, [3, 5, 4]),
    "lengths": ({"meta/episode_lengths": [3, 5, 4]}, [3, 5, 4]),
    "starts": ({"episode_starts": [0, 3, 8]}, [3, 5, 4]),
    "one that stays done": ({"done": flags(9, 10, 11), "episode_id": np.full(12, 5)}, [12]),
    "a goal that is reached and lost": ({"done": flags(4, 5, 6, 11)}, None),
    "no flag at the end": ({"done": flags(2, 7)}, None),
    "a number that returns": ({"episode_id": np.repeat([1, 2, 1], 4)}, None),
    "marks that disagree": ({"episode_id": np.repeat([1, 2], 6), "done": flags(2, 11)}, None),
    "one number and several flags": ({"episode_id": np.full(12, 5), "done": flags(2, 11)}, None),
    "lengths of another sum": ({"episode_lengths": [3, 5]}, None),
}


@pytest.mark.parametrize("case", MARKS)
def test_marks_divide_a_file_unless_they_may_mean_something_else(tmp_path, case):
    marks, expected = MARKS[case]
    path = write(tmp_path / "a.h5", {"action": STEPS} | marks)
    if expected is None:
        with pytest.raises(pw.ArgumentError, match="seems to mark their ends.*--episodes-by.*'file'"):
            lengths_in(path)
    else:
        assert lengths_in(path) == expected
    assert lengths_in(path, "file") == [12]


def test_flagged_episodes_get_their_own_rows_and_the_files_instruction(tmp_path):
    path = write(tmp_path / "a.h5", {"action": STEPS, "is_first": flags(0, 3, 8), "instruction": [b"stack"]})
    result = pw.import_hdf5(path, tmp_path / "arm")
    episodes = np.repeat([0, 1, 2], [3, 5, 4])
    assert_frames(result.table, [{"episode_index": n, "action": row} for n, row in zip(episodes, STEPS, strict=True)])
    assert "as 'is_first' marks them" in result.notes[0]
    assert eval(result.call)[11]["task"] == ["stack"]
    assert lengths_in(path, "is_first") == [3, 5, 4]


def test_the_filling_past_a_stated_length_is_no_part_of_the_episode(tmp_path):
    expected = []
    for number, length in enumerate((13, 9, 10)):
        poses, pictures = 1.0 + noise(number, (length, 7)), noise(number, (length, 4, 4, 3))
        rest = -length % 10
        root = zarr.open_group(tmp_path / f"in/take_{number}.zarr", mode="w")
        root.create_array("pose", data=np.pad(poses, ((0, rest), (0, 0))), chunks=(10, 7))
        root.create_array("top", data=np.concatenate([pictures, pictures[[-1] * rest]]), chunks=(1, 4, 4, 3))
        root.create_array("time", data=np.arange(length))
        root.attrs.update(total_frames=length, task_description="fold")
        expected += [{"pose": poses[n], "top": pictures[n].transpose(2, 0, 1), "time": n} for n in range(length)]
    result = pw.import_zarr(tmp_path / "in", tmp_path / "arm")
    assert_frames(result.table, expected)
    assert (eval(result.call).tasks, "filled up" in result.notes[0]) == (["fold"], True)


def test_a_stated_length_that_would_cut_real_rows_needs_a_choice(tmp_path):
    stored = {"action": STEPS, "reward": np.zeros(12)}
    for stated in (8, 11, 15):
        path = write(tmp_path / "a.h5", stored, **{"/": {"total_frames": stated, "episode_length": 500}})
        with pytest.raises(pw.DataError, match=f"has 12 frames, .* total_frames is {stated}.*--skip total_frames"):
            pw.import_hdf5(path, tmp_path / "arm")
    assert pw.import_hdf5(path, tmp_path / "arm", skip="total_frames").frames == 12


def test_instructions_become_tasks_and_a_table_without_them_takes_them(tmp_path):
    problem = {"data": {"problem_info": json.dumps({"language_instruction": '"open the drawer"'})}}
    libero = write(tmp_path / "libero.h5", demos("data/demo_0"), **problem)
    own = {"data/demo_0": {"ep_meta": json.dumps({"lang": "wipe"})}}
    robocasa = write(tmp_path / "robocasa.h5", demos("data/demo_0"), **problem, **own)
    one_text = write(tmp_path / "one.h5", demos("demo_0", language_raw=[b"pour"], remark=[b"slowly"]))
    table = tmp_path / "arm"
    assert "task" not in eval(pw.import_hdf5(libero, table, skip="task").call).columns
    for path in (libero, robocasa, one_text):
        result = pw.import_hdf5(path, table, append=True, again=True)
    assert "The task is taken from 'language_raw'" in result.notes[0]
    pw.import_hdf5(one_text, table, append=True, again=True, rename={"remark": "task"})
    tasks = [sample["task"] for sample in eval(result.call)[::2]]
    assert tasks == [[None], ["open the drawer"], ["wipe"], ["pour"], ["slowly"]]

    by_frame = write(tmp_path / "steps.h5", {"action": STEPS[:2], "obs/instruction": [b"reach", b"grasp"]})
    assert eval(pw.import_hdf5(by_frame, tmp_path / "steps").call).tasks == ["reach", "grasp"]


def test_arrays_of_one_row_do_not_set_the_length(tmp_path):
    stored = {"puppet": np.ones((20, 7)), "embedding": np.ones((1, 1, 8)), "tokens": np.ones((1, 5))}
    with pytest.warns(pw.PaimonWindowsWarning, match="left out.*'embedding', 'tokens'"):
        assert pw.import_hdf5(write(tmp_path / "a.h5", stored), tmp_path / "arm").frames == 20


def test_raw_pixels_in_lists_of_bytes(tmp_path):
    lines, columns = np.mgrid[:240, :320]
    wide = np.stack([lines, columns // 2, lines * 0 + 9], -1).astype(np.uint8)
    upright = np.ascontiguousarray(wide.transpose(1, 0, 2))
    depth = (1000 + 7 * lines + columns).astype("<u2")
    lists = {"rgb/top": [wide, wide + 1], "rgb/side": [upright] * 2, "depth/top": [depth] * 2, "scan": [b"ab", b"c"]}
    path = with_byte_lists(write(tmp_path / "a.h5", {"action": STEPS[:2]}), lists)
    result = pw.import_hdf5(path, tmp_path / "arm")
    sample = eval(result.call)[1]
    for name, expected in (("rgb/top", wide + 1), ("rgb/side", upright), ("depth/top", depth[..., None])):
        assert np.array_equal(sample[name][0].permute(1, 2, 0), expected)
    assert sample["scan"] == [b"c"]
    assert "'rgb/side' are taken for uint8 pictures, 240 wide and 320 high" in " ".join(result.notes)

    pw.import_hdf5(path, tmp_path / "without", skip=list(lists))
    with pytest.warns(pw.PaimonWindowsWarning, match="table was made without them: 'depth/top', 'rgb/side', 'rgb/top'"):
        assert pw.import_hdf5(path, tmp_path / "without", append=True, again=True).episodes == range(1, 2)
    cut = with_byte_lists(write(tmp_path / "b.h5", {"action": STEPS[:2]}), {"rgb": [wide, wide[1:]]})
    with pytest.raises(pw.DataError, match="'rgb' has a frame of 229,440 bytes, unlike its first"):
        pw.import_hdf5(cut, tmp_path / "cut")


def test_jpegs_are_taken_at_their_word_unless_their_recorder_is_known_to_swap(tmp_path):
    jpeg = encode(noise(0, (8, 8, 3)), "JPEG")

    def recorded(more=None, **attributes):
        stored = {"action": STEPS[:2]} | (more or {})
        return with_byte_lists(write(tmp_path / "a.h5", stored, **{"/": attributes}), {"top": [jpeg] * 2})

    result = pw.import_hdf5(recorded(), tmp_path / "arm")
    assert np.array_equal(eval(result.call)[0]["top"][0].permute(1, 2, 0), Image.open(io.BytesIO(jpeg)))
    for marks in (
        {"compress": True},
        {"more": {"compress_len": [[len(jpeg)] * 2]}},
        {"more": {"joint_action/vector": STEPS[:2]}},
        {"encoding": "bgr8"},
    ):
        with pytest.raises(pw.ArgumentError, match="'top' decode as RGB.*--channels bgr"):
            pw.import_hdf5(recorded(**marks), tmp_path / "doubtful")


def test_jpegs_whose_channels_are_exchanged_stay_small(tmp_path):
    scene = Image.fromarray(noise(0, (15, 20, 3))).resize((320, 240))
    scene.save(file := io.BytesIO(), "JPEG", quality=50)  # as ALOHA's recorder does
    jpeg = np.frombuffer(file.getvalue(), np.uint8)
    result = pw.import_hdf5(write(tmp_path / "a.h5", {"top": [jpeg] * 2}), tmp_path / "arm", channels="bgr")
    (stored,) = pw.WindowDataset(result.table, columns=["top"], decode={"top": bytes})[0]["top"]
    error = np.asarray(Image.open(io.BytesIO(stored)), float) - np.asarray(Image.open(file))[..., ::-1]
    assert len(stored) < 4 * len(jpeg) and np.abs(error).mean() < 1.5
    assert "'top' are encoded again" in " ".join(result.notes)


def test_raw_pixels_are_in_the_order_that_the_file_states(tmp_path):
    rgb = noise(0, (2, 4, 4, 3))
    expected = rgb[1].transpose(2, 0, 1)
    attributes = {"cams": {"color_order": "BGR"}, "cams/left": {"encoding": "rgb8"}}
    stated = write(tmp_path / "a.h5", {"cams/top": rgb[..., ::-1], "cams/left": rgb}, **attributes)
    named = write(tmp_path / "b.h5", {"top_bgr": rgb[..., ::-1], "left_rgb": rgb})
    for path, channels in ((stated, None), (named, "bgr")):
        dataset = eval(pw.import_hdf5(path, tmp_path / path.stem, channels=channels).call)
        assert [np.array_equal(dataset[1][name][0], expected) for name in dataset.columns] == [True, True]
    silent = write(tmp_path / "c.h5", {"cams/top": rgb, "cams/left": rgb})
    with pytest.raises(pw.ArgumentError, match="whether 'cams/top' decode"):
        pw.import_hdf5([stated, silent], tmp_path / "both")


def test_an_odd_array_costs_only_itself_and_all_that_is_left_out_is_named(tmp_path):
    stored = {"gravity": 9.8, "data/offsets": np.ones(3)}
    for number, length in enumerate((4, 6)):
        arrays = {"actions": STEPS[:length], "next_obs/pos": STEPS[:length], "events": np.ones(20 * length)}
        arrays |= {"tick": np.arange(length, dtype="u8"), "hash": np.full(length, number << 63, "u8")}
        stored |= {f"data/demo_{number}/{name}": values for name, values in arrays.items()}
    attributes = {"data/demo_1/actions": {"unit": "rad"}, "data/demo_0": {"phase": 1j, "seed": 3}}
    path = write(tmp_path / "a.h5", stored, **attributes)
    with pytest.warns(pw.PaimonWindowsWarning) as caught:
        result = pw.import_hdf5(path, tmp_path / "arm")
    assert eval(result.call).columns == ["actions", "tick"]
    assert "'events', 'gravity', 'data/offsets'" in str(caught[0].message)
    assert "2**63 or more: 'hash'" in str(caught[1].message)
    assert "not stored: 'actions/unit', 'phase'" in result.notes[0]
    assert "does not read them: 'next_obs/pos', 'seed'" in result.notes[-1]
    with pytest.warns(pw.PaimonWindowsWarning, match="made without them: 'hash'"):
        pw.import_hdf5(
            path, result.table, append=True, again=True, episodes=[0], skip=["events", "gravity", "data/offsets"]
        )


def test_an_array_that_is_nearly_as_long_as_the_episode_is_no_constant(tmp_path):
    path = write(tmp_path / "a.h5", {"action": np.ones((40, 2)), "joints": np.ones((38, 2))})
    with pytest.raises(pw.DataError, match="has 40 frames, but 'joints' has 38.*--skip"):
        pw.import_hdf5(path, tmp_path / "arm")


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def test_a_long_attribute_is_not_stored_for_each_frame(tmp_path):
    model = np.random.default_rng(0).bytes(25_000).hex()
    path = write(tmp_path / "a.h5", {"action": np.ones((300, 2))}, **{"/": {"model_file": model}})
    pw.import_hdf5(path, tmp_path / "robots.db/arm")
    assert size_of(tmp_path / "robots.db") < 3 * path.stat().st_size


def test_the_real_push_t_is_exact_and_about_its_own_size(tmp_path, shared):
    store = shared / "public_recordings/pusht.zarr"
    result = pw.import_zarr(store, tmp_path / "robots.db/arm", episodes=[0], fps=10)
    assert size_of(tmp_path / "robots.db") < 3 * size_of(store)
    (batch,) = pw.WindowLoader(pw.WindowDataset(result.table), result.frames, num_workers=0)
    data = zarr.open_group(store, mode="r")["data"]
    assert np.array_equal(batch["img"][:, 0].permute(0, 2, 3, 1), data["img"][:161])
    assert np.array_equal(batch["action"][:, 0], data["action"][:161])
