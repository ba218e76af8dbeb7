"""The examples of docs/policy.md run. `scripts/test-lerobot` runs these."""

import re
import runpy

import pytest

pytest.importorskip("lerobot")

from tests.support.lerobot_runs import record, train
from tests.support.programs import ROOT

PAGE = (ROOT / "docs/policy.md").read_text()


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def as_imported(frame):
        return frame | {name: frame[name].astype("float32") for name in ("observation.state", "action")}

    record("warehouse/robots.db/arm", range(2), change=as_imported)


def test_the_commands_train_and_resume():
    script = runpy.run_path(str(ROOT / "scripts/policy.py"))
    installing, _, training, resuming = script["commands"]()
    assert f'"{installing[-1]}"' in (ROOT / "scripts/environment.sh").read_text()
    assert len(train(*training[1:], *script["SMALL"], *script["POLICIES"]["act"], "--steps=1").batches) == 1
    assert len(train(*resuming[1:], "--steps=3", learns=False).batches) == 2


def test_the_loop_trains(tmp_path):
    (program,) = re.findall(r"^```python\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)
    exec(program, names := {})
    assert names["loss"].isfinite()
    assert (tmp_path / "act/model.safetensors").exists()
