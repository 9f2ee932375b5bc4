"""A run that is hard to show, and ways to read what a view holds."""

import base64
import dataclasses
import html
import json
import re
import zlib

import pandas as pd

import workbench as wb
from tests.training.test_fit import two_turns
from workbench.core.episode import Turn
from workbench.views.embedding import as_json
from workbench.views.plot import Plot
from workbench.views.token_view import TokenView
from workbench.views.view import NOTEBOOK_BYTES

HOSTILE = '</script><img src=x onerror="window.hacked=1"> $a$ {{ 7 * 7 }}'
# As a byte-level tokenizer splits them: a character in three tokens, and an accent after its letter.
AWKWARD = ["", "", "語", "  ", "e", "\u0301", "\n", HOSTILE]


def with_a_hint(context, problems):
    first, second, *rest = two_turns(context, problems)
    # Long enough for AWKWARD, whatever the model wrote.
    second = dataclasses.replace(
        second, turns=(Turn(second.turns[0].context, context.models.text.encode("1+" * 6)),)
    )
    problem = dataclasses.replace(first.problem, prompt=f"{first.problem.prompt} try +")
    prefix = context.models.text.encode(first.problem.solution[:2])
    (hinted,) = context.sample([problem], 1, prefixes=[prefix], origin="hinted")
    return [first, second, *rest, dataclasses.replace(hinted, group=first.group)]


def logs_a_column(batch):
    batch.log(doubt=batch.entropy - 0.5)
    return batch.reward - batch.group_mean(batch.reward)


def make_odd_run(folder):
    method = wb.method("dr_grpo").replace(name="odd", rollout=with_a_hint, credit=logs_a_column)
    run = wb.train(method, preset="smoke", steps=1, runs_dir=folder, progress=False)
    (part,) = run.path.glob("tokens/*")
    tokens = pd.read_parquet(part)
    tokens.loc[tokens.index[tokens.episode == 1][: len(AWKWARD)], "token"] = AWKWARD
    tokens.to_parquet(part)
    return run


def token_view(view):
    return next(leaf for leaf in view.leaves() if isinstance(leaf, TokenView))


def opening(view):
    return json.loads(as_json(token_view(view).opening()))


def answer(view, *question):
    return json.loads(as_json(token_view(view).ask(*question)))


def embedded(view):
    lines = zlib.decompress(base64.b64decode(token_view(view).state(NOTEBOOK_BYTES)["answers"])).splitlines()
    return {
        tuple(tuple(one) if isinstance(one, list) else one for one in key): value
        for key, value in map(json.loads, lines)
    }


def drawn(figure):
    """A plotly figure's lines, bars and dots by name, each with the ends that hovering gives."""
    found = {}
    for trace in (trace for trace in figure.data if trace.hoverinfo != "skip"):
        hovered = (
            {}
            if trace.customdata is None
            else dict(zip(("low", "high"), trace.customdata.T.tolist(), strict=False))
        )
        found.setdefault(trace.name, {"x": list(trace.x), "y": list(trace.y), **hovered})
    return found


def control_of(view, name):
    plots = (leaf for leaf in view.leaves() if isinstance(leaf, Plot))
    return next((plot, at, one) for plot in plots for at, one in enumerate(plot.controls) if one.name == name)


def moved(view, name, label):
    plot, index, control = control_of(view, name)
    plot.move_to((*plot.position[:index], control.labels.index(label), *plot.position[index + 1 :]))
    return view


def words(view):
    return " ".join(view.html(0).striptags().split())


def cells(view):
    """The text of each row of a view's tables."""
    rows = [re.findall(r"<td.*?</td>", row, re.S) for row in view.html(0).split("<tr")]
    return [[html.unescape(re.sub("<.*?>", "", cell)) for cell in row] for row in rows if row]


def each(column, count):
    """A column that is one value for all its tokens, spelt out."""
    return column if isinstance(column, list) else [column] * count
