"""A chart in our few words, and the plotly traces and axes that draw it.

A series has `name`, `colour`, `x`, `y`, and optionally `low`, `high`, `dash`, `notes` and a `mark`: line,
path, bars, dots, or for single seeds thin and seeds. A line that is smoothed also has the `logged` values.
An axis has `label`, and optionally `percent`, `zero`, `whole`, `log` (a base), `range`, `ticks` and `names`.
Names on the y axis make rows, whose intervals lie along x.
"""

import html
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from workbench.views.responses import shortened
from workbench.views.theme import INK

Chart = dict[str, Any]
_DASHES = ("solid", "dash", "dot", "dashdot")
_MOST_MARKERS, _MOST_BANDS, _LONGEST_NAME = 30, 4, 44
_GRID = "rgba(128,128,128,0.2)"


def chart(
    series: Iterable[dict[str, Any]],
    *,
    x: dict[str, Any],
    y: dict[str, Any],
    title: str = "",
    rules: Iterable[dict[str, Any]] = (),
) -> Chart:
    """`rules` are vertical lines, each with `x`, `label`, and optionally `colour` and `below`."""
    return {"title": title, "x": x, "y": y, "series": list(series), "rules": list(rules)}


def name_of(chart: Chart) -> str:
    """A chart under a heading may have a `name`, which is not drawn, in place of a title."""
    return str(chart["title"] or chart["name"])


def has_rows(chart: Chart) -> bool:
    return bool(chart["y"].get("names"))


def ends(chart: Chart) -> list[str]:
    """Say where each series begins and ends."""
    subject = name_of(chart)
    values = {series["name"]: [y for y in series["y"] if y == y] for series in chart["series"]}
    said = (f"{name}, {subject}: from {y[0]:.3g} to {y[-1]:.3g}" for name, y in values.items() if y and name)
    return [] if has_rows(chart) else list(said)


def literal(text: str) -> str:
    """Escape what plotly would read as a tag, as maths or as a template's field."""
    return html.escape(text, quote=False).replace("$", "&#36;").replace("%{", "%&#123;")


def traces_of(chart: Chart) -> Iterator[dict[str, Any]]:
    peers = list(dict.fromkeys(series["name"] for series in chart["series"] if series["name"]))
    for series in chart["series"]:
        x, y = (np.asarray(series[axis], float) for axis in "xy")
        if has_rows(chart) and series["name"]:  # Side by side within their row.
            y = y + 0.7 * (peers.index(series["name"]) - (len(peers) - 1) / 2) / len(peers)
        name = literal(series["name"])
        trace = {"type": "scatter", "name": name, "legendgroup": name, "x": x, "y": y}
        mark = series.get("mark", "line")
        if "low" in series:
            low, high = (np.asarray(series[end], float) for end in ("low", "high"))
            if mark == "line" and (known := np.isfinite(low + high)).sum() > 1:
                opacity = 0.16 if len(peers) <= _MOST_BANDS else 0.06
                yield trace | _band(x[known], low[known], high[known], series["colour"], opacity)
            else:
                axis, centre = ("x", x) if has_rows(chart) else ("y", y)
                whiskers = {"array": high - centre, "arrayminus": centre - low, "width": 0}
                trace[f"error_{axis}"] = whiskers | {"color": series["colour"]}
        yield trace | _look(mark, series, len(x)) | _hover(chart, series)


def _band(x: np.ndarray, low: np.ndarray, high: np.ndarray, colour: str, opacity: float) -> dict[str, Any]:
    outline = {"x": np.append(x, x[::-1]), "y": np.append(high, low[::-1]), "mode": "none", "fill": "toself"}
    return outline | {"fillcolor": colour, "opacity": opacity, "hoverinfo": "skip", "showlegend": False}


def _look(mark: str, series: dict[str, Any], count: int) -> dict[str, Any]:
    marker: dict[str, Any] = {"color": series["colour"]}
    line = marker | {"dash": _DASHES[series.get("dash", 0)]}
    match mark:
        case "bars":
            return {"type": "bar", "marker": marker}
        case "dots":
            return {"mode": "markers", "marker": marker | {"size": 9, "line": {"color": "white", "width": 1}}}
        case "seeds":
            seeds = {"size": 6, "symbol": "circle-open"}
            return {"mode": "markers", "marker": marker | seeds, "showlegend": False}
        case "thin":
            return {"mode": "lines", "line": line | {"width": 0.5}, "opacity": 0.4, "showlegend": False}
        case "path":
            sizes = [10 if place in (0, count - 1) else 5 for place in range(count)]
            symbols = ["circle" if place else "circle-open" for place in range(count)]
            return {
                "mode": "lines+markers",
                "line": line,
                "marker": marker | {"size": sizes, "symbol": symbols},
            }
    mode = "lines+markers" if count <= _MOST_MARKERS else "lines"
    return {"mode": mode, "line": line | {"width": 1.8}, "marker": marker | {"size": 5}}


def _hover(chart: Chart, series: dict[str, Any]) -> dict[str, Any]:
    along, measured = "yx" if has_rows(chart) else "xy"
    columns: list[str] = [name for name in ("low", "high", "logged") if name in series]

    def field(name: str) -> str:
        return f"%{{customdata[{columns.index(name)}]:{_number_format(chart[measured])}}}"

    value = f"%{{{measured}}}"
    spread = f" ({field('low')} to {field('high')})" if "low" in series else ""
    told = f"{field('logged')} as logged, {value} smoothed" if "logged" in series else value + spread
    names, notes = chart[along].get("names"), series.get("notes")
    if names:
        places = [names[round(place)] for place in series[along]]
        notes = [", ".join(pair) for pair in zip(places, notes, strict=True)] if notes else places
    where = "" if names else f"{literal(chart[along].get('label', ''))} %{{{along}}}"
    lines = [literal(series["name"]), "%{hovertext}" * bool(notes), where, f"<b>{told}</b>"]
    hover: dict[str, Any] = {"hovertemplate": "<br>".join(filter(None, lines)) + "<extra></extra>"}
    if columns:
        hover["customdata"] = np.column_stack([np.asarray(series[name], float) for name in columns])
    if notes:
        hover["hovertext"] = list(map(literal, notes))
    return hover


def _number_format(axis: dict[str, Any]) -> str:
    return ".1%" if axis.get("percent") else ",.6~r"


def axis_of(chart: Chart, which: str) -> dict[str, Any]:
    given = chart[which]
    axis: dict[str, Any] = {
        "title": {"text": literal(given.get("label", "")), "standoff": 6, "font": {"size": 12}},
        "hoverformat": _number_format(given),
        "gridcolor": _GRID,
        "zerolinecolor": INK if has_rows(chart) else _GRID,
        # Making room lays the figure out twice, and only names can need it.
        "automargin": bool(given.get("names")),
        "ticklabelstandoff": 3,
    }
    if names := given.get("names"):
        ticks = [literal(shortened(name, _LONGEST_NAME)) for name in names]
        edges = [-0.5, len(names) - 0.5]
        axis |= {"tickvals": list(range(len(names))), "ticktext": ticks, "zeroline": False}
        return axis | {"range": edges[::-1] if which == "y" else edges, "showgrid": which == "y"}
    values = np.concatenate([[], *(np.asarray(series[which], float) for series in chart["series"])])
    values = values[np.isfinite(values)]
    if given.get("percent"):
        axis["tickformat"] = "~%"
    if given.get("zero"):
        axis["rangemode"] = "tozero"
    if given.get("whole") and len(values) and np.ptp(values) < 6:
        axis["dtick"] = 1
    if base := given.get("log"):
        axis |= {"type": "log", "exponentformat": "power" if base == 10 else "none"}
        if base == 2 and (values > 0).any():
            powers = np.log2([values[values > 0].min(), values.max()]).round()
            axis["tickvals"] = 2 ** np.arange(powers[0], powers[1] + 1)
        elif (values > 0).any() and values.max() > 30 * values[values > 0].min():
            axis["dtick"] = 1
    if given.get("ticks"):
        axis |= {"tickvals": given["ticks"], "ticktext": [f"{tick:g}" for tick in given["ticks"]]}
    if (limits := given.get("range")) is not None and limits[0] < limits[1]:
        low, high = np.log10(limits) if base else limits
        axis["range"] = [low - 0.04 * (high - low), high + 0.04 * (high - low)]
    return axis


def shapes_of(chart: Chart, suffix: str) -> Iterator[dict[str, Any]]:
    """Draw the chart's rules, on the axes whose names end in `suffix`."""
    for place, rule in enumerate(chart["rules"]):
        colour = rule.get("colour", INK)
        label: dict[str, Any] = {
            "text": literal(rule["label"]),
            "font": {"color": colour, "size": 11},
            "textangle": 0,
        }
        if rule.get("below"):  # To the right of its foot, one above another.
            label |= {"textposition": "start", "xanchor": "left", "yanchor": "bottom"}
            label["text"] += "<br> " * place
        else:
            label |= {"textposition": "end", "xanchor": "right", "yanchor": "top"}
        yield {
            "type": "line",
            **{"xref": f"x{suffix}", "x0": rule["x"], "x1": rule["x"]},
            **{"yref": f"y{suffix} domain", "y0": 0, "y1": 1},
            "line": {"color": colour, "width": 1.2, "dash": "dot"},
            "label": label,
        }
