"""A judge's verdicts on disk, by a hash of all that it was asked. No text and no key is kept."""

import sqlite3
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

from workbench.core.files import cache_dir, digest
from workbench.tasks.rewards.judge import Ask, Question

# Asks for some verdicts, and reports each by its question's place as soon as it has it.
Fetch = Callable[[Sequence[Question], Counter[str], Callable[[int, float], None]], None]


def cached(fetch: Fetch, who: Any, *, on_disk: bool) -> Ask:
    """Ask only what `who` has not answered before. A failure is not kept, so it is asked again."""

    def ask(questions: Sequence[Question], counts: Counter[str]) -> list[float | None]:
        keys = [digest([who, question]) for question in questions]
        path = cache_dir() / "verdicts.sqlite" if on_disk else ":memory:"
        with closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as cache:
            cache.execute("PRAGMA synchronous = OFF")
            cache.execute("CREATE TABLE IF NOT EXISTS verdicts (key TEXT PRIMARY KEY, value REAL)")
            rows = (
                cache.execute("SELECT value FROM verdicts WHERE key = ?", [key]).fetchone() for key in keys
            )
            values = [row and row[0] for row in rows]
            missing = [place for place, value in enumerate(values) if value is None]

            def keep(index: int, value: float) -> None:
                values[missing[index]] = value
                cache.execute("INSERT OR REPLACE INTO verdicts VALUES (?, ?)", [keys[missing[index]], value])

            if missing:
                fetch([questions[place] for place in missing], counts, keep)
        counts.update(cached=len(questions) - len(missing), failures=values.count(None))
        return values

    return ask
