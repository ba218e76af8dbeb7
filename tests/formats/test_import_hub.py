"""A dataset on the Hub comes in as its folder would, and only the files of the wanted episodes are downloaded."""

import json

import pytest

import paimon_windows as pw
from tests.formats.test_import_lerobot import V2_VIDEO, V3_EPISODES
from tests.formats.test_import_unclean import only
from tests.support.hub import hub
from tests.support.programs import code, finish
from tests.support.recordings import assert_frames, change_info, change_rows, write_lerobot

# huggingface_hub reads its environment when it is imported, so the imports run in a process of their own.
PROGRAM = """
    import json, sys, warnings
    import huggingface_hub.constants, paimon_windows as pw

    assert huggingface_hub.constants.ENDPOINT.startswith("http://127.0.0.1:")
    warnings.simplefilter("ignore")
    outcomes = {}
    for name, (address, options) in json.loads(sys.argv[2]).items():
        try:
            outcomes[name] = pw.import_lerobot(f"hf://datasets/{address}", f"{sys.argv[1]}/{name}", **options).skipped
        except pw.PaimonWindowsError as error:
            outcomes[name] = f"{type(error).__name__}: {error}"
    print(json.dumps(outcomes))
"""


@pytest.mark.slow
def test_from_a_hub(tmp_path):
    new = write_lerobot(v3 := tmp_path / "v3", lengths=(4, 6, 5, 3), per_file=(2, 1, 1))
    old = write_lerobot(v2 := tmp_path / "v2", "v2.1", seed=1)
    (v2 / V2_VIDEO).unlink()
    misled = write_lerobot(stale := tmp_path / "stale")
    change_rows(stale / V3_EPISODES, lambda rows: [row | {"data/file_index": 0} for row in rows])
    write_lerobot(leaky := tmp_path / "leaky", "v2.1")
    change_info(leaky, lambda info: info.update(video_path="../../../other/set/resolve/main/a.mp4"))
    datasets = {f"lab/{name}": {"main": v3} for name in ("part", "closed")}
    datasets |= {"lab/arm": {"main": v3, "refs/pr/1": v2}, "lab/stale": {"main": stale}, "lab/leaky": {"main": leaky}}
    datasets["lab/plain"] = {"main": v3 / "data"}
    imports = {
        "part": ("lab/part", {"episodes": [3], "skip": ["wrist"]}),
        "whole": ("lab/arm", {}),
        "revision": ("lab/arm@refs/pr/1", {"on_error": "skip"}),
        "stale": ("lab/stale", {"episodes": [2]}),
        "closed": ("lab/closed", {"on_error": "skip"}),
        "leaky": ("lab/leaky", {}),
        "plain": ("lab/plain", {}),
        "no such revision": ("lab/arm@v9", {}),
        "no such dataset": ("lab/none", {}),
    }
    with hub(datasets, tmp_path / "home") as server:
        server.forbidden.add(("lab/closed", "videos/top/chunk-000/file-001.mp4"))
        outcomes = json.loads(finish(code(PROGRAM, tmp_path / "r.db", json.dumps(imports), env=server.environment)))

    assert_frames(
        tmp_path / "r.db/part", [{name: row[name] for name in row if name != "wrist"} for row in only(new, [3])]
    )
    assert {name for dataset, name in server.asked if dataset == "lab/part" and not name.startswith("meta/")} == {
        "data/chunk-000/file-001.parquet",
        "videos/top/chunk-000/file-003.mp4",
    }
    assert_frames(tmp_path / "r.db/whole", new)
    assert_frames(tmp_path / "r.db/revision", only(old, [0, 2]))
    assert "which is missing" in outcomes["revision"]["1"]
    assert_frames(tmp_path / "r.db/stale", only(misled, [2]))
    assert outcomes["closed"].startswith("StorageError: 'videos/top/chunk-000/file-001.mp4' could not be downloaded")
    assert "leads out of the folder" in outcomes["leaky"]
    assert "hf://datasets/lab/plain is no LeRobot dataset" in outcomes["plain"]
    assert "revision in hf://datasets/lab/arm@v9 does not exist" in outcomes["no such revision"]
    assert "does not exist, or is not open to you" in outcomes["no such dataset"]


@pytest.mark.parametrize("address", ["hf://lab/arm", "hf://datasets/lab/arm/meta", "hf://me:secret@datasets/lab/arm"])
def test_an_address_that_names_no_dataset(tmp_path, address):
    with pytest.raises(pw.ArgumentError, match="Write it as hf://datasets/OWNER/NAME") as caught:
        pw.import_lerobot(address, tmp_path / "arm")
    assert "secret" not in str(caught.value)
