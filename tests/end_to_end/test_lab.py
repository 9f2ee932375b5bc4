"""Views in a real JupyterLab: with a kernel, and after it has gone."""

import re
import shutil
import time

import nbformat
import pandas as pd
import pytest
from playwright.sync_api import expect
from plotly.offline import get_plotlyjs

import workbench as wb
from benchmarks.lab import PATIENCE, Notebook, chromium, jupyter_environment, jupyterlab, settled
from benchmarks.long_runs import Shape, write_run
from tests.end_to_end import controls
from tests.end_to_end.controls import choose, control, position, press
from tests.end_to_end.figures import caption, hovered, lines, pick, plot_in, slide
from tests.helpers import ROOT, python, workbench

pytestmark = pytest.mark.slow
SESSION = "jupyterapp.shell.currentWidget.sessionContext"
FROM_ANYWHERE = {"Access-Control-Allow-Origin": "*"}
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("lab")


@pytest.fixture(scope="module")
def address(home):
    with jupyterlab(home, home) as address:
        yield address


@pytest.fixture(scope="module")
def browser_page():
    with chromium() as page:
        yield page


@pytest.fixture
def page(browser_page):
    browser_page.errors.clear()
    yield browser_page
    assert browser_page.errors == []


@pytest.fixture(scope="module")
def live(browser_page, address, home):
    notebook = Notebook(browser_page, address, home / "live.ipynb")
    notebook.run("import workbench as wb")
    return notebook


@pytest.fixture
def show(live, page):
    """Displays the code's view, with `run` as the given run's folder."""

    def show(code, run=None):
        return live.show(f"run = {str(getattr(run, 'path', run))!r}\n{code}")

    return show


def test_the_explorer_reaches_every_step_and_keeps_its_keys_from_jupyter(show, page):
    run = wb.recorded_run()
    view = show("wb.views.credit(run)", run)
    expect(control(view, "Step")).to_have_attribute("max", str(run.tokens.step.nunique() - 1))
    expect(view.locator(".sampled")).to_be_empty()
    controls.explorer(view, run)
    view.locator(".rollouts").press("/")
    page.keyboard.type("bdd")  # In command mode, these would add a cell and delete one.
    expect(control(view, "Search")).to_have_value("bdd")
    press(view.locator(".rollouts"), view, "b", "m")
    expect(page.locator(".jp-Cell")).to_have_count(1)


def test_model_text_stays_text(show, odd_run):
    controls.awkward_text(show("wb.views.credit(run)", odd_run))


def test_long_rollouts_are_fetched_as_they_come_into_sight(show, tmp_path):
    shape = Shape(steps=1, logged=1, groups=1, longest=6000, steps_per_part=1, problems=3, samples=2)
    run = wb.load_run(write_run(tmp_path / "run", shape))
    view = show("wb.views.credit(run)", run)
    last = view.locator(".rollout").last
    assert not last.locator(".token").count()
    view.locator(".rollouts").evaluate("list => (list.scrollTop = list.scrollHeight)")
    expect(last.locator(".token")).to_have_count(int(run.episodes.length.iloc[-1]))


def test_entropy_pass_at_k_and_diagnosis(show):
    run, collapsed = wb.recorded_run(), wb.recorded_run("collapsed")
    controls.entropy(show("wb.views.entropy(run)", run), run)
    view = show("wb.views.pass_at_k(run)", run)
    expect(view.locator(".unheld")).to_have_count(0)
    controls.pass_at_k(view, run)
    controls.diagnosis(show("wb.diagnose(run)", collapsed), collapsed)


def test_what_if_runs_the_users_own_function(show, probed_run):
    controls.what_if(show("wb.what_if(run, 'forking_tokens')", probed_run), probed_run)
    code = "def mine(batch, scale=2.0, shift=1.0):\n    return 0 * batch.reward + scale + shift\n"
    view = show(f"{code}wb.what_if(run, mine, lambda batch: batch.context.task.train)", probed_run)
    expect(view.locator(".rule-head").last).to_contain_text("It needs the task")
    for name in ("scale", "shift"):
        press(control(view, name), view, "End")
    expect(view.locator(".mean").nth(1)).to_have_text("+30")


def test_a_click_forks_from_the_chosen_checkpoint(show, probed_run):
    view = show("wb.fork(run)", probed_run)
    expect(view.locator(".fork-result")).to_contain_text("Click a token")
    _, tokens = controls.shown_tokens(view, probed_run)
    view.locator(".rollouts .token").nth(1).click()
    expect(view.locator(".verdict")).to_contain_text("of 32 succeed", timeout=PATIENCE)
    choose(view, "Continue with", "checkpoint 4")
    choose(view, "Continuations", "128")
    fork = wb.fork(probed_run).ask("fork", 0, 1, int(tokens.episode.iloc[0]), 1, 4, 128)
    expect(view.locator(".verdict")).to_contain_text(f"{fork['correct']} of 128 succeed")
    expect(view.locator(".branches tr")).to_have_count(len(fork["branches"]) + 1)
    press(view.locator(".rollouts"), view, "ArrowRight", "Enter")
    expect(view.locator(".rollouts .token").nth(2)).to_have_class(re.compile("forked"))


def test_the_audit(show, probed_run):
    controls.audit(show("wb.audit(run, 'forking_tokens', problems=4, samples=8)", probed_run))


def test_views_follow_the_theme(show, live):
    view = show("wb.views.pass_at_k(run)", wb.recorded_run())
    for theme, background in (("Dark", "rgb(17, 17, 17)"), ("Light", "rgb(255, 255, 255)")):
        live.command("apputils:change-theme", theme=f"JupyterLab {theme}")
        expect(view.locator(".view")).to_have_css("background-color", background)
        expect(live.page.locator("#jupyterlab-splash")).to_have_count(0)
        expect(plot_in(view).locator(".main-svg").first).to_have_css("background-color", "rgba(0, 0, 0, 0)")


def test_hovering_beside_a_spike_gives_the_logged_value(show, tmp_path):
    shape = Shape(steps=120, logged=1, groups=1, longest=4, steps_per_part=120, problems=2, samples=2)
    (part,) = (folder := write_run(tmp_path / "run", shape)).glob("metrics/*")
    pd.read_parquet(part).assign(grad_norm=[0.575] * 60 + [929_863] + [0.575] * 59).to_parquet(part)
    view = show("wb.views.metric(run, 'grad_norm')", folder)
    plot = plot_in(view)
    (name,) = lines(plot)
    assert [hovered(plot, name, index)[-1] for index in (58, 60)] == ["0.575", "929,863"]
    pick(view, plot, "mean of 7 steps")
    assert hovered(plot, name, 58)[-1] == "0.575 as logged, 132,838 smoothed"


def test_a_widget_works_in_a_layout_of_ones_own(show):
    code = "import ipywidgets\nipywidgets.Tab([wb.views.entropy(run).widget, wb.views.credit(run).widget])"
    view = show(code, run := wb.recorded_run())
    controls.entropy(view, run)
    view.get_by_role("tab").last.click()
    press(control(view, "Step"), explorer := view.locator(".view"), "End")
    assert position(explorer, "Step") == "120"


def test_while_the_kernel_is_busy_a_label_still_names_what_is_drawn(show, page, tmp_path):
    view = show("display(wb.views.entropy(run), wb.views.credit(run))", wb.recorded_run())
    plot, explorer, flag = plot_in(view, 1), view.locator(".view"), tmp_path / "go on"
    expect(control(explorer, "Step")).to_have_attribute(
        "max", str(wb.recorded_run().tokens.step.nunique() - 1)
    )
    before = lines(plot), explorer.locator(".rollouts").inner_text()
    wait = f"import os, time\nwhile not os.path.exists({str(flag)!r}): time.sleep(0.05)"
    page.evaluate(
        f"code => void {SESSION}.session.kernel.requestExecute({{code}})",
        wait,
    )
    slide(view, plot, "Home")
    control(explorer, "Step").press("ArrowRight")  # That step is not embedded.
    expect(explorer.locator(".status")).to_have_text("Waiting for the kernel…")
    assert (caption(plot).text_content(), position(explorer, "Step")) == ("Step: 120", "1")
    assert (lines(plot), explorer.locator(".rollouts").inner_text()) == before
    flag.touch()
    expect(caption(plot)).to_have_text("Step: 1")
    assert position(settled(explorer), "Step") != "1" and lines(plot) != before[0]


@pytest.mark.parametrize("fresh", [False, True])
def test_training_shows_itself_and_its_advice_works_after_an_interrupt(live, page, tmp_path, fresh):
    cell = f"wb.train(preset='smoke', steps=99_999, checkpoint_every=5, {fresh=}, runs_dir='{tmp_path}')"
    view = page.locator(".jp-Cell-outputArea")

    def interrupted_after(steps):
        deadline = time.monotonic() + PATIENCE / 1000
        while int([0, *re.findall(r"Running.*Step (\d+) of", view.inner_text())][-1]) <= steps:
            assert time.monotonic() < deadline, view.inner_text()
            page.wait_for_timeout(100)
        live.command("notebook:interrupt-kernel")
        expect(view).to_contain_text("KeyboardInterrupt")
        live.wait()
        (folder,) = tmp_path.glob("grpo-*")
        return wb.load_run(folder).metrics

    live.start(cell)
    stopped = interrupted_after(5)
    expect(view).to_contain_text(f"Samples from step {len(stopped)}")
    assert lines(plot_in(view))["grpo"]["y"] == pytest.approx(list(stopped.accuracy), abs=1e-5)
    advice = view.locator("p", has_text="To go on")
    assert advice.inner_text().endswith("run this cell again.") != fresh
    live.start(advice.locator("code").inner_text() if fresh else cell)
    longer = interrupted_after(len(stopped))
    assert list(longer.step) == list(range(1, len(longer) + 1))
    assert longer.time_step[: len(stopped) - 5].equals(stopped.time_step[:-5])


def test_a_cell_that_trains_several_runs_keeps_one_figure_of_a_bounded_width(live, page, tmp_path):
    page.set_viewport_size({"width": 2560, "height": 2400})
    live.run(f"for name in ('nsr', 'rloo', 'grpo'): wb.train(name, preset='smoke', runs_dir='{tmp_path}')")
    view = page.locator(".jp-Cell-outputArea")
    expect(view.locator("p", has_text="Finished")).to_have_count(3)
    expect(view.locator(".legendtext")).to_have_text(["grpo", "rloo"])
    (rloo,) = map(wb.load_run, tmp_path.glob("rloo-*"))
    assert lines(plot_in(view))["rloo"]["y"] == pytest.approx(list(rloo.metrics.accuracy), abs=1e-5)
    assert plot_in(view).bounding_box()["width"] == 960
    page.set_viewport_size({"width": 1400, "height": 2400})


def test_explore_sorts_starts_a_run_compares_it_with_another_and_stops_it(show, six_runs, tmp_path):
    for run in six_runs:
        shutil.copytree(run.path, tmp_path / run.path.name)
    view = show("wb.explore(run)", tmp_path)
    seeds = view.locator("table").first.locator("tbody td:nth-child(2)")
    control(view, "Sort by").select_option(label="Seed")
    expect(seeds).to_have_text(list("221100"))
    control(view, "descending").uncheck()
    expect(seeds).to_have_text(list("001122"))

    control(view, "Preset").select_option(label="smoke")
    for label, value in {"Method": "rloo", "Steps": "many", "More settings": "checkpoint_every=5"}.items():
        control(view, label).fill(value)
    view.get_by_role("button", name="Start", exact=True).click()
    expect(view).to_contain_text("steps cannot be 'many'")
    control(view, "Steps").fill("100000")
    view.get_by_role("button", name="Start", exact=True).click()
    expect(view).to_contain_text(re.compile(r"rloo, seed 0 Running.*Step \d+ of 100000"), timeout=PATIENCE)
    control(view, "Compare with").select_option(label=six_runs[3].path.name)
    expect(plot_in(view).locator(".legendtext")).to_have_text(["rloo", "nsr"])
    assert lines(plot_in(view))["nsr"]["y"] == pytest.approx(list(six_runs[3].metrics.accuracy), abs=1e-5)

    view.get_by_role("button", name="Stop").click()
    expect(view).to_contain_text("rloo, seed 0 was stopped")
    expect(view.locator("tbody tr", has_text="rloo")).to_contain_text("interrupted")
    (stopped,) = map(wb.load_run, tmp_path.glob("rloo-*"))
    assert stopped.checkpoint_steps[-1] >= stopped.last_step - 1


def test_a_notebook_that_was_saved_shows_its_figures_with_no_kernel(page, address, home, jupyter_excused):
    notebook = Notebook(page, address, home / "saved.ipynb")
    view = notebook.show("import workbench as wb\nwb.views.entropy(wb.recorded_run())")
    slide(view, plot_in(view, 1), "Home", "Step: 1")
    page.evaluate("jupyterapp.shell.currentWidget.context.save()")
    page.evaluate(f"{SESSION}.shutdown()")
    assert (home / "saved.ipynb").stat().st_size < 400_000
    open_without_a_kernel(page, address, "saved.ipynb")
    assert lines(plot_in(view))["grpo"]["y"] == pytest.approx(
        list(wb.recorded_run().metrics.entropy), rel=1e-5
    )
    expect(caption(plot_in(view, 1))).to_have_text("Step: 1")


@pytest.fixture
def jupyter_excused(page):
    """Its own scripts complain of a kernel that is missing. Ours are inline, and so have no such address."""
    yield
    page.goto("about:blank")
    in_its_first_frame = re.compile(r"(.*\n)?.*/(static|api)/")
    page.errors[:] = [error for error in page.errors if not in_its_first_frame.match(error)]


ENDINGS = {
    "restart": "restartKernel()",
    "shutdown": "shutdown()",
    "crash": "session.kernel.requestExecute({code: 'import os; os._exit(1)'})",
}


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.usefixtures("jupyter_excused")
def test_a_view_outlives_the_page_and_then_its_kernel(page, address, home, ending):
    run, notebook = wb.recorded_run(), Notebook(page, address, home / f"{ending}.ipynb")
    view = notebook.show("import workbench as wb\nwb.views.credit(wb.recorded_run())")
    page.evaluate("jupyterapp.shell.currentWidget.context.save()")
    page.reload()
    expect(control(view, "Step")).to_have_attribute("max", str(run.tokens.step.nunique() - 1))
    page.evaluate(f"void {SESSION}.{ENDINGS[ending]}")
    expect(view.locator(".sampled")).to_contain_text("This is an embedded sample")
    if ending == "crash":
        page.locator(".jp-Dialog").get_by_role("button", name="Ok").click()
    press(control(view, "Step"), view, "End")
    assert position(view, "Step") == "120"


def open_without_a_kernel(page, address, name):
    page.goto(f"{address}/lab?token=test&reset")
    expect(page.locator(".jp-Launcher")).to_be_visible(timeout=PATIENCE)
    options = {"path": name, "kernelPreference": {"shouldStart": False, "canStart": False}}
    page.evaluate("(options) => void jupyterapp.commands.execute('docmanager:open', options)", options)
    expect(page.get_by_text("No Kernel").first).to_be_visible()


@pytest.mark.usefixtures("jupyter_excused")
def test_a_batch_notebook_needs_no_kernel_and_no_network(page, address, home, monkeypatch):
    for name, value in jupyter_environment(home).items():
        monkeypatch.setenv(name, value)
    cells = [
        "# Parameters\npreset = 'smoke'",
        "import workbench as wb\nruns = wb.experiment().train()",
        "wb.views.credit(wb.recorded_run())",
        "wb.views.pass_at_k(wb.recorded_run())",
    ]
    source = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    source.cells[0].metadata.tags = ["parameters"]
    nbformat.write(source, home / "source.ipynb")
    done = workbench("run", "source.ipynb", "-p", "runs_dir", "runs", cwd=home)
    assert done.returncode == 0, done.stderr
    (executed,), run = home.glob("runs/*/notebook.ipynb"), wb.recorded_run()

    open_without_a_kernel(page, address, str(executed.relative_to(home)))
    controls.explorer(settled(page.locator(".view.explorer")), run)
    controls.pass_at_k(settled(page.locator(".jp-Cell-outputArea").last), run)

    # As on a machine that did not run it.
    (home / "unsigned.ipynb").write_text(executed.read_text().replace("# Parameters", "# Changed"))
    open_without_a_kernel(page, address, "unsigned.ipynb")
    expect(last := page.locator(".jp-OutputArea", has_text="trust this notebook").last).to_contain_text(
        "at k = 32"
    )
    assert not page.locator(".view").count() and "grpo" in lines(plot_in(last))

    assert python("-m", "nbconvert", "--to", "html", executed, cold=True).returncode == 0
    # The page asks for plotly.js, and nbconvert's template for MathJax and require.js, which are left empty.
    page.route(re.compile("^https://"), lambda route: route.fulfill(body="", content_type="text/javascript"))
    plotly = {"body": get_plotlyjs(), "content_type": "text/javascript; charset=utf-8"}
    page.route(re.compile("^https://.*plotly"), lambda route: route.fulfill(**plotly, headers=FROM_ANYWHERE))
    page.goto(executed.with_suffix(".html").as_uri())
    controls.pass_at_k(settled(page.locator(".jp-Cell-outputArea").last), run)
    controls.explorer(settled(page.locator(".view.explorer")), run)
    page.unroute_all()


def test_lab_opens_on_the_tour(page, tmp_path):
    with jupyterlab(tmp_path) as address:
        page.goto(f"{address}/?token=test")
        expect(page.get_by_role("heading", name="A tour of the workbench")).to_be_visible(timeout=PATIENCE)
        expect(page.get_by_text(re.compile(r"\| Idle"))).to_be_visible(timeout=PATIENCE)
        page.evaluate("""async () => {
            const notebook = jupyterapp.shell.currentWidget.content;
            const trains = (cell) => cell.model.sharedModel.source.includes('## Train your own');
            notebook.activeCellIndex = notebook.widgets.findIndex(trains);
            await jupyterapp.commands.execute('notebook:run-all-above');
            await notebook.scrollToItem(0);
        }""")
        controls.explorer(settled(page.locator(".view.explorer").first), wb.recorded_run())
        page.goto("about:blank")


def test_an_edited_formula_changes_the_example_and_then_the_runs_credit(page, address, home, jupyter_excused):
    source = nbformat.read(ROOT / "notebooks/policy_gradient/dr_grpo.ipynb", 4)
    kept = (
        "import ",
        "# Parameters",
        "experiment.use(",
        "views.slider(",
        "experiment.train(",
        "views.credit(",
    )
    source.cells = [
        one for one in source.cells if one.cell_type == "code" and any(map(one.source.count, kept))
    ]
    source.cells[
        1
    ].source += f"\npreset, baseline = 'smoke', None\nprogress = False\nruns_dir = {str(home / 'runs')!r}"
    nbformat.write(source, home / "edited.ipynb")
    page.set_viewport_size({"width": 1400, "height": 3000})
    page.goto(f"{address}/lab/tree/edited.ipynb?token=test&reset")
    expect(page.get_by_text(re.compile(r"\| Idle"))).to_be_visible(timeout=PATIENCE)
    rule, example, _, explorer = (page.locator(".jp-Cell").nth(index) for index in range(2, 6))

    def run_all(name):
        page.evaluate("() => jupyterapp.commands.execute('notebook:run-all-cells').then(() => null)")
        expect(explorer.locator(".view .note").first).to_contain_text(f"{name}, seed 0")
        return lines(plot_in(example))[name]["y"], set(controls.colours(settled(explorer)))

    pushes, colours = run_all("dr_grpo")
    expect(rule).to_contain_text("Unedited")
    assert pushes == [1, -0.5, -0.5] and any(colour.startswith(controls.ORANGE) for colour in colours)
    rule.locator(".cm-line", has_text="return batch.reward - ").click()
    for key in ("End", "Shift+Home", "Delete"):
        page.keyboard.press(key)
    page.keyboard.insert_text("return batch.reward + 1")
    pushes, colours = run_all("dr_grpo_edited")
    assert pushes == [1, 0.5, 0.5] and all(colour.startswith(controls.BLUE) for colour in colours)
