"""Beside other writers, upkeep, other ranks and kills, nothing is lost and nothing is computed twice."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import paimon_windows as pw
from paimon_windows.deriving import derived_values, inputs, readers
from paimon_windows.table.paimon import exclusive
from tests.support.computing import Model, data_files, derived_frames, frames_of, stored
from tests.support.episodes import assert_whole, record
from tests.support.manual import example
from tests.support.programs import code, finish, torchrun
from tests.support.second_reader import assert_rust_reads_the_same


@pytest.mark.slow
def test_it_lands_beside_appends_labels_deletions_and_compaction(arm):
    model = Model(
        {
            (1, 0): lambda: record(arm, [4], length=5),
            (2, 0): lambda: pw.set_labels(arm, [{"episode_index": 0, "success": True}]),
            (2, 4): lambda: pw.delete_episodes(arm, [1]),
            (3, 2): lambda: pw.compact(arm),
        }
    )
    assert model.derive(arm, batch_size=2) == pw.Derived([0, 2, 3], 15)
    assert model.frames == frames_of(range(4), 5)
    assert derived_frames(arm) == frames_of([0, 2, 3], 5)
    assert pw.WindowDataset(pw.Source(arm, where="success IS TRUE")).episodes == [0]
    assert_whole(arm, {0: 0, 2: 2, 3: 3, 4: 4})
    assert_rust_reads_the_same(arm)


@pytest.mark.parametrize("deleted", [[2], pytest.param([1, 2, 3], marks=pytest.mark.slow)])
def test_it_goes_on_in_the_latest_version_if_its_own_expires(arm, deleted, monkeypatch):
    def expire():
        pw.delete_episodes(arm, deleted)
        pw.compact(arm)
        pw.expire(arm, older_than="0s")

    monkeypatch.setattr(derived_values, "_LEAST_PORTION_FRAMES", 1)
    monkeypatch.setattr(readers, "AHEAD_BYTES", 1)
    reopened, latest_from = [], inputs.Inputs.latest_from
    monkeypatch.setattr(inputs.Inputs, "latest_from", lambda *given: reopened.append(0) or latest_from(*given))
    model = Model({(1, 2): expire})
    kept = [episode for episode in range(4) if episode not in deleted]
    assert model.derive(arm, columns=["state", "top"], batch_size=2).episodes == kept
    assert reopened
    assert [key for key in model.frames if key[0] in kept] == derived_frames(arm) == frames_of(kept, 5)
    assert sum("full" in name for name in data_files(arm)) == len(kept)


@pytest.mark.parametrize("missing", [0, 2])
def test_an_episode_that_has_lost_some_rows_meanwhile_gets_no_values(arm, missing, monkeypatch):
    """As in the version that is read on after another program has deleted those, and `expire` has run."""
    windows_of = inputs.Inputs.windows_of

    def without_some(self, episode, frames):
        return None if (episode, frames.start) == (1, missing) else windows_of(self, episode, frames)

    monkeypatch.setattr(derived_values, "_LEAST_PORTION_FRAMES", 1)
    monkeypatch.setattr(inputs.Inputs, "windows_of", without_some)
    assert Model().derive(arm, batch_size=2).episodes == [0, 2, 3]
    assert derived_frames(arm) == frames_of([0, 2, 3], 5)


@pytest.mark.slow
def test_it_does_not_go_on_with_another_model_of_a_derived_input(arm, monkeypatch):
    def replace_input():
        Model().derive(arm, version="2", overwrite=True)
        pw.expire(arm, older_than="0s")

    Model().derive(arm)
    monkeypatch.setattr(readers, "AHEAD_BYTES", 1)
    model = Model({(1, 0): replace_input})
    with pytest.raises(pw.TableError, match="'latent' .* was replaced"):
        pw.derive(arm, "x", lambda batch: model(batch)["score"], columns=["state", "latent"])
    assert {episode for (episode, _), (value,) in stored(arm, "x").items() if value is not None} == {0, 1}


def test_a_file_that_is_gone_from_the_latest_version_is_an_error(arm):
    max(arm.glob("bucket-0/*.video"), key=lambda path: path.stat().st_mtime).unlink()
    with pytest.raises(pw.StorageError, match=r"\.video"):
        Model().derive(arm, columns=["state", "top"])


@pytest.mark.slow
def test_the_same_call_goes_on_after_a_kill(arm):
    program = """
        import os, signal, sys, time
        import paimon_windows as pw
        from paimon_windows.deriving import committer
        from tests.support.computing import Model

        def die_once_two_have_landed():
            while True:
                time.sleep(0.3)
                source = pw.Source(sys.argv[1], where="score IS NOT NULL")
                if "score" in source.open().fields:
                    if pw.WindowDataset(source, columns="take", allow_empty=True).episodes == [0, 1]:
                        os.kill(os.getpid(), signal.SIGKILL)

        committer.COMMIT_SECONDS = 0.2
        Model({(2, 2): die_once_two_have_landed}).derive(sys.argv[1], batch_size=2)
    """
    process = code(program, arm)
    finish(process, succeeds=False)
    assert process.returncode == -9
    model = Model()
    assert model.derive(arm) == pw.Derived([2, 3], 10)
    assert model.frames == frames_of([2, 3], 5)
    assert derived_frames(arm) == frames_of(range(4), 5)


@pytest.mark.slow
def test_two_ranks_land_beside_each_other_on_s3(arm, bucket):
    uri = bucket.upload(SimpleNamespace(path=str(arm.parent)), "ranks/robots.db") + "/arm"
    both_have_begun = threading.Barrier(2, timeout=100)

    def work(rank):
        model = Model({(rank, 0): both_have_begun.wait})
        return model.derive(uri, rank=rank, world_size=2, storage_options=bucket.options).episodes, model.frames

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(work, range(2))) == [(share, frames_of(share, 5)) for share in ([0, 2], [1, 3])]
    assert derived_frames(uri, bucket.options) == frames_of(range(4), 5)


@pytest.mark.slow
def test_the_manuals_recipe_runs_under_torchrun(arm, tmp_path):
    recipe = example("# features.py", "deriving.md").replace("warehouse/robots.db/pick", str(arm))
    (tmp_path / "features.py").write_text(recipe.replace('"action"', '"state"'))
    before = pw.Source(arm).snapshot_id
    assert finish(torchrun(2, tmp_path / "features.py")).count("20 frames have features") == 2
    assert pw.Source(arm).snapshot_id == before + 2
    assert len(list(arm.glob("bucket-0/*.blob"))) == 4


@pytest.mark.slow
def test_storage_without_exclusive_commits_is_refused_before_any_computing(arm, bucket, monkeypatch):
    monkeypatch.setattr(exclusive, "_ways", {})
    uri = bucket.upload(SimpleNamespace(path=str(arm.parent)), "careless/robots.db") + "/arm"
    bucket.control(ignores_conditions=True)
    with pytest.raises(pw.PaimonWindowsError, match="single-writer"):
        pw.derive(uri, "x", pytest.fail, columns="state", storage_options=bucket.options)
