"""What every view can do: show itself in a notebook, in a person's own layout, in a report and as text."""

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

if TYPE_CHECKING:
    import ipywidgets
    import plotly.graph_objects as go

# What a view may embed for use without a kernel. The tour, with JupyterLab's pictures, stays under 2 MB.
NOTEBOOK_BYTES = 80_000


class View:
    # Whether it takes a share of a report's room, for its controls' positions.
    embeds = False

    def summary(self) -> str:
        """Give the view as plain text, for a terminal."""
        raise NotImplementedError

    def display(self) -> None:
        """Add the view to the running cell's outputs."""
        raise NotImplementedError

    def html(self, budget: int) -> Markup:
        """Give the view as a part of a report, with about `budget` bytes for its controls' positions."""
        raise NotImplementedError

    def make_widget(self) -> "ipywidgets.Widget":
        raise NotImplementedError

    def titled_figures(self) -> Iterator[tuple[str, "go.Figure"]]:
        return iter(())

    def leaves(self) -> Iterator["View"]:
        yield self

    @property
    def figures(self) -> dict[str, "go.Figure"]:
        """Each chart by its title, as the controls now stand. A title that repeats gets a number."""
        found: dict[str, go.Figure] = {}
        for title, figure in self.titled_figures():
            names = (f"{title} ({number})" if number > 1 else title for number in range(1, len(found) + 2))
            found[next(name for name in names if name not in found)] = figure
        return found

    @functools.cached_property
    def widget(self) -> "ipywidgets.Widget":
        """The view as one ipywidget, for a layout of your own."""
        return self.make_widget()

    def _ipython_display_(self) -> None:
        self.display()

    def __repr__(self) -> str:
        return self.summary()


class Stack(View):
    """Views one under another. In a notebook each is an output of its own, which outlives the kernel."""

    def __init__(self, *parts: View | None) -> None:
        self.parts = [part for part in parts if part is not None]

    def summary(self) -> str:
        return "\n".join(filter(None, (part.summary() for part in self.parts)))

    def display(self) -> None:
        for part in self.parts:
            part.display()

    def html(self, budget: int) -> Markup:
        return Markup("\n").join(part.html(budget) for part in self.parts)

    def make_widget(self) -> "ipywidgets.Widget":
        import ipywidgets

        return ipywidgets.VBox([part.widget for part in self.parts])

    def titled_figures(self) -> Iterator[tuple[str, "go.Figure"]]:
        return (pair for part in self.parts for pair in part.titled_figures())

    def leaves(self) -> Iterator[View]:
        return (leaf for part in self.parts for leaf in part.leaves())


class Outputs:
    """The places in which something is shown, so that all of them can be renewed."""

    def __init__(self) -> None:
        self._handles: list[Any] = []
        self._widgets: list[Any] = []

    def __bool__(self) -> bool:
        return bool(self._handles or self._widgets)

    def display(self, bundle: dict[str, Any]) -> None:
        from IPython.display import display

        self._handles.append(display(bundle, raw=True, display_id=True))

    def widget(self, bundle: dict[str, Any]) -> "ipywidgets.Widget":
        import ipywidgets

        self._widgets.append(ipywidgets.Output(outputs=[_as_output(bundle)]))
        return self._widgets[-1]

    def update(self, bundle: dict[str, Any]) -> None:
        for handle in self._handles:
            handle.update(bundle, raw=True)
        for widget in self._widgets:
            widget.outputs = [_as_output(bundle)]


def _as_output(bundle: dict[str, Any]) -> dict[str, Any]:
    return {"output_type": "display_data", "data": bundle, "metadata": {}}
