"""One name for each table, however it is spelled, and never the same for two. It takes no request and has no secret."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from functools import partial

from ... import runtime
from ...errors import StorageError
from ...table.storage import secrets
from ...table.storage.names import absolute, local_path
from ..commits.destination import Destination

_LINK_SECONDS = 2.0
_S3_SCHEME = re.compile(r"^s3[an]://")
_SERVER = re.compile(r"(?:\w+://)?(?:[^/@]*@)?(?P<host>[^/?]*?)(?::80|:443)?(?P<path>/[^?]*)?(?:\?.*)?")
_AMAZON = re.compile(r"s3([.-][\w.-]+)?\.amazonaws\.com")  # whose regions share one set of buckets
_ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")


def table_address(destination: Destination) -> str:
    options = destination.location.options
    directory = destination.directory
    if directory is None:
        warehouse = secrets.redact(options.get("warehouse", ""), {})
        return f"{destination.identifier} in {warehouse!r} at {_server(options.get('uri', ''))}"
    if local_path(directory) is not None:
        return _without_links(absolute(directory))

    uri = _S3_SCHEME.sub("s3://", absolute(directory))
    uri = secrets.redact(uri, {}).replace(f"{secrets.HIDDEN}@", "")
    server = _server(_endpoint(uri.partition(":")[0], options))
    if not server or _AMAZON.fullmatch(server):
        return uri
    return f"{uri} at {server}"


def _without_links(path: str) -> str:
    """A link such as `latest` may lead to another table tomorrow. A mount that hangs is taken to have none."""
    try:
        return runtime.guarded(partial(os.path.realpath, path), _LINK_SECONDS, f"{path} gives no answer.")
    except StorageError:
        return path


def _endpoint(scheme: str, options: Mapping[str, str]) -> str:
    for name in sorted(options):
        if name.removeprefix("fs.").startswith(scheme) and name.endswith(".endpoint"):
            return options[name]
    if scheme == "s3":
        for name in _ENDPOINT_VARIABLES:
            if os.environ.get(name):
                return os.environ[name]
    return ""


def _server(url: str) -> str:
    """Without what may differ between two ways to it: the scheme, a usual port, a user and a query."""
    found = _SERVER.fullmatch(url.strip())
    if found is None:
        return secrets.redact(url, {})
    path = found["path"] or ""
    return found["host"].lower() + path.rstrip("/")
