"""How fast views open and react in a real JupyterLab, on runs of five million logged tokens."""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import Locator

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))  # So that it runs as a script.

import workbench as wb
from benchmarks.lab import Notebook, chromium, jupyterlab, settled
from benchmarks.long_runs import Shape, write_run

OPENS_WITHIN, REACTS_WITHIN, TRIALS = 2000, 200, 7
SHAPES = {
    "long": Shape(steps=400, logged=22, groups=32, longest=1024, steps_per_part=1),
    "short": Shape(steps=3000, logged=3000, groups=16, longest=15, steps_per_part=100),
}
# Each view, with the controls that are moved.
VIEWS = {
    "wb.views.credit(run)": ("Step", "Problem", "Colour by", "Show", "Search"),
    "wb.views.entropy(run)": ("Step, figure",),
    "wb.views.pass_at_k(run)": ("Checkpoint, figure", "Category, figure", "Checkpoint", ".square"),
    "wb.diagnose(run)": (),
    "wb.explore(run.parent)": (),
    "wb.what_if(run, 'forking_tokens')": ("keep_share", "Problem", "Step, text", "Step"),
}
# Another step of a what-if is another replay, so it is held to the time of opening one. Its text comes first.
_REPLAYS = ("wb.what_if(run, 'forking_tokens')", "Step")
# From the event until the frame after the last answer has been drawn. Each trial takes a new position.
_MOVE = """async (control, [trial, trials, textOnly]) => {
    const view = control.closest('.view'), prompt = view.querySelector('.prompt');
    const started = performance.now(), place = Math.round(((trial + 1) * control.max) / (trials + 1));
    if (control.type === 'range') control.value = place - textOnly;
    else if (control.type === 'search') control.value = ' etaoin'.slice(0, trial + 1);
    else if (control.options) control.selectedIndex = (trial + 1) % control.length;
    control.dispatchEvent(new Event(control.options ? 'change' : control.labels.length ? 'input' : 'click'));
    const waiting = () => (textOnly ? prompt.isConnected : view.ariaBusy === 'true');
    while (waiting()) await new Promise((done) => setTimeout(done, 1));
    await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    return performance.now() - started;
}"""
# The same for an ipywidget over a figure, whose caption changes as it is drawn.
_MOVE_A_WIDGET = """async (outputs, [trial, trials, isMenu]) => {
    const plot = outputs.querySelector('.jp-OutputArea-child:has(.widget-slider) + * .js-plotly-plot');
    const caption = () => plot.layout.title.text, before = caption();
    const menu = outputs.querySelector('.widget-dropdown select');
    const drawn = new Promise((done) => plot.once('plotly_react', done)), started = performance.now();
    if (isMenu) {
        menu.selectedIndex = (trial + 1) % menu.length;
        menu.dispatchEvent(new Event('change', { bubbles: true }));
    } else {
        const slider = outputs.querySelector('.noUi-target').noUiSlider;
        const last = slider.options.range.max;
        slider.set(last < trials ? trial % (last + 1) : Math.floor((trial * last) / trials));
    }
    await drawn;
    await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    if (caption() === before) throw new Error('The control did not move.');
    return performance.now() - started;
}"""


def figure_reactions(outputs: Locator, name: str) -> list[float]:
    times = []
    for trial in range(TRIALS):
        times.append(outputs.evaluate(_MOVE_A_WIDGET, [trial, TRIALS, name.startswith("Category")]))
        time.sleep(0.5)  # JupyterLab now takes the picture that it saves with the figure.
    return times


def reactions(view: Locator, name: str) -> list[float]:
    if name.endswith(", figure"):
        return figure_reactions(view, name)
    times, (label, _, text_only), view = [], name.partition(", "), view.locator(".view")
    for trial in range(TRIALS):
        control = (
            view.locator(label).nth(-1 - trial) if label[0] == "." else view.get_by_label(label, exact=True)
        )
        times.append(control.evaluate(_MOVE, [trial, TRIALS, bool(text_only)]))
        settled(view)
        assert not view.locator(".status").inner_text()
    if name == "Show":
        control.select_option("all")
    return times


def measure(notebook: Notebook, run: Path) -> list[str]:
    tokens = len(wb.load_run(run).read("tokens", ["step"]))
    print(f"\n{run.parent.name} responses: {tokens:,} logged tokens. Milliseconds, median (worst).")
    notebook.run(f"import pathlib; run = pathlib.Path({str(run)!r})")
    faults = []
    for code, controls in VIEWS.items():
        times: dict[str, list[float]] = {"opens": []}
        for _ in range(3):
            started = time.perf_counter()
            view = notebook.show(code)
            times["opens"].append(1000 * (time.perf_counter() - started))
        time.sleep(1)
        times |= {name: reactions(view, name) for name in controls}
        medians = {name: statistics.median(own) for name, own in times.items()}
        print(
            f"{code:35}", ", ".join(f"{name} {medians[name]:.0f} ({max(times[name]):.0f})" for name in times)
        )
        limits = {
            name: OPENS_WITHIN if name == "opens" or (code, name) == _REPLAYS else REACTS_WITHIN
            for name in times
        }
        faults += [
            f"{run.parent.name}, {code}: {name} is too slow."
            for name in times
            if medians[name] > limits[name]
        ]
    return faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=Path, help="a folder in which to keep the made-up runs for next time")
    kept = parser.parse_args().runs
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch)
        runs = [(kept or home).resolve() / name / "run" for name in SHAPES]
        for run, shape in zip(runs, SHAPES.values(), strict=True):
            if not run.exists():
                write_run(run, shape)
        with jupyterlab(home, home) as address, chromium(height=1100) as page:
            notebook = Notebook(page, address, home / "views.ipynb")
            # Imports are paid once in a kernel, and are timed apart.
            for name, code in {"views": "import workbench as wb; wb.views", "torch": "wb.what_if"}.items():
                started = time.perf_counter()
                notebook.run(code)
                print(f"Importing {name}: {time.perf_counter() - started:.1f} s")
            faults = [fault for run in runs for fault in measure(notebook, run)]
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
