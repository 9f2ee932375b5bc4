"""Reach JupyterLab on another machine through SSH. It keeps its token, and listens on loopback only."""

import getpass
import re
import shlex
import socket

from workbench.core.errors import WorkbenchError

_PORTS = range(8888, 8988)


def tunnel(connection: str, given: list[str]) -> tuple[list[str], str]:
    """JupyterLab's options beside those `given`, and what to say. `connection` is SSH_CONNECTION."""
    words = " ".join(given)
    chosen = re.search(r"--(?:ServerApp\.)?port[ =](\d+)", words)
    port = int(chosen[1]) if chosen else _free_port()
    # No other port will do, since the tunnel names this one.
    options = {"port": port, "port_retries": 0, "ip": "127.0.0.1"}
    unset = [
        name
        for name in options
        if not re.search(rf"--(?:ServerApp\.)?{name.replace('_', '[-_]')}[ =]", words)
    ]
    *_, host, ssh_port = [socket.gethostname(), "22", *connection.split()[2:4]]
    command = ["ssh", "-N", "-L", f"{port}:127.0.0.1:{port}", *["-p", ssh_port] * (ssh_port != "22")]
    advice = (
        f"On your own machine, run:\n\n    {shlex.join([*command, f'{getpass.getuser()}@{host}'])}\n\n"
        "(with the host and options that you log in with), and open the link below that holds the token.\n"
    )
    browser = [] if "--no-browser" in given else ["--no-browser"]
    return [*browser, *(f"--ServerApp.{name}={options[name]}" for name in unset)], advice


def _free_port() -> int:
    for port in _PORTS:
        try:
            socket.create_server(("127.0.0.1", port)).close()
            return port
        except OSError:
            continue
    raise WorkbenchError(f"No port from {_PORTS[0]} to {_PORTS[-1]} is free. Name one with --port.")
