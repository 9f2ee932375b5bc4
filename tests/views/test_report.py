import csv
import html
import io
import re
import shlex
import shutil
from xml.etree import ElementTree

import pandas as pd
import pytest
from markdown_it import MarkdownIt

import workbench as wb
from tests.analysis.test_comparison import planted
from tests.helpers import edit_json, python
from tests.views.odd import drawn
from workbench.analysis.arms import arms
from workbench.analysis.cautions import cautions, command_for
from workbench.analysis.findings import answer
from workbench.cli.commands import _target_and_parameters
from workbench.runs.run import Run
from workbench.sweeps.jobs import prepare
from workbench.views.formats import as_csv, latex

AWKWARD = "=1+1 | *a* _b_ <i>&amp; [c](d) `e` $f$ \\input{g} 50% #h ~^"


@pytest.fixture(scope="module")
def exported(six_runs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    runs = [Run(run.path, AWKWARD if run.name == "nsr" else None) for run in six_runs]
    wb.views.report(runs, folder / "report.html", title=AWKWARD, tables=folder, figures=folder)
    return folder, wb.compare(runs)


@pytest.mark.slow
def test_the_csv_holds_the_comparison_and_the_seeds_that_it_averages(exported):
    folder, expected = exported
    results, seeds = (pd.read_csv(folder / f"{name}.csv") for name in ("results", "seeds"))
    numbers = expected.select_dtypes("number").columns
    pd.testing.assert_frame_equal(results[numbers], expected[numbers], atol=1e-8)
    means = seeds.groupby("method", sort=False)["pass@1"].mean()
    assert means.tolist() == pytest.approx(expected[expected.metric == "pass@1"]["mean"].tolist())
    assert means.index[-1] == f"'{AWKWARD}" and seeds.seed.tolist() == [0, 1, 2] * 3
    assert pd.read_csv(folder / "claims.csv").metric.tolist() == ["pass@1", "pass@k"]


@pytest.mark.parametrize("text", ["=1", "+1", "-1", "@a", " =1", "\t1", 'a,"b"\nc'])
def test_no_text_in_a_csv_is_a_formula(text):
    _, (cell, number) = csv.reader(io.StringIO(as_csv(pd.DataFrame({"text": [text], "number": [-1.5]}))))
    assert (cell, number) == (text if text[0] == "a" else f"'{text}", "-1.5")


@pytest.mark.slow
def test_markdown_shows_a_name_as_it_was_typed(exported):
    page = (
        MarkdownIt("commonmark")
        .enable(["table", "strikethrough"])
        .render((exported[0] / "results.md").read_text())
    )
    cells = [html.unescape(cell) for cell in re.findall(r"<(?:td|h1)>(.*?)</", page)]
    assert cells.count(AWKWARD) == 6 and not re.search(r"<(i|em|a)\b", page)


@pytest.mark.slow
def test_latex_has_no_command_of_the_users(exported):
    assert (
        latex(r"a_b\input{c} 5% & $x$ [y] −1") == r"a\_b\textbackslash{}input\{c\} 5\% \& \$x\$ {[}y{]} $-$1"
    )
    text = (exported[0] / "results.tex").read_text()
    assert text.count(latex(AWKWARD)) == 5 and r"\input" not in text and text.isascii()


def test_each_figure_is_a_column_wide_draws_every_seed_and_has_its_numbers(exported, six_runs):
    folder = exported[0]
    names = {path.stem for path in folder.glob("*.svg")}
    assert {
        "differences",
        "pass_at_k",
        "accuracy_by_tokens",
        "accuracy_by_seconds",
        "entropy_in_training",
    } < names
    for name in names:
        pdf, table = (folder / f"{name}.pdf").read_bytes(), pd.read_csv(folder / f"{name}.csv")
        assert (
            re.search(rb"/MediaBox \[0 0 23[78]", pdf)
            and b"Type3" not in pdf
            and set(table.seed) == {0, 1, 2}
        )
        lines = ElementTree.parse(folder / f"{name}.svg").iter("{http://www.w3.org/2000/svg}path")
        thin = sum("stroke-width: 0.5px" in line.get("style", "") for line in lines)
        assert name == "differences" or thin == 3 * table.method.nunique()
    drawn = pd.read_csv(folder / "entropy_in_training.csv").query("method == 'grpo' and seed == 1")
    assert drawn.entropy.tolist() == pytest.approx(six_runs[1].metrics.entropy.tolist())


@pytest.mark.slow
def test_figures_need_neither_a_display_nor_torch(six_runs, tmp_path):
    command = ["-X", "importtime", "-m", "workbench", "report", six_runs[0].path, "--figures", "out"]
    done = python(*command, cwd=tmp_path, DISPLAY="")
    assert (tmp_path / "out/pass_at_k.pdf").exists() and " torch" not in done.stderr


@pytest.mark.slow
def test_cost_counts_discarded_tokens_and_joins_seeds_that_end_at_different_steps(train):
    runs = [train("dapo", seed=seed, token_budget=3000, eval_every=1) for seed in range(2)]
    by_steps, by_tokens, by_time = (drawn(figure)["dapo"] for figure in wb.views.cost(runs).figures.values())
    spent = [run.episodes.length.sum() for run in runs]
    assert by_tokens["x"][-1] == sum(spent) / 2 > runs[0].episodes.query("trained").length.sum()
    assert by_steps["x"][-1] == sum(run.last_step for run in runs) / 2
    assert by_time["x"][-1] == pytest.approx(sum(run.metrics.time_step.sum() for run in runs) / 2)
    assert by_tokens["y"][-1] == pytest.approx(wb.compare(runs)["mean"][1])


def test_the_forest_plot_draws_the_verdicts_own_interval(six_runs):
    row = wb.compare(six_runs).query("method == 'nsr'").iloc[0]
    (dot,) = map(dict, drawn(wb.views.forest(six_runs).figures["pass@1"]).values())
    expected = [100 * row[f"difference{end}"] for end in ("_low", "", "_high")]
    assert [dot[key][0] for key in ("low", "x", "high")] == pytest.approx(expected)


def test_many_methods_get_a_few_sentences(six_runs, tmp_path):
    runs = [
        Run(run.path, name)
        for name, correct in (("good", True), ("bad", False), ("same", None), ("grpo", None))
        for run in planted(six_runs[:3], tmp_path / name, None if correct is None else "grpo", correct)
    ]
    for run in runs[3:]:
        for part in run.path.glob("evaluations/*"):
            table = pd.read_parquet(part)
            table.assign(
                correct=(table["sample"] < 1 + (table.problem_id != table.problem_id.min()))
                & (run.name != "bad")
            ).to_parquet(part)
    said = repr(wb.views.verdicts(runs))
    assert (
        "good (+53.1 points) beats grpo; bad (−46.9 points) is worse than grpo; "
        "same (0.0 points) is not testable here, since what sets it apart never acted." in said
    )
    assert "Against grpo, pass@1 is better for good (+53.1 points); worse for bad (−46.9 points); " in said


@pytest.mark.slow
def test_an_open_case_says_what_could_be_detected_and_a_claim_says_its_scale(six_runs, tmp_path):
    page = wb.views.report(six_runs, tmp_path / "report.html", baseline="grpo").read_text()
    size = 100 * wb.compare(six_runs).query("method == 'nsr'").detectable.iloc[0]
    assert f"would detect a pass@1 difference from grpo of {size:.1f} points" in page
    assert "at this scale, with the micro model" in page and "neither confirm nor refute" in page
    assert f"<pre>workbench report {six_runs[0].path} " in page


def test_a_runs_command_trains_that_very_run(train):
    run = train(
        "dapo", clip_high=0.3, token_budget=300, system_prompt="it's $HOME", chat_template_kwargs={"a": False}
    )
    target, parameters = _target_and_parameters(shlex.split(command_for(run))[2:], "")
    job = prepare(target, parameters | {"runs_dir": str(run.path.parent)})
    assert wb.train(job.method, **job.settings.model_dump()).path == run.path


def test_the_opening_sentence_says_what_a_difference_cost_unless_the_budgets_were_alike(train):
    short, alike, longer = train(), train("psr"), train("nsr", steps=6)
    ratio = longer.episodes.length.sum() / short.episodes.length.sum()
    found = grpo, _, nsr = arms([short, alike, longer])
    assert re.search(rf"nsr \(\S+ points on {ratio:.1f} times the tokens\)", answer(found, grpo))
    assert re.search(r"psr \(\S+ points\)", answer(found, grpo))
    assert re.search(rf"grpo \(\S+ points on {1 / ratio:.0%} of the tokens\)", answer(found, nsr))


def test_cautions_name_unequal_budgets_a_moved_end_and_other_code(train):
    short, longer = train(), wb.resume(train("nsr"), steps=6)
    edit_json(short.path / "run.json", determinants=short.info["determinants"] | {"training_code": "older"})
    said = " ".join(cautions([wb.load_run(short.path), longer]))
    ratio = longer.episodes.length.sum() / short.episodes.length.sum()
    assert "differ in steps: 2 for grpo; 6 for nsr" in said and "training code" in said
    assert (
        "not fixed beforehand" in said and f"nsr generated {ratio:.1f} times as many tokens as grpo" in said
    )


def test_sections_with_one_heading_say_how_they_differ_and_who_the_baseline_is(train):
    said = repr(wb.views.verdicts([train(), train("nsr", max_new_tokens=8)], "grpo"))
    assert "with those of grpo in another section: here eval_max_new_tokens is 8, not 10." in said
    assert "grpo has no row here, so the untrained model is the baseline." in said


def flip_a_byte(part):
    contents = bytearray(part.read_bytes())
    contents[60:70] = bytes(byte ^ 255 for byte in contents[60:70])
    part.write_bytes(contents)


DAMAGE = {
    "a cut manifest": lambda folder: (folder / "run.json").write_text('{"format_v'),
    "no manifest": lambda folder: (folder / "run.json").unlink(),
    "no settings": lambda folder: edit_json(folder / "run.json", settings=[]),
    "a newer format": lambda folder: edit_json(folder / "run.json", format_version=99),
    "an empty part": lambda folder: next(folder.glob("episodes/*")).write_bytes(b""),
    "a flipped byte": lambda folder: flip_a_byte(next(folder.glob("evaluations/*"))),
    "a flipped byte in the tokens": lambda folder: flip_a_byte(next(folder.glob("tokens/*"))),
    "a lost column": lambda folder: pd.DataFrame({"step": [1]}).to_parquet(next(folder.glob("metrics/*"))),
    **{
        f"no {name}": lambda folder, name=name: shutil.rmtree(folder / name)
        for name in ("metrics", "evaluations", "episodes")
    },
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_run_is_named_and_left_out(six_runs, tmp_path, damage, capsys):
    victim, *_ = planted(six_runs[:3], tmp_path / "runs", None, None)
    DAMAGE[damage](victim.path)
    page = wb.views.report(tmp_path / "runs", tmp_path / "report.html", tables=tmp_path).read_text()
    assert f"Left out: {victim.path}" in page and f"Left out: {victim.path}" in capsys.readouterr().err
    assert set(pd.read_csv(tmp_path / "seeds.csv").seed) == {1, 2}
    with pytest.raises(
        wb.WorkbenchError, match="Upgrade the workbench" if "newer" in damage else "is damaged"
    ):
        wb.views.report(victim.path, tmp_path / "alone.html")


@pytest.mark.parametrize("part", ["evaluations/*", "checkpoints/*/weights.safetensors"])
def test_a_damaged_run_is_trained_again_beside_itself(train, part, capsys):
    run = train()
    next(run.path.glob(part)).write_text("cut")
    edit_json(run.path / "run.json", status="running" if "check" in part else "finished")
    assert (again := train()).path != run.path and "is damaged" in capsys.readouterr().err
    assert train().path == again.path and next(run.path.glob(part)).read_text() == "cut"
