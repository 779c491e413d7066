"""The server that harnesses take for OpenAI or Anthropic."""

import contextlib
import json
import logging
import secrets
import socketserver
import tempfile
import threading
from collections.abc import Iterable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from types import ModuleType
from typing import Any

from agilerl.coding import _anthropic, _openai
from agilerl.coding._harnesses import MODEL
from agilerl.coding._messages import Json, Refusal, field_of
from agilerl.coding._session import Policy, Session
from agilerl.coding._template import Template

LARGEST_REQUEST = 16 * 2**20
_log = logging.getLogger("agilerl")


class Proxy:
    """It listens on a Unix socket that only this user can open, or else on a loopback port.

    An attempt's address is `/NAME`, with both APIs under `/NAME/v1`.
    """

    def __init__(self, template: Template, loopback: bool = False) -> None:
        self.template, self.sessions = template, dict[str, Session]()
        self._folder = tempfile.TemporaryDirectory(prefix="agilerl-")
        self.socket = Path(self._folder.name, "proxy.sock")
        kind: Any = socketserver.TCPServer if loopback else socketserver.UnixStreamServer
        options = {"daemon_threads": True, "request_queue_size": 1024, "proxy": self}
        server = type("Server", (socketserver.ThreadingMixIn, kind), options)
        self._server = server(("127.0.0.1", 0) if loopback else str(self.socket), _Handler)
        self.port = self._server.server_address[1] if loopback else None
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()

    def open(self, policy: Policy, max_turns: int) -> Session:
        session = Session(self.template, policy, max_turns, lambda s: self.sessions.pop(s.name, 0))
        self.sessions[session.name] = session
        return session

    def close(self) -> None:
        for session in list(self.sessions.values()):
            session.close()
        self._server.shutdown()
        self._server.server_close()
        self._folder.cleanup()


class _Handler(BaseHTTPRequestHandler):
    """A stream is sent once the whole reply has been sampled."""

    server: Any
    protocol_version, timeout = "HTTP/1.1", 60

    def handle(self) -> None:
        with contextlib.suppress(OSError):  # the harness has gone
            self.handle_one_request()

    def do_POST(self) -> None:
        name, _, route = self.path.partition("?")[0].lstrip("/").partition("/")
        is_anthropic = route.startswith("v1/messages") or "anthropic-version" in self.headers
        api, session = _anthropic if is_anthropic else _openai, None
        try:
            data = self._body()
            session = self._session(name)
            self._route(api, session, route, data)
        except Refusal as refusal:
            if session is not None:
                session.refusal = refusal
            self._json(api.error(refusal), refusal.status)
        except OSError:
            raise
        except Exception as error:
            _log.exception("The proxy could not answer a request.")
            fault = Refusal(f"The proxy failed: {error!r:.200}", HTTPStatus.INTERNAL_SERVER_ERROR)
            self._json(api.error(fault), fault.status)

    do_GET = do_PUT = do_DELETE = do_POST

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _body(self) -> bytes:
        length = self.headers.get("Content-Length", "" if self.command == "POST" else "0")
        if not (length.isascii() and length.isdecimal() and len(length) < 20):
            raise Refusal("A request needs a Content-Length.", HTTPStatus.LENGTH_REQUIRED)
        if int(length) > LARGEST_REQUEST:
            for _ in range(min(int(length), 8 * LARGEST_REQUEST) // 2**16):
                self.rfile.read(2**16)  # or the client would see a broken pipe, and no answer
            self.rfile.read(int(length) % 2**16)
            raise Refusal("A request has at most 16 MiB.", HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        return self.rfile.read(int(length))

    def _session(self, name: str) -> Session:
        session = self.server.proxy.sessions.get(name)
        bearer = self.headers.get("Authorization", "").removeprefix("Bearer ")
        for token in self.headers.get("X-Api-Key", ""), bearer:
            if session and secrets.compare_digest(token.encode(), session.token.encode()):
                return session
        raise Refusal("The key is not that of a running attempt here.", HTTPStatus.UNAUTHORIZED)

    def _route(self, api: ModuleType, session: Session, route: str, data: bytes) -> None:
        match self.command, route:
            case "POST", "v1/chat/completions" | "v1/messages":
                chat, wants_stream = (
                    api.read(body := _parsed(data)),
                    field_of(body, "stream", bool, False),
                )
                reply = session.answer(chat)
                if wants_stream:
                    self._send("text/event-stream", api.events(body, reply))
                else:
                    self._json(api.whole(body, reply))
            case "POST", "v1/messages/count_tokens":
                ids = session.record.template.prompt(api.read(_parsed(data)))
                self._json({"input_tokens": len(ids)})
            case "GET", "v1/models":
                self._json({"object": "list", "data": [{"id": MODEL, "object": "model"}]})
            case _:
                raise Refusal(
                    f"There is no {self.command} /{route:.60}. The proxy speaks "
                    "/v1/chat/completions and /v1/messages.",
                    HTTPStatus.NOT_FOUND,
                )

    def _json(self, content: Json, status: HTTPStatus = HTTPStatus.OK) -> None:
        self._send("application/json", [json.dumps(content)], status)

    def _send(self, kind: str, parts: Iterable[str], status: HTTPStatus = HTTPStatus.OK) -> None:
        data = "".join(parts).encode()
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(data)))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(data)


def _parsed(data: bytes) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise Refusal(f"The body is not JSON: {error}.") from error
