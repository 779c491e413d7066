"""Brings the proxy to a sandbox that has no network, and runs a command beside it.

relay.py PORT socket PATH COMMAND...     passes connections to a Unix socket
relay.py PORT mailbox FOLDER COMMAND...  leaves each request as a file, and awaits an answer
"""

from __future__ import annotations

import contextlib
import os
import socket
import sys
import threading
import time


def pipe(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(2**16):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


def through_socket(client: socket.socket, path: str) -> None:
    with client, socket.socket(socket.AF_UNIX) as proxy:
        proxy.connect(path)
        threading.Thread(target=pipe, args=(client, proxy), daemon=True).start()
        pipe(proxy, client)


def through_mailbox(client: socket.socket, folder: str) -> None:
    with client, client.makefile("rb") as stream:
        request, length = b"", 0
        while (line := stream.readline()).strip():
            request += line
            if line.lower().startswith(b"content-length:"):
                length = int(line.split(b":")[1])
        name = os.path.join(folder, os.urandom(8).hex())
        with open(name, "wb") as file:
            file.write(request + b"\r\n" + stream.read(length))
        os.rename(name, name + ".request")
        while not os.path.exists(name + ".answer"):
            time.sleep(0.02)
        with open(name + ".answer", "rb") as answer:
            client.sendall(answer.read())


def main(port: str, kind: str, place: str, *command: str) -> int:
    server = socket.create_server(("127.0.0.1", int(port)))
    handle = {"socket": through_socket, "mailbox": through_mailbox}[kind]

    def serve() -> None:
        while True:
            threading.Thread(target=handle, args=(server.accept()[0], place), daemon=True).start()

    child = os.posix_spawnp(command[0], command, os.environ, setsigdef=(13, 25))  # SIGPIPE, SIGXFSZ
    threading.Thread(target=serve, daemon=True).start()
    status = os.waitpid(child, 0)[1]
    return os.WEXITSTATUS(status) if os.WIFEXITED(status) else 128 + os.WTERMSIG(status)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
