"""The dashboard's server. A request names a run, which is looked up, and never a path."""

import contextlib
import errno
import json
import os
import re
from collections.abc import Iterable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from agilerl.dashboard import _data
from agilerl.errors import SettingError
from agilerl.runs import _history
from agilerl.runs._curves import member_table
from agilerl.runs._folder import VIDEOS
from agilerl.runs._tables import csv_lines
from agilerl.runs._view import RunView, find_runs

_STATIC = Path(__file__).with_name("static")
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
# With any port, since an SSH tunnel may change it.
_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.IGNORECASE)
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Dashboard(ThreadingHTTPServer):
    """Serves the runs at or under `folders` on loopback, once `serve_forever` is called.

    With a `port` of 0, the system picks a free one.
    """

    def __init__(self, *folders: str | os.PathLike[str], port: int = 0) -> None:
        self.folders = [os.path.abspath(os.path.expanduser(f)) for f in folders or ["runs"]]
        find_runs(*self.folders)
        if type(port) is not int or not 0 <= port < 2**16:
            raise SettingError(f"A port is a whole number from 0 to 65535, not {port}.")
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            cause = "is in use" if error.errno == errno.EADDRINUSE else f"fails: {error.strerror}"
            raise SettingError(
                f"Port {port} {cause}. Choose another with --port, or 0 for any free one."
            ) from error

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_port}/"


class _Handler(BaseHTTPRequestHandler):
    server: Dashboard
    timeout = 60

    def do_GET(self) -> None:
        hosts = self.headers.get_all("Host") or []
        with contextlib.suppress(ConnectionError, TimeoutError):
            if len(hosts) != 1 or not _LOOPBACK.fullmatch(hosts[0]):
                return self._fail(HTTPStatus.FORBIDDEN, "Open this page as localhost or 127.0.0.1.")
            try:
                address = urlsplit(self.path)
                self._route(address.path, dict(parse_qsl(address.query, errors="surrogateescape")))
            except _history.DAMAGE as error:
                self._fail(HTTPStatus.UNPROCESSABLE_ENTITY, str(error))
        return None

    def _refuse(self) -> None:
        self._fail(HTTPStatus.METHOD_NOT_ALLOWED, "The dashboard is read-only.")

    do_POST = do_PUT = do_PATCH = do_DELETE = _refuse

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _route(self, path: str, query: dict[str, str]) -> None:
        pages = {f"/{file.name}": file for file in _STATIC.iterdir() if file.suffix in _TYPES}
        if page := pages.get("/index.html" if path == "/" else path):
            return self._send(f"{_TYPES[page.suffix]}; charset=utf-8", [page.read_bytes()])
        runs = find_runs(*self.server.folders)
        if path == "/api/runs":
            return self._json(_data.listing(runs))
        if (name := query.get("run", "")) not in runs:
            return self._fail(HTTPStatus.NOT_FOUND, "There is no such run or page.")
        run, until = RunView(runs[name]), query.get("until", "")
        match path:
            case "/api/run":
                return self._json(_data.detail(run))
            case "/api/curves":
                return self._json(_data.curves(run, by_member=False))
            case "/api/tree":
                return self._json(_data.tree(run, int(until) if until.isdecimal() else None))
            case "/api/solves":
                return self._json(_data.solves(run))
            case "/api/transcript" if re.fullmatch(r"[0-9]{1,18}", place := query.get("at", "")):
                if transcript := run.transcript(int(place)):
                    return self._json(transcript)
            case "/api/metrics.csv":
                lines = csv_lines(member_table(name, run))
                rows = (line.encode(errors="replace") for line in chain([next(lines)], lines))
                return self._send("text/csv; charset=utf-8", rows)
            case "/api/video" if query.get("file") in run.videos():
                return self._video(run.file(VIDEOS) / query["file"])
        return self._fail(HTTPStatus.NOT_FOUND, "There is no such page, video or transcript.")

    def _video(self, path: Path) -> None:
        """A browser asks for parts of it, so as to seek."""
        data, extra = path.read_bytes(), {"Accept-Ranges": "bytes"}
        wanted = re.fullmatch(r"bytes=(\d{1,18})-(\d{0,18})", self.headers.get("Range", ""))
        status = HTTPStatus.OK
        if wanted and (part := data[int(wanted[1]) : int(wanted[2] or len(data)) + 1]):
            first = int(wanted[1])
            extra["Content-Range"] = f"bytes {first}-{first + len(part) - 1}/{len(data)}"
            data, status = part, HTTPStatus.PARTIAL_CONTENT
        self._send("video/mp4", [data], status, extra | {"Content-Length": str(len(data))})

    def _json(self, data: Any, status: HTTPStatus = HTTPStatus.OK) -> None:
        self._send("application/json", [json.dumps(_history.plain(data)).encode()], status)

    def _fail(self, status: HTTPStatus, message: str) -> None:
        self._json({"error": message}, status)

    def _send(
        self,
        kind: str,
        parts: Iterable[bytes],
        status: HTTPStatus = HTTPStatus.OK,
        extra: dict[str, str] | None = None,
    ) -> None:
        self.send_response(status)
        for name, value in {"Content-Type": kind, **_HEADERS, **(extra or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        for part in parts:
            self.wfile.write(part)
