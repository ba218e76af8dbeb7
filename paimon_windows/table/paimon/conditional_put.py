"""Creates a key on S3 under `If-None-Match`, a header that Arrow cannot send."""

from __future__ import annotations

import errno
import functools
import os
import ssl
from typing import Any
from urllib.parse import urlparse


def create(files: Any, uri: str, text: str) -> bool:
    """False if the key exists. A server that does not know the condition may ignore it, or give `ENOTSUP`."""
    client = _client(os.getpid(), *settings_of(files))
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


def is_s3(uri: str) -> bool:
    return urlparse(uri).scheme in ("s3", "s3a", "s3n")


def settings_of(files: Any) -> tuple[Any, ...]:
    """Under all the names that pypaimon takes them by."""
    options = files.properties.to_map()

    def option(*names: str) -> Any:
        keys = (prefix + name for name in names for prefix in ("fs.s3.", "s3.", "s3a.", "fs.s3a."))
        return next((options[key] for key in keys if key in options), None)

    return (
        option("endpoint"),
        option("region"),
        str(option("path-style-access", "path.style.access")).lower() == "true",
        option("accessKeyId", "access-key", "access.key"),
        option("accessKeySecret", "secret-key", "secret.key"),
        option("securityToken", "session-token", "session.token", "security-token", "security.token"),
    )


@functools.lru_cache(8)
def _client(pid: int, endpoint: str | None, region: str | None, is_path_style: bool, *keys: str | None) -> Any:
    """Like Arrow's, it uses no proxy, trusts the machine's certificates, and finds credentials if it is given none."""
    from botocore.config import Config
    from botocore.session import Session

    config = Config(
        s3={"addressing_style": "path" if is_path_style else "virtual"},
        proxies={},
        retries={"mode": "standard"},
        request_checksum_calculation="when_required",
    )
    url = endpoint if endpoint is None or "://" in endpoint else f"https://{endpoint}"
    names = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
    credentials = dict(zip(names, keys, strict=True))
    trusted = ssl.get_default_verify_paths()
    certificates = trusted.cafile or trusted.capath
    return Session().create_client("s3", region, endpoint_url=url, verify=certificates, config=config, **credentials)
