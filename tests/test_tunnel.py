import os
import re
import socket
import subprocess
import sys
import urllib.error
import urllib.request

import psutil
import pytest

from tests.sweeps.helpers import wait_for
from workbench.cli.tunnel import tunnel


def test_the_tunnel_names_the_port_that_jupyter_gets():
    options, advice = tunnel("192.0.2.1 5000 192.0.2.7 2222", [])
    (port,) = re.findall(r"ssh -N -L (\d+):127.0.0.1:\1 -p 2222 \S+@192.0.2.7\n", advice)
    assert f"--ServerApp.port={port}" in options and not any("token" in option for option in options)
    with socket.create_server(("127.0.0.1", int(port))):
        assert f"-L {port}:" not in tunnel("a 1 b 22", [])[1]
    options, advice = tunnel("a 1 b 22", ["--port", "9000"])
    assert "-L 9000:127.0.0.1:9000 " in advice and not any(".port=" in option for option in options)


@pytest.mark.slow
def test_over_ssh_jupyter_keeps_its_token_and_listens_on_loopback(tmp_path):
    environment = os.environ | {"SSH_CONNECTION": "192.0.2.1 5000 192.0.2.7 22", "HOME": str(tmp_path)}
    offline = ["--LabApp.extension_manager=readonly", "--LabApp.news_url=None"]
    command = [sys.executable, "-m", "workbench", "lab", "--allow-root", *offline]
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as lab:
        try:
            port = next(found[1] for line in lab.stderr if (found := re.search(r"ssh -N -L (\d+)", line)))
            token = next(
                found[1] for line in lab.stderr if (found := re.search(rf":{port}/\S*token=(\w+)", line))
            )
            fetch, url = (
                urllib.request.build_opener(urllib.request.ProxyHandler({})).open,
                f"http://127.0.0.1:{port}",
            )
            # Jupyter prints its address just before it listens.
            wait_for(lambda: any(one.status == "LISTEN" for one in psutil.Process(lab.pid).net_connections()))
            assert fetch(f"{url}/api/contents?token={token}").status == 200
            with pytest.raises(urllib.error.HTTPError, match="403"):
                fetch(f"{url}/api/contents")
            listening = [one for one in psutil.Process(lab.pid).net_connections() if one.status == "LISTEN"]
            assert {tuple(one.laddr) for one in listening} == {("127.0.0.1", int(port))}
        finally:
            lab.kill()
