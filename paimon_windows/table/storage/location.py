"""Where a table is and how to reach it, in a form that any process can open for itself."""

from __future__ import annotations

import errno
import os
import re
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from multiprocessing.reduction import ForkingPickler
from typing import Any, TypeVar
from urllib.parse import unquote, urlparse

from ... import arguments, runtime
from ...errors import ArgumentError, DamagedFileError, MissingFileError, PaimonWindowsError, StorageError, TableError
from ..paimon import reading
from . import secrets

T = TypeVar("T")

_RETRY_PAUSES = (0.05, 0.1, 0.3, 1.0)
_RETRY_SECONDS = 20  # a slower failure has had the client's own retries
_DOUBLED_SLASHES = re.compile(r"(?<![:/])//+")  # which pypaimon takes for one

# The locations with secrets that this process has pickled, by the random ticket that their pickles have instead.
_pickled: dict[str, Location] = {}


def local_path(uri: str) -> str | None:
    """The path that `uri` stands for on this machine, or None if it is remote."""
    if uri.startswith("/"):
        return uri
    parsed = urlparse(uri)
    return {"": uri, "file": unquote(parsed.path)}.get(parsed.scheme)


@dataclass(frozen=True)
class Location:
    """A directory with storage options or, if `in_catalog`, a table name with catalog options.

    Its secrets go along into copies and worker processes, but never into a plain pickle, which may end up in a file.
    """

    name: str
    options: Mapping[str, Any] = field(repr=False)
    in_catalog: bool
    branch: str | None
    timeout: float
    withheld: tuple[str, ...] = ()  # the secrets that a pickle has left behind

    def __str__(self) -> str:
        return self.redact(self.name) + (f" (branch {self.branch})" if self.branch else "")

    __repr__ = __str__

    def redact(self, text: str) -> str:
        return secrets.redact(text, self.options)

    @property
    def shown_options(self) -> dict[str, str]:
        """The options with `***` for their secrets, to print."""
        return secrets.redacted_options(self.options)

    def __copy__(self) -> Location:
        return self

    def __deepcopy__(self, memo: Any) -> Location:
        return self

    def reduce_with_secrets(self) -> tuple[Any, ...]:
        """For the picklers whose bytes go straight to a process of this program."""
        return Location, (self.name, self.options, self.in_catalog, self.branch, self.timeout, self.withheld)

    def __reduce__(self) -> tuple[Any, ...]:
        name, options = self.redact(self.name), self.shown_options
        withheld = [key for key, value in self.options.items() if options[key] != value]
        if name != self.name:
            withheld.append("the table's address")
        if not withheld:
            return self.reduce_with_secrets()
        ticket = next((ticket for ticket, each in list(_pickled.items()) if each == self), uuid.uuid4().hex)
        _pickled[ticket] = self
        return _unpickled, (ticket, replace(self, name=name, options=options, withheld=tuple(withheld)))

    def require_secrets(self) -> None:
        """Without them, a client would go on under whichever other credentials it finds."""
        if self.withheld:
            raise ArgumentError(
                f"The Source of {self} comes from a pickle, which never has secrets, so it lacks those in "
                f"{', '.join(self.withheld)}.",
                remedy=(
                    "Make the Source and its dataset anew in this process, and pass that dataset to "
                    "load_from_checkpoint if you use Lightning. Or give the credentials through the environment, such "
                    "as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and not as options."
                ),
            )

    @contextmanager
    def access(self, action: str) -> Iterator[None]:
        """Surrounds every call into pypaimon: turns its failures into ours, and keeps secrets out of them."""
        self.require_secrets()
        try:
            with runtime.no_fork(), reading.own_access():
                yield
        except (PaimonWindowsError, MemoryError):
            raise
        except Exception as error:
            raise_damage_in(error)
            causes = causes_of(error)
            texts = [f"{type(cause).__name__}: {cause}".rstrip(".") for cause in causes]
            text = self.redact(f"Could not {action} of {self}: {'; '.join(dict.fromkeys([texts[0], texts[-1]]))}.")
            origin = error if all(self.redact(each) == each for each in texts) else None
            if any(isinstance(cause, FileNotFoundError) for cause in causes):
                raise MissingFileError(
                    f"{text} If the snapshot has expired or was rolled back, its files are gone. "
                    'Source(..., pin="name") protects a run from expiry.'
                ) from origin
            if "checksum verification failed" in text:
                raise DamagedFileError(f"{text} The file is damaged.", remedy="Restore it from a copy.") from origin
            if any(isinstance(cause, OSError) or "rest_exception" in type(cause).__module__ for cause in causes):
                raise StorageError(
                    f"{text} Check the storage, its options and your access, then resume from the last saved state."
                ) from origin
            raise TableError(f"{text} The table is damaged, not allowed to you, or beyond pypaimon.") from origin

    def attempt(self, action: str, call: Callable[[], T]) -> T:
        """`call` under `access`, in a thread that is left behind if it stalls, and repeated after a passing failure.

        The S3 client has retries of its own, but gives up at once on a 503 whose body is longer than the wanted range.
        """

        def accessing() -> T:
            with self.access(action):
                return call()

        stalled = self.redact(
            f"Could not {action} of {self}: the storage gave no answer for {self.timeout:g} s. Check it, then resume "
            "from the last saved state. If it is only slow, raise Source(timeout=...)."
        )
        deadline = time.monotonic() + min(_RETRY_SECONDS, self.timeout)
        for pause in _RETRY_PAUSES:
            try:
                return runtime.guarded(accessing, self.timeout, stalled)
            except StorageError as error:
                if _is_lasting(error) or time.monotonic() > deadline:
                    raise
            for _ in range(round(pause / 0.05)):
                runtime.check()
                time.sleep(0.05)
        return runtime.guarded(accessing, self.timeout, stalled)

    def open(self) -> Any:
        """A new pypaimon table, with connections of its own and the latest schema of the branch."""
        table = self.attempt("read the schema", self._from_catalog if self.in_catalog else self._from_directory)
        return table if self.branch is None else self.attempt("read the schema", lambda: self._on_branch(table))

    def _from_catalog(self) -> Any:
        from pypaimon import CatalogFactory
        from pypaimon.catalog.catalog_exception import TableNotExistException
        from pypaimon.table.file_store_table import FileStoreTable

        catalog = CatalogFactory.create(dict(self.options))
        try:
            table = catalog.get_table(self.name)
        except TableNotExistException:
            names = [f"{db}.{name}" for db in catalog.list_databases() for name in catalog.list_tables(db)]
            raise TableError(
                f"The catalog has no table {self.name!r}. Its tables: {arguments.listing(names)}."
                f"{arguments.suggestion(self.name, names)}"
            ) from None
        if not isinstance(table, FileStoreTable):
            raise TableError(
                f"{self} is a {type(table).__name__}, which has no snapshots.", remedy="Name a Paimon data table."
            )
        return table

    def _from_directory(self) -> Any:
        from pypaimon.common.file_io import FileIO
        from pypaimon.common.options import Options
        from pypaimon.table.file_store_table import FileStoreTable

        try:
            return FileStoreTable.from_path(self.name, dict(self.options))
        except ValueError as error:
            if "No schema found" not in str(error):
                raise
        files = FileIO.get(self.name, Options(dict(self.options)))
        if not files.exists(self.name):
            parent, _, name = self.name.rpartition("/")
            raise TableError(
                f"There is no table at {self}: the path does not exist."
                f"{arguments.suggestion(name, _folders(files, parent))} "
                'Give the directory that holds schema/ and snapshot/, or "db.table" with catalog={...}.'
            )
        inside = _folders(files, self.name)
        nested = [
            f"{db}/{name}" for db in inside if db.endswith(".db") for name in _folders(files, f"{self.name}/{db}")
        ]
        tables = [name for name in (nested or inside)[:200] if files.exists(f"{self.name}/{name}/schema")]
        if tables:
            raise TableError(
                f"{self} is a warehouse or a database, not a table.",
                remedy=(
                    "Give one of its tables: "
                    f"{arguments.listing(self.redact(f'{self.name}/{name}') for name in tables)}."
                ),
            )
        raise TableError(
            f"{self} is not a Paimon table.", remedy="Give the directory that holds schema/ and snapshot/."
        )

    def _on_branch(self, table: Any) -> Any:
        schema = table.schema_manager.copy_with_branch(self.branch).latest()
        if schema is None:
            folders = _folders(table.file_io, f"{table.table_path}/branch")
            names = ["main", *(name.removeprefix("branch-") for name in folders)]
            raise TableError(
                f"{self.redact(self.name)} has no branch {self.branch!r}. Its branches: {arguments.listing(names)}."
            )
        branch = table.copy_without_time_travel({"branch": self.branch})
        # Authorisation is the catalog's to switch on, whatever the branch's own schema file says.
        authorised = {"query-auth.enabled": "true"} if table.options.query_auth_enabled else {}
        schema = schema.copy({**schema.options, **authorised})
        return type(table)(table.file_io, branch.identifier, table.table_path, schema, branch.catalog_environment)


def _unpickled(ticket: str, without_secrets: Location) -> Location:
    """In the process that made the pickle, or a fork of it, this is a copy in memory."""
    return _pickled.get(ticket, without_secrets)


# The pickler by which multiprocessing starts a process and talks to it, as for a DataLoader's workers or ddp_spawn.
ForkingPickler.register(Location, Location.reduce_with_secrets)


def _is_lasting(error: StorageError) -> bool:
    is_forbidden = getattr(error.__cause__, "errno", None) in (errno.EACCES, errno.EROFS)
    return is_forbidden or isinstance(error, MissingFileError | DamagedFileError)


def causes_of(error: BaseException) -> list[BaseException]:
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) is not None and cause not in chain:
        chain.append(cause)
    return chain


def raise_damage_in(error: BaseException) -> None:
    """pypaimon wraps what our checks raise in errors of its own."""
    for cause in causes_of(error):
        if isinstance(cause, DamagedFileError):
            raise DamagedFileError(*cause.args) from None


def _folders(files: Any, path: str) -> list[str]:
    from pyarrow.fs import FileType

    entries = files.list_status(path) if path and files.exists(path) else []
    return sorted(entry.base_name for entry in entries if entry.type == FileType.Directory)


def plain_name(argument: str, name: Any) -> str:
    """A tag or branch name, which becomes part of a path."""
    if not isinstance(name, str) or not name.strip() or len(name) > 200 or re.search(r"[/\\$?#%\x00-\x1f]", name):
        raise ArgumentError(f"{argument} must be a name of up to 200 characters without / \\ $ ? # %, not {name!r}.")
    return name


def locate(table: Any, catalog: Any, storage_options: Any, branch: Any, timeout: float) -> Location:
    """The location that `Source`'s arguments describe."""
    options: dict[str, Any] = {}
    for argument, given in (("catalog", catalog), ("storage_options", storage_options)):
        if given is not None and not isinstance(given, Mapping):
            raise ArgumentError(f"{argument} must be a dict of pypaimon options, not a {type(given).__name__}.")
        options |= {key: str(v).lower() if isinstance(v, bool) else str(v) for key, v in (given or {}).items()}
    own_branch = None
    if isinstance(table, str | os.PathLike):
        name, in_catalog = os.fsdecode(table), catalog is not None
        if in_catalog:
            name, _, own_branch = name.partition("$branch_")
    elif catalog is None and hasattr(table, "table_schema"):
        own_branch, context = table.current_branch(), table.catalog_environment.catalog_context()
        in_catalog = context is not None
        if in_catalog:
            name = f"`{table.identifier.get_database_name()}`.`{table.identifier.get_table_name()}`"
            name = name.replace("`", "") if name.count(".") == 1 else name
        else:
            name = str(table.table_path)
        inherited = context.options if in_catalog else getattr(table.file_io, "properties", None)
        options = {**(inherited.to_map() if inherited else {}), **options}
    else:
        raise ArgumentError(
            'table must be a directory, a URI, a pypaimon table, or "db.table" with catalog={...}, '
            f"not a {type(table).__name__}."
        )
    if not in_catalog:
        name = _absolute(name)
    elif options.get("metastore", "filesystem") == "filesystem" and "warehouse" in options:
        options["warehouse"] = _absolute(options["warehouse"])
    branch = (own_branch or "main") if branch is None else branch
    return Location(name, options, in_catalog, None if plain_name("branch", branch) == "main" else branch, timeout)


def _absolute(uri: str) -> str:
    """One spelling for each place, which a later change of directory does not lose."""
    if (path := local_path(uri)) is not None:
        return os.path.abspath(os.path.expanduser(path))
    return _DOUBLED_SLASHES.sub("/", uri).rstrip("/")


def parts_of(identifier: str) -> tuple[str, str] | None:
    """The database and the table in a catalog's `"db.table"`. None if it is no such name."""
    found = re.fullmatch(r"(?:`([^`/]+)`|([^`./]+))\.(?:`([^`$/]+)`|([^`$/]+))", identifier)
    return (found[1] or found[2], found[3] or found[4]) if found else None


def identifier_of(database: str, table: str) -> str:
    return ".".join(f"`{part}`" if "." in part else part for part in (database, table))
