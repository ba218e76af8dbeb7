"""Faults of the storage, of the table and of this library are told apart, and each keeps its cause and its remedy."""

import copy
import errno
import inspect
import pickle
import traceback

import numpy as np
import pytest
from botocore.exceptions import EndpointConnectionError
from pypaimon.filesystem.local_file_io import LocalFileIO

import paimon_windows as pw
from paimon_windows import errors
from paimon_windows.table import tag_files, versions
from paimon_windows.table.paimon import descriptors, manifest_reading, planning, seals, small_splits, splits
from paimon_windows.table.storage import location as locations
from tests.support.tables import Table, frames

SECRET = "dummy-secret-key"
ERRORS = [kind for _, kind in inspect.getmembers(errors, inspect.isclass) if issubclass(kind, pw.PaimonWindowsError)]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return Table(tmp_path_factory.mktemp("faults"), blob=True).write(frames([3])).path


@pytest.fixture
def location(path, monkeypatch):
    monkeypatch.setattr(locations, "_RETRY_PAUSES", (0, 0))
    return pw.Source(path, storage_options={"s3.secret-key": SECRET}).location


def read_all(path):
    snapshot = pw.Source(path).open()
    (split,) = snapshot.plan(snapshot.column_names)
    return [list(snapshot.read(split, [column], 8)) for column in ("frame_index", "image")]


def plant(monkeypatch, module, name, fault):
    """Replaces a function of ours by one that calls `fault`. Gives the list of its calls."""
    calls = []
    source = "def planted(*given, **named):\n    calls.append(given)\n    return " + fault
    scope = {"__name__": getattr(module, "__module__", module.__name__), "calls": calls, "np": np}
    exec(source, scope)
    monkeypatch.setattr(module, name, scope["planted"])
    return calls


@pytest.mark.parametrize(
    ("module", "name", "fault", "kind"),
    [
        (versions, "newest", "given[0].snapshot_manger()", AttributeError),
        (planning, "_require_plannable", "{}['key']", KeyError),
        (planning, "_require_plannable", "given[0].snapshot_manager(1, 2)", TypeError),
        (splits, "holds", "np.concatenate([])", ValueError),
        (small_splits, "_parts", "[][0]", IndexError),
        (descriptors, "blob_ranges", "1 / 0", ZeroDivisionError),
        # pypaimon calls these two, and wraps what the first one raises.
        (seals, "is_whole", "None + 1", TypeError),
        (manifest_reading._BareEntries, "_entry", "missing", NameError),
    ],
)
def test_a_bug_of_ours_comes_out_as_itself_at_once(path, monkeypatch, module, name, fault, kind):
    calls = plant(monkeypatch, module, name, fault)
    with pytest.raises(kind) as caught:
        read_all(path)
    assert not isinstance(caught.value, pw.PaimonWindowsError)
    assert traceback.extract_tb(caught.tb)[-1].name in ("planted", "concatenate")
    assert len(calls) == 1


def test_a_bug_while_a_fault_of_the_storage_is_handled_is_still_a_bug(location):
    def mishandled():
        try:
            raise ConnectionResetError
        except OSError as error:
            return error.status

    with pytest.raises(AttributeError):
        location.attempt("read", mishandled)


def test_a_bug_does_not_show_a_secret(location):
    def buggy():
        try:
            raise OSError(f"{SECRET} was refused")
        except OSError:
            return {}[location.options["s3.secret-key"]]

    with pytest.raises(KeyError, match=r"\*\*\*") as caught:
        location.attempt("read", buggy)
    assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_a_bug_while_a_version_is_held_is_no_warning(path, monkeypatch):
    loader = pw.WindowLoader(pw.WindowDataset(path, columns=["state"]), 2, num_workers=0)
    plant(monkeypatch, tag_files, "overwrite", "None + 1")
    with pytest.raises(TypeError):
        loader.state_dict()


@pytest.mark.parametrize(
    ("fault", "kind", "tries"),
    [
        (ConnectionResetError(f"reset for {SECRET}"), errors.StorageError, 3),
        (EndpointConnectionError(endpoint_url=SECRET), errors.StorageError, 3),
        (PermissionError(errno.EACCES, "refused"), errors.StorageError, 1),
        (FileNotFoundError("gone"), errors.MissingFileError, 1),
        (KeyError(SECRET), errors.TableError, 1),
    ],
)
def test_what_fails_below_pypaimon_is_explained_and_only_the_storage_is_asked_again(
    location, monkeypatch, fault, kind, tries
):
    table, calls = location.open(), []

    def failing(*given):
        calls.append(given)
        raise fault

    def read():
        return table.file_io.read_file_utf8(f"{table.table_path}/snapshot/LATEST")

    monkeypatch.setattr(LocalFileIO, "new_input_stream", failing)
    with pytest.raises(kind) as reading:
        location.attempt("read the hint", read)
    assert len(calls) == tries
    with pytest.raises(kind) as writing, location.write_access("commit to"):
        read()
    for caught, action in ((reading, "read the hint of"), (writing, "commit to")):
        assert type(caught.value) is kind
        assert caught.value.cause.startswith(f"Could not {action} {location}: {type(fault).__name__}")
        assert caught.value.remedy
        assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_a_manifest_that_pypaimon_cannot_parse_is_a_fault_of_the_table(tmp_path):
    table = Table(tmp_path, blob=True).write(frames([3]))
    (manifest,) = (tmp_path / table.path / "manifest").glob("manifest-????????-*")
    manifest.write_bytes(manifest.read_bytes().replace(b"_ROW_COUNT", b"_ROW_MOUNT"))
    with pytest.raises(pw.TableError, match="Could not plan snapshot 1 .*KeyError: '_ROW_COUNT'.*damaged"):
        read_all(table.path)


@pytest.mark.parametrize("kind", [*ERRORS, versions.Expired])
def test_an_error_keeps_its_fields_through_a_pickle_a_copy_and_a_rewording(kind):
    error = kind("It broke.", remedy="Mend it.")
    if kind is errors.DataError:
        error = kind("It broke.", "state", 3, 7, remedy="Mend it.")
    fields = vars(error)
    assert (fields["cause"], fields["remedy"]) == ("It broke.", "Mend it.")
    for changes in ({}, {"cause": "It bent."}, {"remedy": "Buy one."}, {"remedy": ""}):
        reworded = error.reworded(**changes)
        expected = fields | changes
        for twin in (reworded, pickle.loads(pickle.dumps(reworded)), copy.deepcopy(reworded)):
            assert type(twin) is kind
            assert vars(twin) == expected
            assert str(twin) == f"{expected['cause']} {expected['remedy']}".strip()
    assert str(error) == "It broke. Mend it."
