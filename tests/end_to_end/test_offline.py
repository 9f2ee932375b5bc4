"""Views in an HTML file, with the network blocked."""

import shutil

import pandas as pd
import pytest
from playwright.sync_api import expect

import workbench as wb
from benchmarks.lab import chromium, settled
from benchmarks.long_runs import Shape, write_run
from tests.end_to_end import controls
from tests.end_to_end.controls import choose, control, press
from tests.end_to_end.figures import hovered, lines, plot_in, slide
from tests.helpers import write_jsonl
from tests.views.test_views import stored_views
from workbench.interop.importing.run import Request, import_run
from workbench.runs.run import Run

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def page():
    with chromium() as page:
        page.context.set_offline(True)
        yield page


@pytest.fixture
def report(page, tmp_path):
    """Opens a report, and gives a function that finds a view by its title."""

    def report(runs, *views):
        page.goto(wb.views.report(runs, tmp_path / "report.html", views=views).as_uri())
        return opened

    def opened(title):
        heading = page.get_by_role("heading", name=title, include_hidden=True)
        fold = page.locator("details", has=heading).last
        fold.evaluate("fold => (fold.open = true)")
        return settled(fold)

    page.errors.clear()
    page.requests.clear()
    yield report
    assert page.errors == [] and set(page.requests) == {(tmp_path / "report.html").as_uri()}


def test_a_report_holds_every_view_of_its_runs(report):
    run = wb.recorded_run()
    view = report(run)
    controls.explorer(view("Credit explorer"), run)
    expect(view("Credit explorer").locator(".sampled")).to_contain_text("This is an embedded sample")
    controls.entropy(view("Entropy over training"), run)
    controls.pass_at_k(view("Held-out pass@k"), run)
    collapsed = wb.recorded_run("collapsed")
    view = report(collapsed)
    controls.diagnosis(view("Diagnosis"), collapsed)
    explorer = view("Credit explorer")
    press(control(explorer, "Step"), explorer, "End")
    choose(explorer, "Show", "truncated")
    cut_off = int(controls.shown_tokens(explorer, collapsed)[0].truncated.sum())
    assert cut_off and explorer.locator(".stop").all_inner_texts() == ["cut off"] * cut_off


def test_several_runs_keep_their_colours_and_show_what_the_loss_hides(report, six_runs):
    view = report(six_runs)
    learning = plot_in(view("Is it learning?"))
    expect(learning.locator(".annotation-text")).to_contain_text(["Gradient norm", "Share of tied groups"])
    expect(learning.locator(".js-fill")).to_have_count(8)
    explorer = view("Credit explorer")
    choose(explorer, "Run", 5)
    _, tokens = controls.shown_tokens(explorer, six_runs[5])
    assert "".join(explorer.locator(".rollouts .token").all_text_contents()).replace("↵", "") == "".join(
        tokens.token
    )


def test_twenty_methods_have_a_colour_each_and_the_same_in_every_view(report, six_runs, tmp_path):
    names = [f"method_{index}" for index in range(20)]
    view = report([Run(shutil.copytree(six_runs[0].path, tmp_path / name), name) for name in names])
    titles = ("Is it learning?", "Entropy over training", "Held-out pass@k", "What it cost")
    seen = [
        [found[name]["colour"] for name in names] for found in (lines(plot_in(view(one))) for one in titles)
    ]
    assert len(set(seen[0])) == 20 and seen[1:] == seen[:-1]


@pytest.mark.parametrize("width", [1280, 800])
def test_the_first_screen_has_the_answer_its_figure_and_what_it_rests_on(report, six_runs, page, width):
    size = page.viewport_size
    page.set_viewport_size({"width": width, "height": 800})
    report(six_runs)
    for part in (page.locator(".answer"), plot_in(page.locator("section")), page.locator(".trust")):
        expect(part).to_be_in_viewport(ratio=1)
    assert page.evaluate(
        "document.body.scrollHeight < 1500 && document.documentElement.scrollWidth <= innerWidth"
    )
    page.set_viewport_size(size)


def test_a_name_in_a_figure_stays_text(report, page):
    name = "<a href='x'>a</a> <b>$c$ %{y}"
    shown = wb.views.lines(pd.DataFrame({name: [1, 2]}), title="Named", y_title=name)
    plot = plot_in(report(wb.recorded_run(), shown)("Named"))
    expect(plot.locator(".legendtext, .ytitle")).to_have_text([name, name])
    assert hovered(plot, *lines(plot), 0)[0] == name and not plot.locator("svg a").count()


def test_the_explorer_draws_turns_tool_calls_and_the_grid(report, train):
    run = train("gigpo", task="grid")
    explorer = report(run)("Credit explorer")
    episodes, _ = controls.shown_tokens(explorer, run)
    turns = run.turns.merge(episodes[["step", "episode"]])
    expect(explorer.locator(".turn .observed")).to_have_text(list(turns.observation))
    expect(explorer.locator(".board path.move")).to_have_count(int(turns.valid.sum()))
    expect(explorer.locator(".board .move.up")).to_have_count(int((turns.credit > 0).sum()))
    run = train("grpo", task="search")
    explorer = report(run)("Credit explorer")
    calls = controls.shown_tokens(explorer, run)[0].tool_calls.sum()
    expect(explorer.get_by_text("calls search")).to_have_count(int(calls))
    expect(explorer.locator(".observed").first).to_contain_text("<result>")


def test_a_report_carries_what_probes_computed(report, probed_run):
    run = probed_run
    fork = wb.fork(run, episode=0, position=1)
    second = fork.ask("fork", 0, 1, 9, 2, 2, 16)
    audit = wb.audit(run, "forking_tokens", problems=4, samples=8)
    view = report(run, wb.what_if(run, "forking_tokens"), fork, audit)
    controls.what_if(view("What if"), run)
    controls.audit(view("Credit audit"))
    shown = view("Fork")
    expect(shown.locator(".verdict")).to_contain_text(f"{second['correct']} of 16 succeed")
    choose(shown, "Computed forks", 0)
    expect(shown.locator(".verdict")).to_contain_text("of 32 succeed")
    shown.locator(".rollouts .token").last.click()
    expect(shown.locator(".fork-result")).to_have_text("Sampling from a token needs a live kernel.")


def test_model_text_stays_text(report, odd_run):
    controls.awkward_text(report(odd_run)("Credit explorer"))


def test_the_tree_shows_every_node_as_text_and_a_click_gives_its_path(report, train):
    run = train("alphamath", task="sums")
    view = report(run)
    nodes = run.at("trees", 2).query("search == 'step beam, 1'")
    largest = nodes.groupby("problem_id", sort=False).size().idxmax()
    nodes, tree = nodes[nodes.problem_id == largest], view("Search trees")
    assert sorted(tree.locator(".step").all_text_contents()) == sorted(["start", *nodes.text.str.strip()[1:]])
    tree.locator(".node.taken").last.click()
    expect(tree.locator(".opened")).to_have_text("".join(nodes.text[nodes.chosen]))
    choose(tree, "Search", "training, step 1")
    expect(tree.locator(".node").first).to_contain_text("visits")
    expect(plot_in(view("Accuracy against tokens spent")).locator(".legend")).to_contain_text(
        "pass@k ceiling"
    )


def test_a_response_that_is_too_long_to_embed_says_so(report, tmp_path):
    shape = Shape(steps=1, logged=1, groups=1, longest=9000, steps_per_part=1, problems=3, samples=2)
    view = report(write_run(tmp_path / "run", shape))("Credit explorer")
    view.locator(".rollout").last.scroll_into_view_if_needed()
    expect(view.locator(".cut").last).to_contain_text("tokens here were not embedded")
    assert view.locator(".token").count() > 1000


def test_unfinished_runs_give_views_that_say_so(report, unfinished_runs, page):
    for name, run in unfinished_runs.items():
        report(run, *stored_views(run)[-2:])
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        expect(page.locator(".view")).to_have_count(3 + (name != "blank"))
        text = "\n".join(
            settled(view).inner_text() for view in page.locator(".view").all()
        ) + page.inner_text("body")
        assert not {"NaN", "undefined", "null"} & set(text.split())
        assert ("No tokens have been logged" in text) == (name in ("no steps", "blank"))
        assert not any(page.locator(".status").all_inner_texts())


def test_a_mechanisms_slider_and_the_dark_scheme(report, page):
    shown = wb.views.slider(lambda a: {"y": [a, 1]}, [1, 2, 3], name="a", x=["p", "q"], title="Mechanism")
    mechanism = report(wb.recorded_run(), shown)("Mechanism")
    slide(mechanism, plot := plot_in(mechanism), "End", "a: 3")
    assert lines(plot)["y"]["y"] == [3, 1]
    view = page.locator("body")
    expect(view).to_have_css("background-color", "rgb(255, 255, 255)")
    page.emulate_media(color_scheme="dark")
    expect(view).to_have_css("background-color", "rgb(21, 23, 26)")
    page.emulate_media(color_scheme="light")


def test_an_import_is_browsed_without_tokens_and_a_report_prints_without_controls(report, page, tmp_path):
    rows = [{"prompt": "p", "responses": ["a <b>c</b>\nd", "e"], "correct": [True, False]}]
    view = report(import_run(Request(write_jsonl(tmp_path / "theirs.jsonl", rows)), tmp_path / "runs"))
    explorer = view("Credit explorer")
    assert explorer.locator(".rollouts .token").all_text_contents() == ["a", " <b>c</b>", "↵\n", "d", "e"]
    expect(view("Held-out pass@k")).to_contain_text("50.0% at k = 1")
    assert not {"NaN", "undefined", "null", "None", "discarded"} & set(explorer.inner_text().split())
    page.emulate_media(media="print")
    expect(explorer.locator("input[type=search]")).to_be_hidden()
    page.emulate_media(media="screen")


def test_a_preview_shows_the_prompt_and_each_problems_responses_as_text(report, probed_run, micro):
    rows = [{"question": f"<b>Make {n}</b> from 1,{n}</script>", "answer": n} for n in range(2, 30)]
    settings = {"preset": "smoke", "model": micro, "task": rows, "max_new_tokens": 8}
    seen = wb.preview(problems=3, rewards=["task", lambda response: len(response)], **settings)
    view = report(probed_run, seen)("Before training")
    assert view.locator(".rendered").text_content() == seen.prompt
    choose(view, "Problem", 2)
    last = seen.samples.tail(4)
    assert view.locator(".rollout .text").all_text_contents() == last.response.tolist()
    assert view.locator(".reward").all_text_contents()[2::3] == [
        f"lambda {len(one)}" for one in last.response
    ]
