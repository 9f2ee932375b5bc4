"""What each of a table's columns is for, by its name."""

import functools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from string import ascii_uppercase
from typing import Any

from workbench.tasks.data.cells import is_blank, structure_of

# Each role's usual names. The first that a table has is used, and of `context` all are.
USUAL = {
    "question": "prompt messages question.stem question problem query instruction input conversations "
    "conversation question_stem question_text inputs ctx goal sentence",
    "answer": "final_answer gold gold_answer ground_truth reward_model.ground_truth expected_answer "
    "correct_answer answer target label gt output completion response answerkey answer_key correct_option "
    "correct cop gold_label final_decision final_ans answer_number best_answer targets",
    "solution": "solution worked_solution rationale reasoning explanation long_answer generated_solution "
    "canonical_solution",
    "id": "id unique_id problem_id question_id instance_id uid",
    "category": "category type subject topic level difficulty data_source",
    "hints": "hints hint",
    "variants": "easier_variants",
    "aliases": "aliases answer_aliases answers golden_answers correct_answers possible_answers answers_spans",
    "choices": "choices options endings answer_choices question.choices mc1_targets target_scores",
    "distractors": "distractors incorrect_answers",
    "system": "system system_prompt system_message",
    "history": "history chat_history",
    "tools": "tools functions",
    "context": "instruction background context.contexts context contexts passage passages article document "
    "documents paragraph paragraphs story premise scenario evidence body table_title table input",
    "ignore": "",
}
# An answer under one of these is a text to imitate, and no result to end on.
COMPLETIONS = ("completion", "output", "response")
# The only context that follows the question, as in Alpaca.
FOLLOWS = "input"
_AN_OPTION = re.compile(r"(?:(?:option|choice|answer|ending|sol|op)_?)(?:[a-j]|\d)|[a-j]")
_A_DISTRACTOR = re.compile(r"(?:distractor|(?:incorrect|wrong)_answer)_?\d")

# Columns that describe a row, unless they hold a whole passage. A name's last word tells.
_ABOUT = re.compile(
    r"(?:.*_)?(?:u?u?id|ids|qid|idx|ind|index|hash|url|link|type|level|source|src|split|date|time|timestamp"
    r"|year|version|score|rate|rating|count|length|tokens|tags?|category|subject|topic|subfield|domain|task"
    r"|dataset|lang|language|author|annotator|model|name|difficulty|grade|ability|unit|concept"
    r"|exam|contest|repo|commit|term|complexity|section|chapter|skill|keywords?"
    r"|skill_types|auxiliary_space|unnamed:_\d+)"
)
# Columns that hold the answer, the way to it or its tests, and the bookkeeping of well-known data sets.
_NEVER_SHOWN = re.compile(
    r"(?:.*_)?(?:answer|solutions?|rationale|reasoning|explanation|cot|cot_content|steps|formula|equations?"
    r"|labels?|targets?|gold|ground_truth|outputs?|responses?|completions?|generations?|patch|tests?|toks"
    r"|meta|metadata|info|pred)(?:_\d+|_idx|_index)?|.+_answers|(?:gold|golden|correct|reference|original)_.*"
    r"|(?:challenge_)?test_\w+|\w+_to_(?:pass|fail)|reward_model|gt|licen[cs]e|other|exp|support|supporting_facts"
    r"|facts?\d?|decomposition"
    r"|ctx_[ab]|entry_point|meshes|metamap_phrases|entity_pages|search_results|hints_text|created_at"
    r"|table_for_pd|mc2_targets|correctness_\w+|is_\w+|finish_reasons?|question_source|\w+_toks_no_value"
    r"|(?:domain|sql_\w+)_description|source_prompt|canary\w*|(?:pre_|extra_)revis\w+|\w*(?:validator|writer)\w*"
    r"|\w+_(?:ev|nev)_?\d|\w+_accuracy|majority_\w+|self_reported_\w+"
)
_MEDIA = re.compile(r"(?:.*_)?(?:images?|img|audio|video|figure|diagram|picture)(?:_\w+)?")
# An id, a number, an address or a few words: nothing that reads as a sentence or a formula.
_LABEL = re.compile(r"(?a:[\w.:/@#?=&%-]{1,200})|[^\W\d_]{1,12}(?:[ /&-]+(?:[A-Za-z]{1,20}|\d{1,4}$)){0,2}|.")
_LONGEST_DESCRIPTION = 120
Path = tuple[str, ...]


@dataclass
class Layout:
    """The keys that lead to each role's cell. Three roles may take several columns."""

    paths: dict[str, Path] = field(default_factory=dict)
    context: list[Path] = field(default_factory=list)
    choices: list[Path] = field(default_factory=list)
    distractors: list[Path] = field(default_factory=list)
    # Context and choices that a template places itself, or that `ignore` leaves out.
    withheld: set[str] = field(default_factory=set)
    # Columns with no role, which the model will not see.
    unshown: list[str] = field(default_factory=list)

    def __contains__(self, role: str) -> bool:
        return role in self.paths

    def name(self, role: str) -> str:
        return plain_name(self.paths[role][-1]) if role in self.paths else ""

    @property
    def used(self) -> list[Path]:
        return [*self.paths.values(), *self.context, *self.choices, *self.distractors]


@functools.lru_cache(4096)
def plain_name(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def path_to(name: str, row: Mapping[str, Any], columns: Mapping[str, str]) -> Path:
    """`columns` leads from plain names to the row's own. Empty if the row has no such cell."""
    if name in columns:
        return (columns[name],)
    outer, _, inner = name.partition(".")
    cells = structure_of(row[columns[outer]]) if outer in columns else None
    keys = [key for key in cells if plain_name(key) == inner] if isinstance(cells, dict) else []
    return (columns[outer], keys[0]) if keys else ()


def cell_at(row: Mapping[str, Any], path: Path) -> Any:
    if len(path) == 1:
        return row.get(path[0])
    return cells.get(path[1]) if isinstance(cells := structure_of(row.get(path[0])), dict) else None


def option_columns(columns: Mapping[str, str]) -> list[Path]:
    """Such as A to D, or option1 and option2."""
    families: dict[str, list[str]] = {}
    for name in sorted(filter(_AN_OPTION.fullmatch, columns)):
        families.setdefault(name[:-1], []).append(name)
    whole = (
        own
        for own in families.values()
        if own[1:] and "".join(one[-1] for one in own[:2]) in ("ab", "01", "12")
    )
    return [(columns[name],) for name in max(whole, key=len, default=[])]


def distractor_columns(columns: Mapping[str, str]) -> list[Path]:
    return [(own,) for name, own in columns.items() if _A_DISTRACTOR.fullmatch(name)]


def names_without_a_header(rows: Sequence[list[str]]) -> list[str] | None:
    """MGSM's rows are a question and a number, and MMLU's a question, its options and a letter."""
    if not rows or any(len(cells) != len(rows[0]) for cells in rows):
        return None
    letters, lasts = list(ascii_uppercase[: len(rows[0]) - 2]), [cells[-1].strip() for cells in rows]
    if len(rows[0]) == 2 and all(re.fullmatch(r"-?[\d,.]*\d", last) for last in lasts):
        return ["question", "answer"] if not all(cells[0].strip().isdecimal() for cells in rows[:1]) else None
    return ["question", *letters, "answer"] if letters[1:] and set(lasts) <= set(letters) else None


def may_be_asked(name: str, cell: Any, shown: str, answers: Collection[str]) -> bool:
    """Whether a cell that has no role may be part of the question, beyond the text that is `shown`."""
    if is_blank(cell) or _NEVER_SHOWN.fullmatch(name):
        return False
    if _MEDIA.fullmatch(name) or isinstance(cell, bytes):
        return True
    if isinstance(cell, list | dict):
        return not _ABOUT.fullmatch(name) and any(leaf not in shown for leaf in _leaves(cell))
    if not isinstance(cell, str) or (text := cell.strip()) in shown or _LABEL.fullmatch(text):
        return False
    # Alpaca's `text` is the whole row again, in a template.
    is_a_copy = all(part in text for part in shown.split("\n\n")) and text.endswith((*filter(None, answers),))
    return not is_a_copy and not (_ABOUT.fullmatch(name) and len(text) <= _LONGEST_DESCRIPTION)


def _leaves(cell: Any) -> Iterator[str]:
    if isinstance(cell, list | dict):
        for inner in cell.values() if isinstance(cell, dict) else cell:
            yield from _leaves(inner)
    elif not is_blank(cell):
        yield str(cell).strip()
