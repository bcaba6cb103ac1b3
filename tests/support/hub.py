"""The Hub's HTTP protocol, as far as huggingface_hub needs it, with faults to order."""

import hashlib
import json
import math
import re
import threading
import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from typing import NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

_CHUNK = 1 << 18
_TREE_PAGE = 50
_API = re.compile(r"/api/(?:models|datasets)/([^/]+(?:/[^/]+)??)(?:/(revision|tree)/([^/]+))?")
_FILE = re.compile(r"(?:/datasets)?/([^/]+/[^/]+)/resolve/([^/]+)/(.+)")


@dataclass
class Repo:
    commits: dict
    head: str = ""
    token: str | None = None
    gated: bool = False
    mirrored: bool = False
    """A mirror does not say whether a repo is private or gated."""
    xet: object = None
    """The XetServer that has its weights, if any."""


@dataclass
class RateLimit:
    """Answers 429 for `seconds`, from the first request that `applies` to."""

    seconds: float
    applies: object
    header: str | None
    ends: float | None = None
    refused: int = 0

    def headers(self, request):
        """Those of the 429, or None to let the request through."""
        if not self.applies(request):
            return None
        self.ends = self.ends or time.monotonic() + self.seconds
        if (left := self.ends - time.monotonic()) <= 0:
            return None
        self.refused += 1
        return {
            "RateLimit": {
                "RateLimit": f'"api";r=0;t={math.floor(left)}',
                "RateLimit-Policy": '"fixed window";"api";q=500;w=300',
            },
            "Retry-After": {"RateLimit": '"api";r=499;t=290', "Retry-After": math.ceil(left)},
            None: {},
        }[self.header]


class Request(NamedTuple):
    method: str
    kind: str
    """`info`, `tree`, or a file's name."""
    token: str | None


class LoopbackHub(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self, host="127.0.0.1"):
        super().__init__((host, 0), _Handler)
        self.url = f"http://{host}:{self.server_port}"
        self.repos = {}
        # All by (repo, file name).
        self.downloads = Counter()
        self.bytes_sent = Counter()
        self.faults = {}
        self.listings = Counter()
        # By repo.
        self.limits, self.denials, self.requests = {}, {}, defaultdict(list)
        self._rate, self._link, self._free_at = None, threading.Lock(), 0.0

    def server_bind(self):
        TCPServer.server_bind(self)  # HTTPServer's own would look the address up in the DNS.
        self.server_port = self.server_address[1]

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients hang up on purpose here."""

    def publish(self, repo, folder, **access):
        files = {
            path.relative_to(folder).as_posix(): path.read_bytes()
            for path in sorted(folder.rglob("*"))
            if path.is_file()
        }
        digests = {name: _sha256(data) for name, data in files.items()}
        commit = hashlib.sha1(repr((repo, digests)).encode()).hexdigest()
        entry = self.repos.setdefault(repo, Repo({}, **access))
        entry.commits[commit], entry.head = files, commit
        return commit

    def limit(self, repo, seconds, applies=lambda request: True, header="RateLimit"):
        self.limits[repo] = RateLimit(seconds, applies, header)
        return self.limits[repo]

    def tokens_sent(self, repo):
        return {request.token for request in self.requests[repo]}

    def throttle(self, bytes_per_second):
        """As one link, which all connections share."""
        self._rate = bytes_per_second

    def paced(self, body):
        if not self._rate:
            yield body
            return
        for start in range(0, len(body), _CHUNK):
            chunk = memoryview(body)[start : start + _CHUNK]
            with self._link:
                # A sender that woke a little late catches up; an idle link saves nothing.
                due = max(self._free_at, time.monotonic() - 0.05) + len(chunk) / self._rate
                self._free_at = due
            time.sleep(max(0, due - time.monotonic()))
            yield chunk

    def downloaded(self, repo):
        """How often each weights file was asked for whole, rather than for its header."""
        counts = self.downloads.items()
        return {name: count for (r, name), count in counts if r == repo and _is_weights(name)}


def _is_weights(name):
    return name.endswith((".safetensors", ".bin", ".pt", ".gguf", ".onnx"))


@cache
def _sha256(data):
    return hashlib.sha256(data).hexdigest()


@cache
def _oid(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        path = urlsplit(self.path).path
        if api := _API.fullmatch(path):
            name, kind, revision = api.groups()
        else:
            name, revision, file = _FILE.fullmatch(path).groups()
        token = (self.headers["Authorization"] or "").removeprefix("Bearer ") or None
        about = ("tree" if kind == "tree" else "info") if api else unquote(file)
        self.server.requests[name].append(request := Request(self.command, about, token))
        limit, denial = self.server.limits.get(name), self.server.denials.get(name)
        if limit and (headers := limit.headers(request)) is not None:
            return self._send(429, b'{"error": "We had to rate limit you."}', headers)
        if denial and (answer := denial(request)):
            return self._send(answer[0], headers=answer[1])
        repo = self.server.repos.get(name)
        allowed = repo and (
            not repo.token or self.headers["Authorization"] == f"Bearer {repo.token}"
        )
        if not repo or not (allowed or repo.gated):
            return self._send(401, headers={"X-Error-Code": "RepoNotFound"})
        commit = repo.head if revision in (None, "main") else unquote(revision)
        if commit not in repo.commits:
            return self._send(404, headers={"X-Error-Code": "RevisionNotFound"})
        files = repo.commits[commit]
        if api and kind == "tree":
            return self._tree(path, files)
        if api:
            self.server.listings[name] += 1
            if faults := self.server.faults.get((name, None)):
                return self._refuse(faults.pop(0))
            info = {"id": name, "sha": commit}
            if not repo.mirrored:
                info["private"] = bool(repo.token) and not repo.gated
                info["gated"] = repo.gated and "manual"
            return self._send(200, json.dumps(info).encode())
        if not allowed:
            return self._send(403, headers={"X-Error-Code": "GatedRepo"})
        if (data := files.get(about)) is None:
            missing = {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}
            return self._send(404, headers=missing)
        if repo.xet and self.command == "HEAD" and _is_weights(about):
            headers = {"X-Repo-Commit": commit, "ETag": f'"{_sha256(data)}"'}
            return self._send(200, data, headers | repo.xet.offer(data))
        return self._file((name, about), commit, data)

    def _tree(self, path, files):
        start = int(parse_qs(urlsplit(self.path).query).get("cursor", [0])[0])
        end, headers = start + _TREE_PAGE, {}
        if end < len(files):
            headers["Link"] = f'<{self.server.url}{path}?cursor={end}>; rel="next"'
        page = [self._entry(*item) for item in list(files.items())[start:end]]
        return self._send(200, json.dumps(page).encode(), headers)

    def _entry(self, name, data):
        entry = {"type": "file", "path": name, "size": len(data), "oid": _oid(data)}
        if _is_weights(name):
            entry["lfs"] = {"oid": _sha256(data), "size": len(data), "pointerSize": 130}
        return entry

    def _file(self, key, commit, data):
        headers = {"X-Repo-Commit": commit, "ETag": f'"{_oid(data)}"'}
        if self.command == "HEAD":
            return self._send(200, data, headers)
        status, fault = 200, None
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")
        if not (wanted and wanted[2]):
            self.server.downloads[key] += 1
            fault = (self.server.faults.get(key) or [None]).pop(0)
        if fault == "echo" or isinstance(fault, int):
            return self._refuse(fault)
        if wanted:
            start, end = int(wanted[1]), int(wanted[2] or len(data) - 1)
            headers["Content-Range"] = f"bytes {start}-{end}/{len(data)}"
            status, data = 206, data[start : end + 1]
        if isinstance(fault, threading.Event):
            fault.wait(300)
        if fault == "flip":
            data = data[:-1] + bytes([data[-1] ^ 1])
        self.server.bytes_sent[key] += len(data)
        return self._send(status, data, headers, cut=fault == "drop")

    def _refuse(self, fault):
        """With a status, or as a careless proxy that quotes the request."""
        if fault != "echo":
            return self._send(fault)
        said = f"Cannot pass on {self.headers['Authorization']}"
        return self._send(500, said.encode(), {"X-Error-Message": said})

    def _send(self, status, body=b"", headers=None, cut=False):
        self.send_response(status)
        for name, value in {**(headers or {}), "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            for chunk in self.server.paced(body[: len(body) // 2] if cut else body):
                self.wfile.write(chunk)
