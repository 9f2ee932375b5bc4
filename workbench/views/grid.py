"""Charts as one plotly figure: one or two to a row, over one legend."""

import math
import textwrap
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from workbench.views.charts import Chart, axis_of, has_rows, literal, shapes_of, traces_of
from workbench.views.theme import INK

# The dictionary that `go.Figure` takes. Making one checks each value, which is too slow for a slider.
Figure = dict[str, Any]
CLEAR = "rgba(0,0,0,0)"
# In pixels.
_HEIGHT, _BETWEEN_ROWS, _TITLE, _CAPTION, _AXIS, _LEGEND_ROW = 200, 92, 28, 28, 50, 20
_LEGEND_CHARACTERS = 90
_COLUMNS = ([0, 0.43], [0.57, 1])
# Plotly cannot wrap a title to the room that it has, and half of a narrow notebook holds about this much.
_TITLE_CHARACTERS, _TITLE_LINE = 25, 15


def figure_of(charts: Sequence[Chart], caption: str = "", *, headroom: int = 0) -> Figure:
    """`caption` stands at the top, and `headroom` pixels are left free under it."""
    rows = _rows(charts)
    heights = [max(map(_height, row)) for row in rows]
    whole = sum(heights) + _BETWEEN_ROWS * (len(rows) - 1)
    tops = accumulate((height + _BETWEEN_ROWS for height in heights), initial=0)
    layout: dict[str, Any] = {"annotations": [], "shapes": []}
    traces: list[dict[str, Any]] = []
    for row, height, top in zip(rows, heights, tops, strict=False):
        for column, chart in enumerate(row):
            suffix = str(len(layout["annotations"]) + 1) if layout["annotations"] else ""
            across = _COLUMNS[column] if len(rows[0]) > 1 else [0, 1]
            down = [max(0, 1 - (top + height) / whole), 1 - top / whole]
            layout[f"xaxis{suffix}"] = axis_of(chart, "x") | {"anchor": f"y{suffix}", "domain": across}
            layout[f"yaxis{suffix}"] = axis_of(chart, "y") | {"anchor": f"x{suffix}", "domain": down}
            layout[f"yaxis{suffix}"]["showticklabels"] = not (column and has_rows(chart))
            layout["annotations"].append(_title(_lines(chart, len(rows[0])), across[0], down[1]))
            layout["shapes"] += shapes_of(chart, suffix)
            traces += (trace | {"xaxis": f"x{suffix}", "yaxis": f"y{suffix}"} for trace in traces_of(chart))
    names = _listed_once(traces)
    above = title_height(layout) + _CAPTION * bool(caption) + headroom
    below = _AXIS + _LEGEND_ROW * legend_rows(names, _LEGEND_CHARACTERS) + 10 * bool(names)
    layout |= {
        "template": {},
        "title": {
            "text": literal(caption),
            "x": 0.005,
            "y": 1,
            "yanchor": "top",
            "pad": {"t": 8},
            "font": {"size": 13, "weight": 600},
        },
        "height": above + max(whole, 0) + below,
        "margin": {"l": 64, "r": 16, "t": above, "b": below},
        "font": {"color": INK, "size": 12, "family": "system-ui, sans-serif"},
        "paper_bgcolor": CLEAR,
        "plot_bgcolor": CLEAR,
        "showlegend": bool(names),
        "legend": {
            "orientation": "h",
            "x": 0,
            "y": 0,
            "yref": "container",
            "yanchor": "bottom",
            "tracegroupgap": 0,
            "maxheight": below,
        },
        "modebar": {"bgcolor": CLEAR, "color": INK, "activecolor": INK},
        "hoverdistance": 60,
        # While this stays the same, plotly keeps a person's zoom and hidden series through each redrawing.
        "uirevision": "kept",
    }
    return {"data": traces, "layout": layout}


def title_height(layout: dict[str, Any]) -> int:
    """Give the pixels that the first row's titles take."""
    breaks = (title["text"].count("<br>") for title in layout["annotations"][:2])
    return _TITLE + _TITLE_LINE * int(max(breaks, default=0))


def legend_rows(names: Sequence[str], characters: int) -> int:
    """Estimate the rows of a legend that has room for so many characters across. A swatch takes eight."""
    return math.ceil(len(names) / max(1, characters // (8 + max(map(len, names), default=0))))


def _rows(charts: Sequence[Chart]) -> list[list[Chart]]:
    """Pair the charts. Rows' names need the margin, so on the right they must be those on the left."""
    rows: list[list[Chart]] = []
    for chart in charts:
        has_room = rows and len(rows[-1]) == 1
        if has_room and (not has_rows(chart) or chart["y"]["names"] == rows[-1][0]["y"].get("names")):
            rows[-1].append(chart)
        else:
            rows.append([chart])
    return rows


def _height(chart: Chart) -> int:
    if not has_rows(chart):
        return int(chart.get("height", _HEIGHT))
    peers = len({series["name"] for series in chart["series"]})
    return max(60, len(chart["y"]["names"]) * max(26, 8 * peers + 12))


def _lines(chart: Chart, columns: int) -> list[str]:
    return textwrap.wrap(
        chart["title"], _TITLE_CHARACTERS * (1 if columns > 1 else 4), max_lines=2, placeholder="…"
    )


def _title(lines: list[str], left: float, top: float) -> dict[str, Any]:
    place = {"xref": "paper", "yref": "paper", "x": left, "y": top, "xanchor": "left", "yanchor": "bottom"}
    look = {"showarrow": False, "align": "left", "font": {"size": 12, "weight": 600}}
    return place | look | {"text": "<br>".join(map(literal, lines))}


def _listed_once(traces: list[dict[str, Any]]) -> list[str]:
    """Put the first trace of each name in the legend. Returns those names."""
    names: list[str] = []
    for trace in traces:
        trace["showlegend"] = trace.get("showlegend", True) and trace["name"] not in ("", *names)
        names += [trace["name"]] * trace["showlegend"]
    return names
