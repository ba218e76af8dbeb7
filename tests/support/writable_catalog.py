"""A REST catalog that makes, alters and commits to tables in a local warehouse."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from urllib.parse import unquote, urlparse

from tests.support.servers import serving


@contextmanager
def writable_catalog(warehouse, lost_answers=()):
    """Gives the catalog's options. A commit to a table in `lost_answers` lands, but is answered with an error."""

    def answer(method, body, database=None, _tables=None, name=None, action=None):
        if database is None:
            return {"defaults": {}} if method == "GET" else {}
        name = name or body["identifier"]["object"]
        folder = warehouse / f"{database}.db" / name
        snapshots = sorted(folder.glob("snapshot/snapshot-*"), key=lambda path: int(path.name.partition("-")[2]))
        schemas = sorted(folder.glob("schema/schema-*"), key=lambda path: int(path.name.partition("-")[2]))
        if (method, action) == ("POST", None) and "changes" in body:
            schema = json.loads(schemas[-1].read_text())
            for change in body["changes"]:
                if change["action"] == "setOption":
                    schema["options"][change["key"]] = change["value"]
                    continue
                assert change["action"] == "addColumn"
                schema["highestFieldId"] += 1
                field = {"id": schema["highestFieldId"], "name": change["fieldNames"][0], "type": change["dataType"]}
                schema["fields"].append(field | {"description": change["comment"]})
            (folder / f"schema/schema-{len(schemas)}").write_text(json.dumps(schema | {"id": len(schemas)}))
            return {}
        if (method, action) == ("POST", None):
            if schemas:
                return {"code": 409, "resourceType": "TABLE", "resourceName": name}
            (folder / "schema").mkdir(parents=True)
            last = len(body["schema"]["fields"]) - 1
            schema = body["schema"] | {"version": 3, "id": 0, "highestFieldId": last, "timeMillis": 1}
            (folder / "schema/schema-0").write_text(json.dumps(schema))
            return {}
        if not folder.exists() or (action == "snapshot" and not snapshots):
            return {"code": 404, "resourceType": "SNAPSHOT" if folder.exists() else "TABLE", "resourceName": name}
        if action == "snapshot":
            counts = dict.fromkeys(("recordCount", "fileSizeInBytes", "fileCount", "lastFileCreationTime"), 0)
            return {"snapshot": {"snapshot": json.loads(snapshots[-1].read_text()), **counts}}
        if action == "commit":
            if is_next := body["snapshot"]["id"] == len(snapshots) + 1:
                (folder / "snapshot").mkdir(exist_ok=True)
                (folder / f"snapshot/snapshot-{len(snapshots) + 1}").write_text(json.dumps(body["snapshot"]))
            return {"code": 400} if name in lost_answers else {"success": is_next}
        schema = json.loads(schemas[-1].read_text())
        return {
            "id": name,
            "name": name,
            "path": str(folder),
            "isExternal": False,
            "schemaId": schema["id"],
            "schema": schema,
        }

    lock = threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def serve(self):
            body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
            with lock:
                reply = answer(self.command, body, *map(unquote, urlparse(self.path).path.split("/")[3:]))
            data = json.dumps({"message": "refused"} | reply if "code" in reply else reply).encode()
            self.send_response(reply.get("code", 200))
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        do_GET = do_POST = serve

        def log_message(self, *arguments):
            pass

    with serving(Handler) as uri:
        yield {"metastore": "rest", "uri": uri, "warehouse": "w", "token.provider": "bear", "token": "dummy-token"}
