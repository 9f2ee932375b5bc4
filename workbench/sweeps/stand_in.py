"""What Jupyter takes for a kernel that `warm.py` has forked. It imports nothing of ours, to start at once."""

import json
import os
import signal
import socket
import sys


def main(address: str, *command: str) -> None:
    server = socket.socket(socket.AF_UNIX)
    request = {"command": command, "directory": os.getcwd(), "environment": dict(os.environ)}  # noqa: PTH109
    try:
        server.connect(address)
        socket.send_fds(server, [b"."], [0, 1, 2])
        server.sendall(json.dumps(request).encode() + b"\n")
        started = server.recv(1)
    except OSError:
        started = b""
    if not started:  # The server has been killed, so this kernel imports for itself.
        os.execv(command[0], command)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: server.send(bytes([number])))
    server.recv(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
