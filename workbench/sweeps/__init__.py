"""Executing notebooks under papermill, singly or as a sweep."""

import sys


def skip_unused_grammar() -> None:
    """Keep jsonschema from spending a second on a parser, for a format that no notebook has.

    This changes the whole process, so only our own programs call it, before they import nbformat.
    """
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
