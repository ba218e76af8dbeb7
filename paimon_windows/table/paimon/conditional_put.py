"""Creates a key on S3 under `If-None-Match`, a header that Arrow cannot send."""

from __future__ import annotations

import errno
import functools
import os
import ssl
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlparse

from . import tables
from .types import FileIO

_OPTION_PREFIXES = ("fs.s3.", "s3.", "s3a.", "fs.s3a.")
_TRIAL_BYTES = 4096  # more than a packet, as a link may lose only the full ones


@dataclass(frozen=True)
class S3Settings:
    endpoint: str | None
    region: str | None
    is_path_style: bool
    access_key: str | None = field(repr=False)
    secret_key: str | None = field(repr=False)
    session_token: str | None = field(repr=False)


def create(files: FileIO, uri: str, text: str) -> bool:
    """False if the key exists. A server that does not know the condition may ignore it, or give `ENOTSUP`."""
    client = _client(os.getpid(), settings_of(files))
    # As pypaimon spells the key, or no reader would find it.
    bucket, _, key = files.to_filesystem_path(uri).partition("/")
    try:
        client.put_object(Bucket=bucket, Key=key, Body=text.encode(), IfNoneMatch="*")
    except client.exceptions.ClientError as error:
        status = error.response["ResponseMetadata"]["HTTPStatusCode"]
        if status == 501:
            raise OSError(errno.ENOTSUP, "The server does not implement If-None-Match") from error
        if status not in (409, 412):  # another such request is under way, or has won
            raise
        return False
    return True


def try_upload(files: FileIO, uri: str) -> None:
    """Writes a small file and removes it. Arrow would queue it behind the parts of a large upload."""
    client = _client(os.getpid(), settings_of(files))
    bucket, _, key = files.to_filesystem_path(uri).partition("/")
    client.put_object(Bucket=bucket, Key=key, Body=bytes(_TRIAL_BYTES))
    with suppress(client.exceptions.ClientError):  # a robot may have no right to delete
        client.delete_object(Bucket=bucket, Key=key)


def is_s3(uri: str) -> bool:
    return urlparse(uri).scheme in ("s3", "s3a", "s3n")


def settings_of(files: FileIO) -> S3Settings:
    """Under all the names that pypaimon takes them by."""
    options = tables.options_of(files)

    def option(*names: str) -> str | None:
        for name in names:
            for prefix in _OPTION_PREFIXES:
                if prefix + name in options:
                    return options[prefix + name]
        return None

    return S3Settings(
        endpoint=option("endpoint"),
        region=option("region"),
        is_path_style=str(option("path-style-access", "path.style.access")).lower() == "true",
        access_key=option("accessKeyId", "access-key", "access.key"),
        secret_key=option("accessKeySecret", "secret-key", "secret.key"),
        session_token=option("securityToken", "session-token", "session.token", "security-token", "security.token"),
    )


@functools.lru_cache(8)
def _client(pid: int, settings: S3Settings) -> Any:
    """Like Arrow's, it uses no proxy, trusts the machine's certificates, and finds credentials if it is given none.

    `pid` keeps a forked child from its parent's client and connections.
    """
    from botocore.config import Config
    from botocore.session import Session

    config = Config(
        s3={"addressing_style": "path" if settings.is_path_style else "virtual"},
        proxies={},
        retries={"mode": "standard"},
        request_checksum_calculation="when_required",
    )
    url = settings.endpoint
    if url is not None and "://" not in url:
        url = f"https://{url}"
    trusted = ssl.get_default_verify_paths()
    return Session().create_client(
        "s3",
        settings.region,
        endpoint_url=url,
        verify=trusted.cafile or trusted.capath,
        config=config,
        aws_access_key_id=settings.access_key,
        aws_secret_access_key=settings.secret_key,
        aws_session_token=settings.session_token,
    )
