"""A dataset on Hugging Face's Hub, as a folder in huggingface_hub's cache that gets its files as they are needed."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from urllib.parse import unquote

from .... import runtime
from ....errors import ArgumentError, StorageError
from .folder import INFO, Folder

_SCHEME = "hf://"
_ADDRESS = re.compile(r"hf://datasets/(\w[\w.-]*/\w[\w.-]*)(?:@([\w.%/+-]+?))?/?")
_DOWNLOADS_AT_ONCE = 8


class _NoSuchFile(Exception):
    """The dataset lacks it."""


def open_folder(given: str | os.PathLike[str], follow_links: bool) -> Folder:
    """By its path, or by its address on the Hub."""
    if isinstance(given, str) and given.startswith(_SCHEME):
        return HubFolder(given)
    return Folder(given, follow_links)


def _huggingface_hub() -> ModuleType:
    try:
        import huggingface_hub.errors
    except ImportError:
        raise ArgumentError(
            f"An address with {_SCHEME} needs huggingface_hub.", remedy="Install paimon-windows with its [hub] extra."
        ) from None
    return huggingface_hub


class HubFolder(Folder):
    """All its files are of one commit, even if the branch moves on during the import."""

    def __init__(self, address: str):
        found = _ADDRESS.fullmatch(address)
        if found is None:  # the error does not quote it, as it may hold a token
            raise ArgumentError(
                f"That address with {_SCHEME} names no dataset.",
                remedy="Write it as hf://datasets/OWNER/NAME, or as hf://datasets/OWNER/NAME@REVISION.",
            )
        self._address = address
        self._hub = _huggingface_hub()
        self._repository = found[1]
        snapshot = self._download_folder("meta", unquote(found[2] or "main"))
        if not (snapshot / INFO).exists():
            raise ArgumentError(
                f"{address} is no LeRobot dataset of format 2.0 or later, as it has no {INFO}.",
                remedy="If it holds other recordings or several datasets, get it with `hf download`, and import those.",
            )
        self._commit = snapshot.name
        super().__init__(snapshot, follow_links=True)  # the cache's links are huggingface_hub's own

    def fetch(self, names: Iterable[str]) -> None:
        lacking = [name for name in dict.fromkeys(names) if _is_plain(name) and not self.has(name)]
        if lacking:
            runtime.each(self._download, lacking, _DOWNLOADS_AT_ONCE, "Downloading", 0, timed=False)

    def file(self, name: str, user: str = "The dataset") -> Path:
        self.fetch([name])
        return super().file(name, user)

    def parquet_names(self, folder: str) -> list[str]:
        if not folder.startswith("meta/"):  # the metadata has named the wrong file for an episode's rows
            self._download_folder(folder, self._commit)
        return super().parquet_names(folder)

    def _download(self, name: str) -> None:
        """A file that the dataset lacks is a fault only of the episodes that need it."""
        with suppress(_NoSuchFile), self._asking(name):
            self._hub.hf_hub_download(self._repository, name, repo_type="dataset", revision=self._commit)

    def _download_folder(self, folder: str, revision: str) -> Path:
        """Returns the folder of the whole dataset."""
        with self._asking(f"{folder}/"):
            snapshot = self._hub.snapshot_download(
                self._repository, repo_type="dataset", revision=revision, allow_patterns=f"{folder}/*"
            )
        return Path(snapshot)

    @contextmanager
    def _asking(self, name: str) -> Iterator[None]:
        """Surrounds a call of huggingface_hub. Its errors are not quoted, as they may hold a signed address."""
        errors = self._hub.errors
        try:
            yield
        except errors.RevisionNotFoundError:
            raise ArgumentError(
                f"The revision in {self._address} does not exist.", remedy="Name a branch, a tag or a commit."
            ) from None
        except (errors.RepositoryNotFoundError, errors.HFValidationError):
            raise ArgumentError(
                f"{self._address} does not exist, or is not open to you.",
                remedy="Check its name. For a private or gated dataset, run `hf auth login`, or set HF_TOKEN.",
            ) from None
        except MemoryError:
            raise
        except Exception as error:  # the HTTP client's classes differ from release to release
            status = getattr(getattr(error, "response", None), "status_code", None)
            if status == 404 and not name.endswith("/"):
                raise _NoSuchFile from None
            reason = getattr(error, "strerror", None) or type(error).__name__
            if status:
                reason = f"HTTP status {status}"
            raise StorageError(
                f"{name!r} could not be downloaded from {self._address} ({reason}).",
                remedy=(
                    "Check the network, HF_ENDPOINT, HF_HUB_OFFLINE and the room under HF_HOME, and run it again. "
                    "What has come so far is kept."
                ),
            ) from None


def _is_plain(name: str) -> bool:
    """The metadata may name anything. Only a path within the dataset is asked for."""
    return "\0" not in name and not {"", ".", ".."}.intersection(re.split(r"[/\\]", name))
