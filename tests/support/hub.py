"""As much of Hugging Face's Hub as huggingface_hub needs to download datasets, on loopback."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

_LISTING = re.compile(r"/api/datasets/([^/]+/[^/]+)/(revision|tree)/([^/]+)")
_FILE = re.compile(r"/datasets/([^/]+/[^/]+)/resolve/([^/]+)/(.+)")


def _digest(data):
    return hashlib.sha1(data).hexdigest()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = urlsplit(self.path).path
        listing, file = _LISTING.fullmatch(path), _FILE.fullmatch(path)
        if not listing and not file:
            return self._answer(404)
        dataset, revision = (listing[1], listing[3]) if listing else (file[1], file[2])
        if dataset not in self.server.datasets:
            return self._answer(404, {"X-Error-Code": "RepoNotFound"})
        revisions = self.server.datasets[dataset]
        by_commit = {_digest(name.encode()): name for name in revisions}
        revision = by_commit.get(revision, unquote(revision))
        if revision not in revisions:
            return self._answer(404, {"X-Error-Code": "RevisionNotFound"})

        folder, commit = revisions[revision], _digest(revision.encode())
        files = {str(each.relative_to(folder)): each.read_bytes() for each in folder.rglob("*") if each.is_file()}
        if file:
            return self._send_file(dataset, unquote(file[3]), files, commit)
        content = {"id": dataset, "sha": commit, "siblings": [{"rfilename": name} for name in files]}
        if listing[2] == "tree":
            content = [
                {"type": "file", "path": name, "size": len(data), "oid": _digest(data)} for name, data in files.items()
            ]
        return self._answer(200, {"Content-Type": "application/json"}, json.dumps(content).encode())

    do_HEAD = do_GET

    def _send_file(self, dataset, name, files, commit):
        self.server.asked.add((dataset, name))
        if (dataset, name) in self.server.forbidden:
            return self._answer(403)
        if name not in files:
            return self._answer(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        return self._answer(200, {"ETag": f'"{_digest(files[name])}"', "X-Repo-Commit": commit}, files[name])

    def _answer(self, status, headers=None, body=b""):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def hub(datasets, home):
    """`datasets` has, by name, the folder of each revision. A program that uses the server needs its `environment`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.datasets, server.asked, server.forbidden = datasets, set(), set()
        server.environment = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(home),
            "HF_HUB_CACHE": str(home / "hub"),
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HUB_DISABLE_XET": "1",
            "HUGGINGFACE_CO_STAGING": "0",
            "no_proxy": "127.0.0.1",
            "NO_PROXY": "127.0.0.1",
        }
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
