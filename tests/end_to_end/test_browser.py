import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time

import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

import workbench as wb
from tests.views.test_views import HOSTILE

pytestmark = pytest.mark.slow


@pytest.fixture
def page():
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    assert chromium, "Put chromium on PATH, or name a browser in CHROMIUM."
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])
        yield browser.new_page(viewport={"width": 1300, "height": 5000})
        browser.close()


def colours(browser):
    return browser.locator(".wb-token").evaluate_all("tokens => tokens.map(token => token.style.background)")


def try_the_controls(browser):
    expect(browser.locator(".wb-token").first).to_be_visible(timeout=120_000)
    by_credit = colours(browser)
    assert any("0, 114, 178" in colour for colour in by_credit) and any(
        "213, 94, 0" in colour for colour in by_credit
    )
    seen = [by_credit]
    for colouring in ("entropy", "logprob"):
        browser.get_by_label("Colour by").select_option(colouring)
        assert colours(browser) not in seen
        seen.append(colours(browser))
    before = browser.locator(".wb-prompt").inner_text()
    browser.get_by_label("Step").select_option(index=1)
    assert browser.locator(".wb-prompt").inner_text() != before
    browser.locator(".wb-token").first.hover()
    expect(browser.locator(".wb-detail")).to_contain_text(re.compile(r"Entropy \d"))


def test_the_report_works_offline_and_model_text_stays_text(page, six_runs, tmp_path):
    runs = [shutil.copytree(run.path, tmp_path / run.path.name) for run in six_runs]
    for part in runs[0].glob("tokens/*"):
        pd.read_parquet(part).replace({"token": {"=": HOSTILE}}).to_parquet(part)
    errors, requests = [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("request", lambda request: requests.append(request.url))
    page.context.set_offline(True)
    address = wb.views.report(runs, tmp_path / "report.html").as_uri()
    page.goto(address)

    expect(page.locator(".figure").first.locator(".legendtext")).to_have_text(["untrained", "grpo", "nsr"])
    expect(page.locator(".figure").nth(1).locator(".gtitle")).to_have_text("Entropy over training")
    try_the_controls(page.locator(".wb-browser"))
    expect(page.locator(".wb-text").first).to_contain_text(HOSTILE)
    assert page.evaluate("window.hacked") is None and errors == [] and requests == [address]


def test_the_view_of_an_executed_notebook_needs_no_kernel(page):
    page.set_content(wb.views.credit(wb.recorded_run())._repr_mimebundle_()["text/html"])
    try_the_controls(page.frame_locator("iframe").locator(".wb-browser"))


@pytest.fixture
def lab(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = [
        f"--port={port}",
        "--ip=127.0.0.1",
        "--no-browser",
        "--allow-root",
        "--IdentityProvider.token=test",
    ]
    options += [
        "--LabApp.news_url=None",
        "--LabApp.extension_manager=readonly",
        "--LabApp.expose_app_in_browser=True",
    ]
    options += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    # Its own settings, with autosave off, so that the notebook in the checkout is never written.
    settings = (
        tmp_path / "config/lab/user-settings/@jupyterlab/docmanager-extension/plugin.jupyterlab-settings"
    )
    settings.parent.mkdir(parents=True)
    settings.write_text('{"autosave": false}')
    environment = os.environ | {
        "JUPYTER_CONFIG_DIR": str(tmp_path / "config"),
        "JUPYTER_DATA_DIR": str(tmp_path),
    }
    with (tmp_path / "log").open("w") as log:
        server = subprocess.Popen(
            [sys.executable, "-m", "workbench", "lab", *options], env=environment, stderr=log
        )
    try:
        while "is running at" not in (tmp_path / "log").read_text():
            assert server.poll() is None, (tmp_path / "log").read_text()
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}/?token=test"
    finally:
        server.send_signal(signal.SIGTERM)
        server.wait(60)


def test_lab_opens_on_the_tour_whose_views_are_live(page, lab):
    page.goto(lab)
    expect(page.get_by_role("heading", name="A tour of the workbench")).to_be_visible(timeout=120_000)
    expect(page.get_by_text(re.compile(r"\| Idle"))).to_be_visible(timeout=120_000)
    page.get_by_role("heading", name="Train your own").click()
    page.evaluate("window.jupyterapp.commands.execute('notebook:run-all-above')")
    try_the_controls(page.locator(".wb-browser"))
    expect(page.locator(".gtitle")).to_have_text(["Entropy over training", "Held-out pass@k"], timeout=60_000)
