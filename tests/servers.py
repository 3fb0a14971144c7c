"""Loopback servers with injected faults and latency, for tests and benchmarks.

with HttpServer(folder) as server:
    server.latency = 0.05
    server.faults += [503, "cut"]  # what the next two requests get
    url = f"{server.url}/a.parquet"
"""

import json
import multiprocessing
import os
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

# No client may look for credentials on a metadata service, or send these requests through a proxy.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["no_proxy"] = os.environ["NO_PROXY"] = "127.0.0.1"


class Request(NamedTuple):
    method: str
    target: str
    headers: dict
    port: int  # the client's, which tells connections apart
    body: bytes

    @property
    def path(self):
        return unquote(urlsplit(self.target).path)

    @property
    def range(self):
        match = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("range", ""))
        return match and (int(match[1]), int(match[2]) + 1)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        server = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {key.lower(): value for key, value in self.headers.items()}
        request = Request(self.command, self.path, headers, self.client_address[1], body)
        with server.lock:
            server.requests.append(request)
            fault = server.faults.pop(0) if server.faults else server.always
        time.sleep(server.latency)
        if callable(fault):
            fault = fault(request)
        if fault == "hang":
            server.stopped.wait()
        if fault in ("hang", "drop"):
            self.close_connection = True
            return
        if isinstance(fault, int):
            fault = fault, {}
        status, headers, body = (*fault, b"") if isinstance(fault, tuple) else server.answer(request)
        headers = {"Content-Length": len(body), **headers}
        if fault in ("cut", "short"):
            body = body[: len(body) // 2]
            self.close_connection = fault == "cut"
            if fault == "short":
                headers["Content-Length"] = len(body)
        if fault == "drip headers":
            return self.drip(b"HTTP/1.1 200 OK\r\nX-Padding: " + b"x" * 10_000)
        self.send_response_only(status)
        for key, value in headers.items():
            self.send_header(key, str(value))
        self.end_headers()
        if self.command != "HEAD":
            (self.drip if fault == "drip" else self.wfile.write)(body)

    def drip(self, data):
        size, pause = self.server.drops
        for start in range(0, len(data), size):
            self.wfile.write(data[start : start + size])
            if self.server.stopped.wait(pause):
                break

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    """A fault is a status, a status with headers, "drop" (no answer), "cut" (half a body), "short" (a whole answer of
    half the bytes), "hang", "drip" (a slow body), "drip headers", None, or a function from the request to one of these.
    """

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.lock = threading.Lock()
        self.stopped = threading.Event()
        self.reset()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def reset(self):
        self.requests = []
        self.faults = []  # one for each of the next requests
        self.always = None  # the fault for all the others
        self.latency = 0.0
        self.drops = 1, 0.02  # the bytes of a drip, and the seconds between two

    def __exit__(self, *_):
        self.stopped.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        pass  # clients hang up on purpose


class HttpServer(Server):
    """Serves a folder."""

    def __init__(self, folder, ranges=True):
        self.folder = Path(folder)
        self.ranges = ranges
        self.redirect_to = None
        super().__init__()

    def answer(self, request):
        if self.redirect_to:
            return 302, {"Location": self.redirect_to + request.path}, b""
        return self.content(request, request.path[1:])

    def content(self, request, name):
        path = self.folder / name
        if not path.is_file():
            return 404, {}, b""
        size, headers = path.stat().st_size, {"ETag": f'"{path.stat().st_mtime_ns}"'}
        if not (self.ranges and request.range):
            return 200, headers, path.read_bytes()
        start, stop = request.range[0], min(request.range[1], size)
        if start >= size:
            return 416, {"Content-Range": f"bytes */{size}"}, b""
        with path.open("rb") as file:
            file.seek(start)
            return 206, {**headers, "Content-Range": f"bytes {start}-{stop - 1}/{size}"}, file.read(stop - start)

    def sizes(self):
        files = filter(Path.is_file, sorted(self.folder.rglob("*")))
        return {path.relative_to(self.folder).as_posix(): path.stat().st_size for path in files}


def _json(value):
    return 200, {"Content-Type": "application/json"}, json.dumps(value).encode()


class GcsServer(HttpServer):
    """As much of Google Cloud Storage's JSON API as reading takes. The folder is gs://bucket.

    Within `with`, it runs in a child process: pyarrow's client holds the GIL during a file's first request.
    """

    def __enter__(self):
        self.shutdown()
        self._child = multiprocessing.get_context("fork").Process(target=self.serve_forever, daemon=True)
        self._child.start()
        return self

    def __exit__(self, *_):
        self._child.kill()
        self._child.join()
        self.server_close()

    @property
    def options(self):
        return {"endpoint_override": self.url.removeprefix("http://"), "scheme": "http", "anonymous": True}

    def answer(self, request):
        query = parse_qs(urlsplit(request.target).query)
        name = request.path.partition("/o/")[2]
        if "alt" in query:
            return self.content(request, name)
        objects = {
            key: {"bucket": "bucket", "name": key, "size": size, "generation": 1, "updated": "2024-01-01T00:00:00Z"}
            for key, size in self.sizes().items()
        }
        if name:
            return _json(objects[name]) if name in objects else (404, {}, b"")
        if request.path.endswith("/o"):
            (prefix,) = query.get("prefix", [""])
            below = [key.removeprefix(prefix) for key in objects if key.startswith(prefix)]
            deeper = {key for key in below if "/" in key and "delimiter" in query}
            prefixes = sorted({f"{prefix}{key.partition('/')[0]}/" for key in deeper})
            return _json({"items": [objects[prefix + key] for key in below if key not in deeper], "prefixes": prefixes})
        return _json({"name": "bucket"})


class HubServer(HttpServer):
    """As much of the Hugging Face Hub's API as reading takes. The folder is hf://datasets/user/data."""

    def __init__(self, folder):
        #: The folder of each commit. Every branch is at the last.
        self.commits = {"a" * 40: ""}
        super().__init__(folder)

    def answer(self, request):
        pattern = r"(?:/api)?/datasets/user/data(?:/(resolve|tree|revision)/([^/]+)/?(.*))?"
        if not (match := re.fullmatch(pattern, urlsplit(request.target).path)):
            return 404, {}, b""
        commit = match[2] if match[2] in self.commits else list(self.commits)[-1]
        top, name = self.folder / self.commits[commit], unquote(match[3] or "")
        if match[1] == "resolve":
            return self.content(request, top / name)
        if match[1] != "tree":
            return _json({"id": "user/data", "sha": commit})
        if not (top / name).is_dir():
            return 404, {"X-Error-Code": "EntryNotFound"}, b""
        return _json([self._entry(path, top) for path in (top / name).iterdir()])

    def _entry(self, path, top):
        return {
            "type": "file" if path.is_file() else "directory",
            "path": path.relative_to(top).as_posix(),
            "size": path.stat().st_size,
            "oid": f"{path.stat().st_mtime_ns:040x}",
        }


class S3Server(Server):
    """moto's S3 server, with the bucket s3://bucket. Its objects are shared by all instances in a process."""

    def __init__(self):
        from moto.moto_server.werkzeug_app import create_backend_app

        self._app = create_backend_app("s3")
        super().__init__()
        self.options = {
            "endpoint_override": self.url,
            "region": "us-east-1",
            "access_key": "dummy-access-key",
            "secret_key": "dummy-secret-key",
        }
        self.put("", b"")

    def put(self, key, data):
        headers = {"content-type": "application/octet-stream", "x-amz-acl": "public-read"}
        assert self.answer(Request("PUT", f"/bucket/{key}".rstrip("/"), headers, 0, data))[0] == 200

    def answer(self, request):
        response = self._app.test_client().open(
            request.target, base_url=self.url, method=request.method, headers=request.headers, data=request.body
        )
        return response.status_code, dict(response.headers), response.get_data()
