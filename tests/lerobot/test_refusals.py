"""What the plug-in for `lerobot-train` cannot do, it says. `scripts/test-lerobot` runs these."""

import importlib
import re
import sys
import types

import pytest

lerobot = pytest.importorskip("lerobot")

from lerobot.scripts import lerobot_train  # noqa: E402

import paimon_windows as pw  # noqa: E402
from paimon_windows.lerobot import compatibility, hooks  # noqa: E402
from tests.support.lerobot_runs import entries, new, record, train  # noqa: E402

SECRET = "hunter2-hunter2"


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return record(tmp_path_factory.mktemp("refusals") / "robots.db/arm", [0])


@pytest.mark.parametrize(
    "flag",
    [
        "--dataset.streaming=true",
        "--dataset.streaming_byte_budget_gb=2",
        "--dataset.subfolder=arm",
        "--dataset.repo_type=bucket",
        "--dataset.video_backend=torchcodec",
        "--dataset.video_decoder_cache_size=9",
        '--dataset.storage_options={"were": "success"}',
        '--dataset.storage_options={"cache.size": "5"}',
        "--prefetch_factor=2",
        "--dataloader_multiprocessing_context=fork",
        "--tolerance_s=1e-6",
        "--sample_weighting.type=rabc",
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused_by_name(table, tmp_path, flag):
    with pytest.raises(pw.ArgumentError, match=re.escape(flag.partition("=")[0].removesuffix(".type"))):
        train(*new(table, tmp_path / "out"), "--steps=1", flag, learns=False)


def test_a_mistyped_entry_gets_the_nearest_name(table):
    dataset = lerobot.configs.DatasetConfig("local/test", root=str(table), storage_options={"qualty": "95"})
    with pytest.raises(pw.ArgumentError, match="Did you mean 'quality'"):
        hooks.refuse_unsupported(lerobot_train.TrainPipelineConfig(dataset))


def test_a_remote_job_is_refused_before_it_is_submitted(table):
    submitted = []
    cfg = lerobot_train.TrainPipelineConfig(lerobot.configs.DatasetConfig("local/test", root=str(table)))
    cfg.job.target = "a10g-small"
    with pytest.raises(pw.ArgumentError, match="--job.target"):
        hooks.Hooks().submit_to_hf(submitted.append, cfg)
    assert not submitted


def test_a_policy_that_measures_one_table_on_its_own_is_refused_a_mixture(table):
    dataset = lerobot.configs.DatasetConfig("local/test", root=str(table), storage_options={"more_tables": "other"})
    policy = lerobot.policies.make_policy_config("groot", device="cpu", use_relative_actions=True)
    with pytest.raises(pw.ArgumentError, match="use_relative_actions with more_tables"):
        hooks.refuse_unsupported(lerobot_train.TrainPipelineConfig(dataset, policy=policy))


def test_options_that_ask_for_what_a_table_does_anyway_are_taken(table, tmp_path):
    flags = ["--dataset.video_backend=pyav", "--tolerance_s=0.01", "--sample_weighting.type=uniform"]
    flags.append(entries(**{"single-writer": "true"}))
    assert train(*new(table, tmp_path / "out"), *flags, "--steps=1", learns=False).batches


@pytest.mark.parametrize(
    "flag",
    [
        f"--dataset.root=file://user:{SECRET}@localhost/robots.db/arm",
        f"--dataset.root=file://user:{SECRET}/more@localhost/robots.db/arm",
        f'--dataset.storage_options={{"s3.secret-key": "{SECRET}"}}',
        f'--dataset.storage_options={{"fs.password": "{SECRET}"}}',
        f'--dataset.storage_options={{"s3.endpoint": "http://user:{SECRET}@127.0.0.1:1"}}',
    ],
)
def test_a_secret_is_refused_before_the_options_are_logged(table, tmp_path, monkeypatch, flag):
    monkeypatch.setattr(lerobot_train, "pformat", lambda options: pytest.fail("they were logged"))
    with pytest.raises(pw.ArgumentError, match="AWS_SECRET_ACCESS_KEY") as refusal:
        train(*new(table, tmp_path / "out"), flag)
    assert SECRET not in str(refusal.value)


def test_a_mistyped_path_is_no_place_to_download_to(table, tmp_path):
    with pytest.raises(pw.TableError, match="no table at .*arn.*arm"):
        train(*new(table.with_name("arn"), tmp_path / "out"))
    assert not table.with_name("arn").exists()


@pytest.mark.parametrize(
    ("version", "message"),
    [("0.4.4", "lerobot 0.4.4"), ("0.8.0", "0.8.0"), ("0.7.1", "an import fails"), (None, "not installed")],
)
def test_another_version_gets_a_message_before_any_of_it_is_imported(monkeypatch, version, message):
    for name in [name for name in sys.modules if name.startswith(("lerobot.", "paimon_windows.lerobot"))]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "lerobot", version and types.SimpleNamespace(__version__=version))
    with pytest.raises(ImportError, match=f"{message}.*Install lerobot.training.==0.7"):
        importlib.import_module("paimon_windows.lerobot")


def test_an_untested_release_of_the_series_is_named(monkeypatch):
    monkeypatch.setattr(lerobot, "__version__", "0.7.9")
    with pytest.warns(pw.PaimonWindowsWarning, match="not with 0.7.9"):
        compatibility.require_known_version()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"make_dataloaders": lambda cfg, dataset: None}, r"make_dataloaders takes \(cfg, dataset\)"),
        ({"train": lambda cfg: None}, "no longer calls submit_to_hf"),
    ],
)
def test_a_script_whose_private_parts_have_changed_is_refused(monkeypatch, change, message):
    monkeypatch.setitem(sys.modules, "__main__", types.SimpleNamespace(**vars(lerobot_train) | change))
    monkeypatch.setattr(hooks, "lerobot_train", types.SimpleNamespace(**vars(lerobot_train)))
    with pytest.raises(ImportError, match=message):
        hooks.install()
