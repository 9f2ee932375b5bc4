"""A real JupyterLab on the loopback address, and a Chromium that drives it. The browser tests use it too."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nbformat
from playwright.sync_api import Locator, Page, expect, sync_playwright

PATIENCE = 180_000
_PENDING = "[aria-busy=true], .jp-RenderedPlotly:not(:has(.main-svg))"
_OPTIONS = (
    "--ip=127.0.0.1",
    "--no-browser",
    "--allow-root",
    "--IdentityProvider.token=test",
    "--LabApp.news_url=None",
    "--LabApp.extension_manager=readonly",
    "--LabApp.expose_app_in_browser=True",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
)
# With autosave off, a notebook in the checkout is never written.
_SETTINGS = {
    "docmanager-extension/plugin": {"autosave": False},
    "apputils-extension/notification": {"fetchNews": "false"},
}


@contextmanager
def chromium(height: int = 2400, width: int = 1400) -> Iterator[Page]:
    """A page whose `errors` are those of its console, and whose `requests` are the addresses it asked for."""
    program = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    assert program, "Put chromium on PATH, or name a browser in CHROMIUM."
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--disable-quic"])
        page: Any = browser.new_page(viewport={"width": width, "height": height})
        page.errors, page.requests = [], []
        page.on("pageerror", lambda error: page.errors.append(error.stack))
        page.on(
            "console",
            lambda one: one.type == "error" and page.errors.append(f"{one.location['url']}: {one.text}"),
        )
        page.on("request", lambda request: page.requests.append(request.url))
        yield page
        browser.close()


def jupyter_environment(home: Path) -> dict[str, str]:
    """Its own settings and its own record of trusted notebooks."""
    return {"JUPYTER_CONFIG_DIR": str(home / "config"), "JUPYTER_DATA_DIR": str(home / "data")}


@contextmanager
def jupyterlab(home: Path, root: Path | None = None) -> Iterator[str]:
    """Yields the server's address. Without a `root`, it is what `workbench lab` starts."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    for plugin, values in _SETTINGS.items():
        file = home / f"config/lab/user-settings/@jupyterlab/{plugin}.jupyterlab-settings"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(values))
    # The debugger logs errors of its own whenever a kernel or a page goes while it is asking something.
    disabled = {"disabledExtensions": {"@jupyterlab/debugger-extension": True}}
    (home / "config/labconfig").mkdir(exist_ok=True)
    (home / "config/labconfig/page_config.json").write_text(json.dumps(disabled))
    command = ["jupyterlab", f"--ServerApp.root_dir={root}"] if root else ["workbench", "lab"]
    with (home / "log").open("w") as log:
        server = subprocess.Popen(
            [sys.executable, "-m", *command, f"--port={port}", *_OPTIONS],
            env=os.environ | jupyter_environment(home),
            stderr=log,
        )
    try:
        while "is running at" not in (home / "log").read_text():
            assert server.poll() is None, (home / "log").read_text()
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.terminate()
        server.wait(60)


class Notebook:
    """A notebook that is open in JupyterLab, with one cell that is given new code each time."""

    def __init__(self, page: Page, address: str, path: Path) -> None:
        self.page, spec = page, {"name": "python3", "display_name": "Python 3"}
        cells = [nbformat.v4.new_code_cell("")]
        nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": spec}), path)
        page.goto(f"{address}/lab/tree/{path.name}?token=test&reset")
        self.wait()

    def command(self, name: str, **arguments: Any) -> None:
        self.page.evaluate(
            "([name, given]) => void jupyterapp.commands.execute(name, given)", [name, arguments]
        )

    def wait(self) -> None:
        expect(self.page.get_by_text(re.compile(r"\| Idle"))).to_be_visible(timeout=PATIENCE)

    def start(self, code: str, *, wait: bool = False) -> None:
        script = """async ([code, wait]) => {
            jupyterapp.shell.currentWidget.content.activeCell.model.sharedModel.setSource(code);
            const done = jupyterapp.commands.execute('notebook:run-cell');
            if (wait) await done;
        }"""
        self.page.evaluate(script, [code, wait])

    def run(self, code: str) -> None:
        self.start(code, wait=True)
        assert not self.page.locator(".ansi-red-fg").count(), self.page.locator(".jp-OutputArea").inner_text()

    def show(self, code: str) -> Locator:
        """The cell's outputs, once they have been drawn."""
        self.run(code)
        return settled(self.page.locator(".jp-Cell-outputArea"))


def settled(view: Locator) -> Locator:
    expect(view.locator("h3").first).to_be_visible(timeout=PATIENCE)
    expect(view).not_to_have_attribute("aria-busy", "true", timeout=PATIENCE)
    expect(view.locator(_PENDING)).to_have_count(0, timeout=PATIENCE)
    return view
