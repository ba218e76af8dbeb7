"""Where a table is and how to reach it, in a form that any process can open for itself."""

from __future__ import annotations

import errno
import os
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from multiprocessing.reduction import ForkingPickler
from typing import TypeVar

from ... import runtime
from ...errors import ArgumentError, DamagedFileError, MissingFileError, StorageError
from ..paimon import tables
from ..paimon.access import own_access
from ..paimon.types import PaimonTable
from . import faults, missing, secrets
from .names import absolute, plain_name

T = TypeVar("T")
Reduced = tuple[Callable[..., "Location"], tuple[object, ...]]  # as `__reduce__` gives it

_RETRY_PAUSES = (0.05, 0.1, 0.3, 1.0)
_RETRY_SECONDS = 20  # a slower failure has had the client's own retries
_POLL_SECONDS = 0.05
_CHECK_STORAGE = "Check the storage, its options and your access, then resume from the last saved state."
_CHECK_STORAGE_AND_ROOM = "Check the storage, its room, its options and your access, then try again."
_WAIT_LONGER = "Check it, then resume from the last saved state. If it is only slow, raise Source(timeout=...)."
_PIN_THE_RUN = (
    "If the snapshot has expired or was rolled back, its files are gone. "
    'Source(..., pin="name") protects a run from expiry.'
)

# The locations with secrets that this process has pickled, by the random ticket that their pickles have instead.
_pickled: dict[str, Location] = {}


@dataclass(frozen=True)
class Location:
    """A directory with storage options or, if `in_catalog`, a table name with catalog options.

    Its secrets go along into copies and worker processes, but never into a plain pickle, which may end up in a file.
    """

    name: str
    options: Mapping[str, str] = field(repr=False)
    in_catalog: bool
    branch: str | None
    timeout: float
    withheld: tuple[str, ...] = ()  # the secrets that a pickle has left behind

    def __str__(self) -> str:
        if self.branch:
            return f"{self.redact(self.name)} (branch {self.branch})"
        return self.redact(self.name)

    __repr__ = __str__

    def redact(self, text: str) -> str:
        return secrets.redact(text, self.options)

    @property
    def shown_options(self) -> dict[str, str]:
        """The options with `***` for their secrets, to print."""
        return secrets.redacted_options(self.options)

    def __copy__(self) -> Location:
        return self

    def __deepcopy__(self, memo: object) -> Location:
        return self

    def reduce_with_secrets(self) -> Reduced:
        """For the picklers whose bytes go straight to a process of this program."""
        return Location, (self.name, self.options, self.in_catalog, self.branch, self.timeout, self.withheld)

    def __reduce__(self) -> Reduced:
        name = self.redact(self.name)
        options = self.shown_options
        withheld = [key for key, value in self.options.items() if options[key] != value]
        if name != self.name:
            withheld.append("the table's address")
        if not withheld:
            return self.reduce_with_secrets()
        without_secrets = replace(self, name=name, options=options, withheld=tuple(withheld))
        return _unpickled, (_ticket_of(self), without_secrets)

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
        """Surrounds every call that reads. `faults.py` says what becomes of an exception. No secret gets out."""
        self.require_secrets()
        explained = faults.explained(lambda: f"Could not {action} of {self}", self.redact, _CHECK_STORAGE, _PIN_THE_RUN)
        with explained, runtime.no_fork(), own_access():
            yield

    @contextmanager
    def write_access(self, action: str) -> Iterator[None]:
        """The same around every call that writes. `action` ends before the table's name, as "commit to" does."""
        self.require_secrets()
        remedy = _CHECK_STORAGE_AND_ROOM
        explained = faults.explained(lambda: f"Could not {action} {self}", self.redact, remedy, remedy)
        with explained, runtime.no_fork(), own_access():
            yield

    def attempt(self, action: str, call: Callable[[], T]) -> T:
        """`call` under `access`, in a thread that is left behind if it stalls, and repeated after a passing failure.

        The S3 client has retries of its own, but gives up at once on a 503 whose body is longer than the wanted range.
        """

        def accessing() -> T:
            with self.access(action):
                return call()

        stalled = self.redact(f"Could not {action} of {self}: the storage gave no answer for {self.timeout:g} s.")
        guarded = partial(runtime.guarded, accessing, self.timeout, stalled, remedy=_WAIT_LONGER)
        deadline = time.monotonic() + min(_RETRY_SECONDS, self.timeout)
        for pause in _RETRY_PAUSES:
            try:
                return guarded()
            except StorageError as error:
                if _is_lasting(error) or time.monotonic() > deadline:
                    raise
            _sleep(pause)
        return guarded()

    def open(self) -> PaimonTable:
        """A new pypaimon table, with connections of its own and the latest schema of the branch."""
        table = self.attempt("read the schema", self._on_main)
        if self.branch is None:
            return table
        return self.attempt("read the schema", partial(self._on_branch, table, self.branch))

    def _on_main(self) -> PaimonTable:
        if self.in_catalog:
            return tables.from_catalog(self.name, self.options, str(self))
        table = tables.from_directory(self.name, self.options)
        if table is None:
            raise missing.no_table_at(self.name, tables.files_at(self.name, self.options), str(self), self.redact)
        return table

    def _on_branch(self, main: PaimonTable, branch: str) -> PaimonTable:
        table = tables.on_branch(main, branch)
        if table is None:
            raise missing.no_branch(main, branch, self.redact(self.name))
        return table


def _ticket_of(location: Location) -> str:
    for ticket, pickled in list(_pickled.items()):
        if pickled == location:
            return ticket
    ticket = uuid.uuid4().hex
    _pickled[ticket] = location
    return ticket


def _unpickled(ticket: str, without_secrets: Location) -> Location:
    """In the process that made the pickle, or a fork of it, this is a copy in memory."""
    return _pickled.get(ticket, without_secrets)


# The pickler by which multiprocessing starts a process and talks to it, as for a DataLoader's workers or ddp_spawn.
ForkingPickler.register(Location, Location.reduce_with_secrets)


def _is_lasting(error: StorageError) -> bool:
    is_forbidden = getattr(error.__cause__, "errno", None) in (errno.EACCES, errno.EROFS)
    return is_forbidden or isinstance(error, MissingFileError | DamagedFileError)


def _sleep(seconds: float) -> None:
    """Unless the activity is stopped meanwhile."""
    for _ in range(round(seconds / _POLL_SECONDS)):
        runtime.check()
        time.sleep(_POLL_SECONDS)


def locate(table: object, catalog: object, storage_options: object, branch: object, timeout: float) -> Location:
    """The location that `Source`'s arguments describe."""
    options = _as_options("catalog", catalog) | _as_options("storage_options", storage_options)
    address = tables.address_of(tables.unwrapped(table))
    own_branch = ""
    if isinstance(table, str | os.PathLike):
        name = os.fsdecode(table)
        in_catalog = catalog is not None
        if in_catalog:
            name, _, own_branch = name.partition("$branch_")
    elif address is not None and catalog is None:
        name = _name_in(address)
        in_catalog = address.catalog_name is not None
        own_branch = address.branch
        options = address.options | options
    else:
        raise ArgumentError(
            'table must be a directory, a URI, a pypaimon table, or "db.table" with catalog={...}, '
            f"not a {type(table).__name__}.",
            remedy="Give one of those. A pypaimon table takes no catalog=, as it knows its own.",
        )
    if not in_catalog:
        name = absolute(name)
    elif options.get("metastore", "filesystem") == "filesystem" and "warehouse" in options:
        options["warehouse"] = absolute(options["warehouse"])
    if branch is None:
        branch = own_branch or "main"
    branch_name = plain_name("branch", branch)
    return Location(name, options, in_catalog, None if branch_name == "main" else branch_name, timeout)


def _name_in(address: tables.TableAddress) -> str:
    if address.catalog_name is None:
        return address.path
    database, table = address.catalog_name
    if "." in database + table:
        return f"`{database}`.`{table}`"
    return f"{database}.{table}"


def _as_options(argument: str, given: object) -> dict[str, str]:
    """With the values as pypaimon spells them."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise ArgumentError(
            f"{argument} must be a dict of pypaimon options, not a {type(given).__name__}.",
            remedy=f'Give {argument}={{"name": "value", ...}}.',
        )
    options = {}
    for key, value in given.items():
        if isinstance(value, bool):
            options[key] = str(value).lower()
        else:
            options[key] = str(value)
    return options
