"""The link between the token views on a JupyterLab page and the kernel that made them.

Such a view is plain HTML, so it outlives its kernel. One hidden widget carries its questions.
"""

import functools
import uuid
from collections.abc import Callable, Sequence
from typing import Any

from workbench.core.errors import WorkbenchError
from workbench.core.progress import has_live_front_end
from workbench.views.embedding import asset

Reply = Callable[[Sequence[Any]], str]
_MOST_VIEWS = 64
_KERNEL = uuid.uuid4().hex
_replies: dict[str, Reply] = {}


def register(view: str, reply: Reply) -> dict[str, Any]:
    """The address at which a page can question this view. There is none in batch."""
    if not has_live_front_end():
        return {}
    _link()
    _replies.pop(view, None)
    _replies[view] = reply
    for old in list(_replies)[:-_MOST_VIEWS]:
        del _replies[old]
    return {"kernel": _KERNEL, "view": view}


def _receive(link: Any, message: dict[str, Any], buffers: Any) -> None:
    try:
        if message["view"] is None:
            reply = {"json": "null"}
        elif message["view"] in _replies:
            reply = {"json": _replies[message["view"]](message["question"])}
        else:
            reply = {"error": "The kernel has let go of this view. Run its cell again."}
    except Exception as error:  # It would otherwise go to a log that nobody reads, and the view would wait.
        reply = {"error": str(error) if isinstance(error, WorkbenchError) else repr(error)}
    link.send({"id": message["id"], **reply})


@functools.cache
def _link() -> Any:
    import anywidget
    import traitlets

    class Link(anywidget.AnyWidget):
        _esm = asset("link.js")
        kernel = traitlets.Unicode(_KERNEL).tag(sync=True)

    link = Link()
    link.on_msg(_receive)
    return link
