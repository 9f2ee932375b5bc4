"""BM25 search as a tool, over any passages."""

import functools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from workbench.core.errors import WorkbenchError
from workbench.core.files import digest
from workbench.tasks.datafiles.reading import is_table_file, read_rows
from workbench.tasks.datafiles.table import as_text
from workbench.tasks.datafiles.text import decoded
from workbench.tasks.environments.tools import Tool

_PROSE = (".txt", ".md", ".rst")
_TEXT_COLUMNS = ("text", "contents", "content", "passage", "document", "body")
_WORDS_PER_PASSAGE, _OWN_HITS = 100, 3
# Each character of a script that has no spaces is a word.
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+")


class Index:
    """`titles` count towards a passage's match, and are not shown."""

    def __init__(self, passages: Sequence[str], hits: int, titles: Sequence[str] | None = None) -> None:
        self._passages, self._hits, self._titles = passages, hits, titles or [""] * len(passages)
        self._found = functools.lru_cache(4096)(self._find)

    @functools.cached_property
    def ranker(self) -> Any:
        import bm25s

        ranker, pairs = bm25s.BM25(), zip(self._titles, self._passages, strict=True)
        ranker.index([_words(f"{title} {text}") for title, text in pairs], show_progress=False)
        return ranker

    def search(self, query: str) -> str:
        """Finds the passages that best match some words."""
        return self._found(query)

    def _find(self, query: str) -> str:
        scores = self.ranker.get_scores(words) if (words := _words(query)) else np.zeros(0)
        matching = np.flatnonzero(scores > 0)
        best = matching[np.argsort(-scores[matching], kind="stable")[: self._hits]]
        return "\n".join(self._passages[index] for index in best) or "Nothing was found."


def search_in(documents: Path) -> Tool:
    """Over a file or a folder: prose by its paragraphs, and tables by their rows."""
    if not documents.exists():
        raise WorkbenchError(f"The documents {documents} do not exist (looked from {Path.cwd()}).")
    files = [documents]
    if documents.is_dir():
        shown = (
            one for one in documents.rglob("*") if "/." not in f"/{one.relative_to(documents).as_posix()}"
        )
        files = sorted(
            one for one in shown if is_table_file(one) or (one.suffix.lower() in _PROSE and one.is_file())
        )
    passages = list(dict.fromkeys(one for file in files for one in _passages_in(file) if _words(one)))
    if not passages:
        raise WorkbenchError(f"{documents} holds no text to search. It takes {', '.join(_PROSE)} and tables.")
    index = Index(passages, _OWN_HITS)
    _ = index.ranker  # Built now, so that the first search is not taken for a hang.
    return Tool(index.search, "search", digest(passages))


def _passages_in(file: Path) -> Iterator[str]:
    for title, text in _documents_in(file):
        words = text.split()
        for start in range(0, len(words), _WORDS_PER_PASSAGE):
            yield f"{title}: " * bool(title) + " ".join(words[start : start + _WORDS_PER_PASSAGE])


def _documents_in(file: Path) -> Iterator[tuple[str, str]]:
    """Each one's title and text."""
    if file.suffix.lower() in _PROSE:
        text = "\n".join(decoded(file).splitlines())
        yield from (("", paragraph) for paragraph in re.split(r"\n\s*\n", text))
        return
    for where, cells in read_rows(file, {"title", *_TEXT_COLUMNS}.__contains__):
        if (column := next(filter(cells.__contains__, _TEXT_COLUMNS), None)) is None:
            raise WorkbenchError(f"{where}: a document needs a column named {' or '.join(_TEXT_COLUMNS)}.")
        if isinstance(cells[column], list | dict | bytes):
            raise WorkbenchError(f"{where}: the column {column} must hold text.")
        yield " ".join(as_text(cells.get("title")).split()), as_text(cells[column])


def _words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())
