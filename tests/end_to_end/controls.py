"""Move each view's controls, and hold what it shows to the run's own tables. Every kind of page uses them."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

import workbench as wb
from benchmarks.lab import settled
from tests.end_to_end.figures import caption, hovered, lines, pick, plot_in, slide, x_range, zoom
from tests.views.odd import HOSTILE

BLUE, ORANGE, CLEAR = "rgba(10, 132, 220", "rgba(226, 100, 0", "transparent"


def control(view, label):
    return view.get_by_label(label, exact=True).first


def choose(view, label, option):
    """`option` is a text or an index."""
    control(view, label).select_option(**{"label" if isinstance(option, str) else "index": option})
    settled(view)


def press(target, view, *keys):
    for key in keys:
        target.press(key)
        settled(view)


def position(view, label):
    return control(view, label).locator("..").locator("b").inner_text()


def colours(parent):
    return parent.locator(".text .token").evaluate_all("all => all.map(one => one.style.backgroundColor)")


def alpha(colour):
    return 0 if colour == CLEAR else float(colour.rstrip(")").split()[-1])


def number(text):
    return float(text.replace("−", "-").replace(",", "").removesuffix("%"))


def tip_rows(view):
    rows = view.locator(".tip tr").all_inner_texts()
    return [row.split("\t") for row in rows]


def shown_tokens(view, run):
    """The logged tokens of the step and problem that a view with a picker is on."""
    step, prompt = int(position(view, "Step").split()[0]), view.locator(".prompt").first.text_content()
    episodes = run.episodes[(run.episodes.step == step) & (run.episodes.prompt == prompt)]
    return episodes, run.tokens[(run.tokens.step == step) & run.tokens.episode.isin(episodes.episode)]


def explorer(view, run):
    def holds_the_run():
        episodes, tokens = shown_tokens(view, run)
        expect(view.locator(".rollouts .token")).to_have_count(len(tokens))
        assert view.locator(".reward").all_inner_texts() == [f"reward {one:g}" for one in episodes.reward]
        signs = [BLUE if one > 0 else ORANGE if one < 0 else CLEAR for one in tokens.credit]
        assert all(map(str.startswith, colours(view), signs))
        return episodes, tokens

    episodes, tokens = holds_the_run()
    seen = [colours(view)]
    for label in ("Log-prob", "KL to the reference", "Loss mask", "Clipping", "Entropy"):
        choose(view, "Colour by", label)
        assert colours(view) != seen[-1]
        seen.append(colours(view))
    assert np.corrcoef(tokens.entropy, list(map(alpha, seen[-1])))[0, 1] > 0.95
    choose(view, "Colour by", "Credit")

    view.locator(".rollouts .token").nth(2).hover()
    rows, token = tip_rows(view), tokens.iloc[2]
    assert number(dict(rows[:3])["Entropy"]) == pytest.approx(token.entropy, rel=0.06)
    likeliest = next(row for row in rows if row[2:] and "%" in row[2])
    assert likeliest[0] == token.top1_token.replace("\n", "↵")
    view.locator("h3").hover()

    for option, count in (("correct", episodes.correct.sum()), ("wrong", (~episodes.correct).sum())):
        choose(view, "Show", option)
        expect(view.locator(".rollouts .rollout")).to_have_count(int(count))
        assert all(option in text for text in view.locator(".rollouts .facts").all_inner_texts())
    choose(view, "Show", "tied")
    assert len(set(view.locator(".reward").all_inner_texts())) == 1
    choose(view, "Show", "truncated")
    assert set(view.locator(".stop").all_inner_texts()) <= {"cut off"}
    choose(view, "Show", "all")

    control(view, "Search").fill("no such text")
    expect(view.locator(".rollouts")).to_contain_text("No rollout here passes")
    control(view, "Search").fill("+")
    expect(view.locator(".found").first).to_have_text("+")
    assert all("+" in text for text in view.locator(".rollouts .text").all_inner_texts())
    control(view, "Search").fill("")
    settled(view)

    rollouts, visited = view.locator(".rollouts"), []
    for key in ("Home", "]", "n", "p", "["):
        press(control(view, "Problem") if key == "Home" else rollouts, view, key)
        visited.append(tuple(holds_the_run()[0][["step", "group"]].iloc[0]))
    assert visited[1][0] > visited[0][0] == visited[4][0] and visited[2] != visited[3]
    press(rollouts, view, "ArrowRight", "ArrowRight", "ArrowDown", "c")
    expect(view.locator(".rollout").nth(1).locator(".token").nth(1)).to_have_class(re.compile("cursor"))
    expect(view.locator(".tip")).to_contain_text("token 2")
    expect(control(view, "Colour by")).to_have_value("Entropy")


def awkward_text(view):
    """The explorer, on the odd run."""
    first, second = view.locator(".rollout").nth(0), view.locator(".rollout").nth(1)
    assert second.locator(".token").all_text_contents()[:5] == ["語", "␣␣", "e\u0301", "↵\n", HOSTILE]
    second.locator(".token").first.hover()
    expect(view.locator(".tip")).to_contain_text("tokens 1 to 3")
    assert view.page.evaluate("window.hacked") is None and not view.locator("img, mjx-container").count()
    assert first.locator(".given small").all_text_contents() == ["observation"]
    assert view.locator(".rollout").last.locator(".given small").all_text_contents() == ["hint", "given"]
    expect(first.locator(".given")).to_have_css("font-style", "italic")
    before = colours(view)
    choose(view, "Colour by", "doubt")
    assert colours(view) != before


def entropy(view, run):
    curves = plot_in(view)
    assert hovered(curves, "grpo", 40)[1:] == ["step 41", f"{run.metrics.entropy[40]:.6g}"]
    zoomed = zoom(curves)
    pick(view, curves, "mean of 7 steps")
    assert hovered(curves, "grpo", 60)[-1].startswith(f"{run.metrics.entropy[60]:.6g} as logged")
    assert x_range(curves) == zoomed
    at_a_step = plot_in(view, 1)
    expect(caption(at_a_step)).to_have_text(f"Step: {run.tokens.step.max()}")
    last, zoomed = lines(at_a_step)["grpo"], zoom(at_a_step)
    slide(view, at_a_step, "Home")
    expect(caption(at_a_step)).to_have_text("Step: 1")
    first = lines(at_a_step)
    assert last["y"] != first["grpo"]["y"] == first["grpo at step 1"]["y"] and x_range(at_a_step) == zoomed


def pass_at_k(view, run):
    """For the recorded run, whose curves cross."""
    solved, curves = run.evaluations.groupby(["step", "problem_id"]).correct.sum(), plot_in(view)
    expect(curves.locator(".shape-label-text")).to_contain_text("crosses at k =")
    zoomed, problems = zoom(curves), run.evaluations.groupby("category").problem_id.nunique()
    for step in (60, 120):
        slide(view, curves, "Home" if step == 60 else "End", f"step {step}")
        expected = [
            solved[step].map(lambda c, k=k: wb.pass_at_k(32, c, k)).mean() for k in (1, 2, 4, 8, 16, 32)
        ]
        assert lines(curves)["grpo"]["y"] == pytest.approx(expected, abs=1e-5)
    pick(view, curves, "add")
    added = run.evaluations.query("step == 120 and category == 'add'").correct.mean()
    assert lines(curves)["grpo"]["y"][0] == pytest.approx(added, abs=1e-5) and x_range(curves) == zoomed

    view = view.locator(".view.problems")
    for step in (60, 120):
        press(control(view, "Checkpoint"), view, "Home" if step == 60 else "End")
        lost, block = (solved[0] > 0) & (solved[step] == 0), view.locator(".block", has_text="lost:")
        expect(block.locator(".square")).to_have_count(int(lost.sum()))
    block.locator(".square").first.click()
    expect(view.locator(".sides figcaption").last).to_contain_text("Step 120: 0 of 32 correct")
    lost_prompts = run.evaluations.prompt[run.evaluations.problem_id.isin(lost.index[lost])]
    assert view.locator(".prompt").text_content() in set(lost_prompts)
    assert view.locator(".sides .list").first.locator(".right").count()
    choose(view, "Category", "add")
    assert view.locator(".square").count() == problems["add"]


def what_if(view, run):
    """For wb.what_if(run, "forking_tokens") on a GRPO run."""

    def column(index):
        cells = view.locator(f".cells > .cell:nth-child(3n + {index + 2})")
        return [colour != CLEAR for colour in colours(cells)]

    _, tokens = shown_tokens(view, run)
    assert column(0) == list(tokens.credit != 0) and 0 < sum(column(1)) < sum(column(0))
    before = view.locator(".mean").all_inner_texts()
    choose(view, "Colour by", "Credit × weight in the loss")
    assert view.locator(".mean").all_inner_texts() != before
    press(control(view, "keep_share"), view, "End")
    assert position(view, "keep_share") == "1" and sum(column(1)) == sum(column(0))
    view.locator(".cells .token").first.hover()
    assert [row[0] for row in tip_rows(view)] == ["as trained", "forking_tokens"]


def audit(view):
    names = plot_in(view).locator(".ytick").all_text_contents()
    assert {"grpo (constant)", "forking_tokens", "ceiling"} <= set(names)
    view = view.locator(".view.audit")
    before = colours(view)
    choose(view, "Response", control(view, "Response").locator("option").count() - 1)
    assert colours(view) != before
    truth, grpo, *_ = (colours(row) for row in view.locator(".rollout").all())
    assert len(set(grpo)) == 1 and len(truth) == len(grpo) > 1
    view.locator(".text .token").first.hover()
    assert [row[0] for row in tip_rows(view)][:3] == ["true advantage", "grpo", "forking_tokens"]


def diagnosis(view, run):
    expect(view.locator("h4")).to_contain_text(
        [f"from step {step}" for step in wb.diagnose(run).symptoms.step]
    )
    expect(view.locator("code", has_text="wb.resume(run, step=").first).to_be_visible()
    assert hovered(plot_in(view), "", 20)[-2:] == ["step 21", f"{run.metrics.accuracy[20]:.1%}"]
