"""Which imported samples are right: by the file's own verdicts where it has them, and else by grading."""

import functools
from collections.abc import Mapping

import pandas as pd

from workbench.core.errors import WorkbenchError
from workbench.core.problem import squeezed, stable_id
from workbench.core.progress import counted
from workbench.tasks.checking.answers import check_answer, final_answer
from workbench.tasks.checking.commitments import reference_answer

_NO_VERDICT = "The file gives neither a verdict nor a gold answer."


def judged(
    samples: pd.DataFrame, columns: Mapping[str, str], pass_score: float | None
) -> tuple[pd.DataFrame, str]:
    """The samples in a run's columns, and a sentence on where their verdicts came from."""
    blank = pd.Series(float("nan"), samples.index)
    role = next((role for role in ("correct", "score") if samples.get(role, blank).notna().any()), None)
    given, gold = samples.get(role, blank), samples.get("answer", pd.Series("", samples.index)).map(_final)
    if role is None and (gold == "").all():
        raise WorkbenchError(
            f"{samples['where'].iloc[0]}: no verdict, and no gold answer to grade by. "
            "Name a column with --correct or --answer."
        )
    name = columns.get(str(role), role)
    if pass_score is None and given.max() > 1:
        raise WorkbenchError(
            f"{samples['where'][given.idxmax()]}: {name} is {given.max():g}, so it is no plain verdict. "
            "Give the least that counts as correct with --pass-score, or name another column with --correct."
        )
    least = 1 if pass_score is None else pass_score
    graded, unknown = given.isna() & (gold != ""), given.isna() & (gold == "")
    for where in samples["where"][graded & samples.structured][:1]:
        raise WorkbenchError(
            f"{where}: {columns['answer']} is a list or a mapping, and grading needs one answer. "
            "Name another column with --answer, or one of verdicts with --correct."
        )
    cut_off = samples.get("truncated", pd.Series(False, samples.index)).fillna(False).astype(bool)
    correct = given >= least
    pairs = zip(samples.response[graded], gold[graded], strict=True)
    # As in training, an answer that was cut off is wrong.
    correct[graded] = (
        pd.Series([check_answer(*pair) for pair in pairs], samples.index[graded], bool) & ~cut_off[graded]
    )
    vote = functools.cache(final_answer)
    table = pd.DataFrame(
        {
            "step": samples.get("step", 0),
            "problem_id": _problem_ids(samples, gold),
            "category": samples.get("category", ""),
            "prompt": samples.prompt,
            "gold": gold,
            "response": samples.response,
            "answer": list(map(vote, samples.response, gold)),
            "correct": correct,
            "reward": samples.get("score", given).fillna(correct.astype(float).mask(unknown)),
            "error": unknown.map({True: _NO_VERDICT, False: ""}),
            "truncated": cut_off,
            "length": samples.get("length", blank),
            "entropy": blank,
        }
    )
    plain = pass_score is None and given.dropna().isin([-1, 0, 1]).all()
    rule = "" if plain else f", where {least:g} or more is correct"
    counts = {
        f"judged by the file's {name}{rule}": given.notna(),
        "graded against the gold answer": graded,
        "counted as wrong, with neither a verdict nor a gold answer": unknown,
        "empty": samples.response == "",
    }
    sentence = "; ".join(
        f"{counted(rows.sum(), 'sample')} {words}" for words, rows in counts.items() if rows.any()
    )
    return table.join(samples.filter(["advantage"])), f"{sentence}."


def _problem_ids(samples: pd.DataFrame, gold: pd.Series) -> pd.Series:
    """By the question, so that two files compare. If it has several golds or contexts, by those too."""
    question, rest = samples.prompt.map(squeezed), samples.rest.map(squeezed)
    own_gold = (
        gold.mask(gold == "").groupby([question, rest]).transform("first").fillna("").where(gold == "", gold)
    )
    details = rest + " " + own_gold
    return question.where(details.groupby(question).transform("nunique") == 1, question + " " + details).map(
        stable_id
    )


@functools.cache
def _final(gold: str) -> str:
    """GSM8K keeps its worked solution in the answer, which ends in "#### 18"."""
    return reference_answer(gold) or gold
