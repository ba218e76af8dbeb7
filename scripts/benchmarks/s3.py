"""SeaweedFS on loopback, as the benchmark's S3."""

from __future__ import annotations

import asyncio
import json
import multiprocessing
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import fsspec
from fsspec.implementations.arrow import ArrowFSWrapper
from pyarrow.fs import S3FileSystem

_KEY, _REGION = "dummy", "us-east-1"
DELAY_SECONDS = 0.03


@dataclass(frozen=True)
class S3:
    endpoint: str

    @property
    def paimon_options(self) -> dict[str, str]:
        names = ("s3.endpoint", "s3.region", "s3.access-key", "s3.secret-key", "s3.path-style-access")
        return dict(zip(names, (self.endpoint, _REGION, _KEY, _KEY, "true"), strict=True))

    @property
    def lance_options(self) -> dict[str, str]:
        names = ("endpoint", "region", "access_key_id", "secret_access_key", "allow_http")
        return dict(zip(names, (self.endpoint, _REGION, _KEY, _KEY, "true"), strict=True))

    @property
    def files(self) -> S3FileSystem:
        keys = {"access_key": _KEY, "secret_key": _KEY}
        return S3FileSystem(
            **keys, region=_REGION, endpoint_override=self.endpoint, allow_bucket_creation=True, request_timeout=60
        )

    def path(self, folder: Path) -> str:
        return f"bench/{folder.name}"

    def uri(self, folder: Path) -> str:
        return f"s3://{self.path(folder)}"

    def upload(self, folder: Path, names: Iterable[str]) -> None:
        """File by file, since Arrow's `copy_files` only logs an error that comes when it closes one."""
        files = self.files
        for path in (path for name in names for path in (folder / name).rglob("*") if path.is_file()):
            key = f"{self.path(folder)}/{path.relative_to(folder)}"
            with path.open("rb") as source, files.open_output_stream(key, compression=None) as target:
                shutil.copyfileobj(source, target, 8 << 20)

    def register_with_fsspec(self) -> None:
        """Has fsspec read `s3://` from this server through Arrow, since s3fs narrows the choice of botocore."""
        files = self.files

        class ArrowS3(ArrowFSWrapper):
            cachable = False

            def __init__(self) -> None:
                super().__init__(files)

            @classmethod
            def _strip_protocol(cls, path: str) -> str:
                return path.removeprefix("s3://")

        fsspec.register_implementation("s3", ArrowS3, clobber=True)


@contextmanager
def seaweedfs(root: Path) -> Iterator[S3]:
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    with ExitStack() as probes:
        ports = {name: probes.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for name in names}
    with tempfile.TemporaryDirectory(dir=root) as folder:
        identity = {"name": _KEY, "credentials": [{"accessKey": _KEY, "secretKey": _KEY}], "actions": ["Admin"]}
        Path(folder, "s3.json").write_text(json.dumps({"identities": [identity]}))
        command = ["weed", "server", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-dir=.", "-s3"]
        command += ["-s3.config=s3.json", "-s3.port.iceberg=0", "-volume.max=64", "-master.volumeSizeLimitMB=1024"]
        command += [f"-{name}={port}" for name, port in ports.items()]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
            try:
                for _ in range(240):
                    with socket.socket() as probe:
                        if probe.connect_ex(("127.0.0.1", ports["s3.port"])) == 0:
                            break
                    time.sleep(0.25)
                s3 = S3(f"http://127.0.0.1:{ports['s3.port']}")
                s3.files.create_dir("bench")
                yield s3
            finally:
                server.kill()


def _relay(listener: socket.socket, port: int, seconds: float) -> None:
    async def copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter, delay: float) -> None:
        with suppress(ConnectionError):
            while data := await source.read(1 << 20):
                await asyncio.sleep(delay)
                sink.write(data)
                await sink.drain()
        sink.close()

    async def serve(requests: asyncio.StreamReader, replies: asyncio.StreamWriter) -> None:
        incoming, outgoing = await asyncio.open_connection("127.0.0.1", port, limit=1 << 20)
        await asyncio.gather(copy(requests, outgoing, seconds), copy(incoming, replies, 0))

    async def main() -> None:
        await (await asyncio.start_server(serve, sock=listener)).serve_forever()

    asyncio.run(main())


@contextmanager
def delayed(s3: S3, seconds: float) -> Iterator[S3]:
    """The same server, behind a relay that holds back each request."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        arguments = listener, int(s3.endpoint.rpartition(":")[2]), seconds
        relay = multiprocessing.get_context("forkserver").Process(target=_relay, args=arguments)
        relay.start()
        try:
            yield S3(f"http://127.0.0.1:{listener.getsockname()[1]}")
        finally:
            relay.kill()


@contextmanager
def distant_copy(folder: Path, names: Iterable[str]) -> Iterator[S3]:
    """A server that has those parts of the folder, and takes `DELAY_SECONDS` for each request."""
    with seaweedfs(folder.parent) as s3, delayed(s3, DELAY_SECONDS) as slow:
        s3.upload(folder, names)
        yield slow
