"""Opens pypaimon's tables, binds them to a branch or a snapshot, and asks a user's table where it came from."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import BinaryIO

from ... import arguments
from ...errors import TableError
from .types import FileIO, PaimonSchema, PaimonSnapshot, PaimonTable, internals

_AUTHORISATION = "query-auth.enabled"
_READ_OPTIONS = {
    "source.split.target-size": "1 b",  # the smallest splits, whose content no append changes
    "blob-as-descriptor": "true",
    "read.native.enabled": "false",  # pypaimon-rust plans differently
    "scan.native-plan.enabled": "false",
    "read.parallelism": "1",
}


def from_catalog(identifier: str, options: Mapping[str, str], shown_name: str) -> PaimonTable:
    from pypaimon import CatalogFactory
    from pypaimon.catalog.catalog_exception import TableNotExistException
    from pypaimon.table.file_store_table import FileStoreTable

    catalog = CatalogFactory.create(dict(options))
    try:
        table: PaimonTable = catalog.get_table(identifier)
    except TableNotExistException:
        known: list[str] = []
        for database in catalog.list_databases():
            known += [f"{database}.{name}" for name in catalog.list_tables(database)]
        raise TableError(
            f"The catalog has no table {identifier!r}. Its tables: {arguments.listing(known)}.",
            remedy=arguments.nearest_or(identifier, known, "Name one of them, or another catalog."),
        ) from None
    if not isinstance(table, FileStoreTable):
        raise TableError(
            f"{shown_name} is a {type(table).__name__}, which has no snapshots.", remedy="Name a Paimon data table."
        )
    return table


def from_directory(path: str, options: Mapping[str, str]) -> PaimonTable | None:
    """None if there is no schema."""
    from pypaimon.table.file_store_table import FileStoreTable

    try:
        table: PaimonTable = FileStoreTable.from_path(path, dict(options))
    except ValueError as error:
        if "No schema found" in str(error):
            return None
        raise
    return table


def files_at(path: str, options: Mapping[str, str]) -> FileIO:
    """The storage that a path lies on."""
    from pypaimon.common import file_io
    from pypaimon.common.options import Options

    files: FileIO = file_io.FileIO.get(path, Options(dict(options)))
    return files


def options_of(files: FileIO) -> dict[str, str]:
    """Those that a storage was opened with, secrets included."""
    return dict(internals(files).properties.to_map())


def on_branch(table: PaimonTable, branch: str) -> PaimonTable | None:
    """With the latest schema of that branch. None if there is no such branch."""
    schema = table.schema_manager.copy_with_branch(branch).latest()
    if schema is None:
        return None
    options = dict(schema.options)
    # Authorisation is the catalog's to switch on, whatever the branch's own schema file says.
    if table.options.query_auth_enabled:
        options[_AUTHORISATION] = "true"
    return _with_schema(table.copy_without_time_travel({"branch": branch}), schema.copy(options))


def at_snapshot(table: PaimonTable, snapshot: PaimonSnapshot | None, schema_id: int) -> PaimonTable:
    """`table` bound to the snapshot object itself. A pinned id would be looked up again at every plan."""
    schema = table.table_schema
    if schema_id != schema.id:
        schema = table.schema_manager.get_schema(schema_id)
    if schema is None:
        raise TableError(
            f"The table has no schema {schema_id}.",
            remedy="Name the table that this version is of, or restore its folder schema/ from a copy.",
        )
    options = {key: value for key, value in schema.options.items() if not key.startswith(("scan.", "incremental-"))}
    if table.options.query_auth_enabled:
        options[_AUTHORISATION] = "true"
    unbound = _with_schema(table, schema.copy(options | _READ_OPTIONS))
    bound: PaimonTable = internals(unbound)._copy_with_snapshot(snapshot)
    return bound


def _with_schema(table: PaimonTable, schema: PaimonSchema) -> PaimonTable:
    old = internals(table)
    new: PaimonTable = type(old)(old.file_io, old.identifier, old.table_path, schema, old.catalog_environment)
    return new


def storage_files(table: PaimonTable) -> FileIO:
    """The `FileIO` whose options reach the storage. That of a REST catalog's table lacks the token which it is lent."""
    from pypaimon.catalog.rest.rest_token_file_io import RESTTokenFileIO

    files = table.file_io
    if isinstance(files, RESTTokenFileIO):
        files = internals(files).file_io()
    return files


def open_elsewhere(table: PaimonTable, uri: str) -> BinaryIO:
    """A file on another storage than the table's."""
    stream: BinaryIO = internals(table.file_io).uri_reader_factory.create(uri).new_input_stream(uri)
    return stream


@dataclass(frozen=True)
class TableAddress:
    """How to open a user's table again."""

    path: str
    catalog_name: tuple[str, str] | None  # the database and the table, if it came from a catalog
    branch: str
    options: dict[str, str]  # of the catalog, or else of the storage


def unwrapped(given: object) -> object:
    """The plain table inside one of pypaimon's `MultimodalTable`s. Anything else stays as it is."""
    return getattr(given, "raw_table", given)


def address_of(given: object) -> TableAddress | None:
    """None if `given` is no table of pypaimon's."""
    if not hasattr(given, "table_schema"):
        return None
    table = internals(given)
    context = table.catalog_environment.catalog_context()
    if context is None:
        catalog_name = None
        options = getattr(table.file_io, "properties", None)
    else:
        catalog_name = (table.identifier.get_database_name(), table.identifier.get_table_name())
        options = context.options
    return TableAddress(
        str(table.table_path), catalog_name, table.current_branch(), options.to_map() if options else {}
    )


def applied_options(given: object) -> dict[str, object]:
    """Those that a user's table was copied with. None stands for one that was taken away."""
    return dict(getattr(given, "_applied_dynamic_options", {}))


def travelled_snapshot(given: object) -> PaimonSnapshot | None:
    """The snapshot that a user's `table.copy({"scan...": ...})` chose, if any. Stored options do not count."""
    from pypaimon.snapshot.time_travel_util import SCAN_KEYS, TimeTravelUtil

    applied = applied_options(given)
    if all(applied.get(key) is None for key in SCAN_KEYS):
        return None
    snapshot: PaimonSnapshot | None = TimeTravelUtil.resolve_snapshot(given)
    return snapshot
