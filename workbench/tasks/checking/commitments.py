"""Where a response commits to an answer. Nothing here sees the gold answer."""

import re
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from workbench.tasks.checking.quantities import narrowed

LONGEST_ANSWER = 2000
_MOST_MARKS = 16
_SENTENCE_END = re.compile(
    r"(?<=[.!?])(?<![ .][ap]\.m\.)(?<!\b[A-Z]\.)(?<!\b(?:St|Mt|Dr|Mr|Ms|Ft)\.)(?<!\bMrs\.)"
    r"[ \t]+(?![ \t]*[a-z]|Or\b)|\n"
)
_REMARK = (
    r"(?:indeed |also |therefore )?(?:correct|right(?=\s*(?:[.!,]|$))|valid|consistent|reasonable|unique"
    r"|verified|confirmed|in |because|based|obtained|found|plausible|an integer|as follows)"
)
_LABELS = {
    # On the last line, or before the last number, since a Markdown heading begins the same way.
    "hashes": re.compile(r"(?<!#)####(?!#)(?=[^\n]{0,2000}\s*\Z| ?[-$\d.,/]{0,40}\d\n\D{0,2000}\Z)"),
    "label": re.compile(
        r"(?<!check \w{3} )\banswer[*_}]{0,2}[ \t]?[:=]|^[#* \t]{0,8}(?:final )?answer[* \t]{0,8}$"
        r"|(?:\b(?:antwort|réponse|respuesta|resposta|risposta|\u043e\u0442\u0432\u0435\u0442)\** ?:)"
        r"|(?:答え|정답)\** ?:|答案\**(?: ?:|是|为)|故选"
        # "A:" is no commitment at the head of a list of choices.
        r"|^[* \t]{0,8}(?-i:A)\*{0,2}:(?![^\n]{0,2000}\n[* \t]{0,8}B\*{0,2}:)",
        re.I | re.M,
    ),
    "phrase": re.compile(
        rf"\banswer(?: to (?:the|this|your) \w+)? (?:is|(?:must|should|would|will) be)\b(?! {_REMARK})", re.I
    ),
}
_LEAD_IN = re.compile(r"(?:[*_]{1,2}(?=[\s:]))?:?(?:\*\*(?=\s))?\s*")
_DISPLAY = re.compile(r"\$\$.{0,2000}?\$\$|\\\[.{0,2000}?\\\]", re.S)
_BOX = re.compile(r"\\(?:boxed|fbox)(?![a-z])\s*")
_BARE = re.compile(r"[^$\s]*")
_BRACE = re.compile(r"\\.|[{}]", re.S)
_WORD = re.compile(r"(?<![\\a-z])[a-z]{2,}")
_JOINING = {"or", "and", "maybe", "perhaps", "possibly", "either", "also", "the", "alternatively", "else"}
_CONCLUDING = re.compile(
    r"\b(?:wrong|wait|actually|mistake|however|but|instead|final|so|thus|therefore|hence|answer|then"
    r"|correct\w*|gives|get|means)\b|[.!?][$*\s]*\s|\n|="
)
_BETWEEN = r"[\s$*,.;(]{0,8}(?:\\[)\]])?[\s$*,.;(]{0,8}"
_ALTERNATIVE = re.compile(
    rf"{_BETWEEN}(?:\\text\{{ ?)?(?:or(?: maybe| perhaps| possibly)?|maybe|perhaps)\b[ }}]*"
    r"((?:[$\\(-]{0,4}\d|more\b|less\b)[^\n]{0,200})",
    re.I,
)
_LISTED = re.compile(
    r"[$*]{0,3}(?:[,;]| and) ((?:\$?-?\d[\d./]*\$?(?:[,;] | and )?){1,99})\.?[ \t]*(?:\n|\Z)"
)
_SCALE = re.compile(r"(?:\$|\\\)|\*\*)? (hundred|thousand|million|billion|trillion)\b")
_DENIED = re.compile(r"(?:\bnot|n't|\\neq?)(?: be| equal(?: to)?)?[\s$*]*(?:\\[(\[])?\s*\Z")
_OFFERED = re.compile(r"\b(?:is|be|either) \$?(-?[\d.,/]*\d)\$? or [\s$]*(?:\\\()?\Z")
_DOUBTED = re.compile(
    r"\b(?:maybe|perhaps|possibly|(?:\w+n't|not) (?:think|believe|sure)|(?<!no )doubt"
    r"|if|whether|suppose|assume)(?: that)?,? (?:the |it is |it's )?"
    r"(?:final |correct )?(?:answer is )?[$*]*(?:\\\()?\Z",
    re.I,
)
_RETRACTED = re.compile(
    r"(?:(?<!if )\b(?:that|this|which|it)|\A[$*]*(?:\\\))?)(?:['\u2019]s| is| was) "
    r"(?:wrong|incorrect|not (?:right|correct))\b"
    r"|\b(?:actually|wait|no),? (?=it(?:['\u2019]s| is| should be| must be) \W{0,3}\d)",
    re.I,
)
# How families of models open and close a thought.
_THINKS = r"(?:seed:)?think(?:ing)?|thought|scratchpad"
_THOUGHT_OPENS = re.compile(
    rf"<(?:{_THINKS})>|\[THINK\]|◁think▷|<\|(?:begin_of_thought|START_THINKING)\|>|<\|channel\|?>(?!final)"
)
_THOUGHT_CLOSES = re.compile(
    rf"</(?:{_THINKS})>|\[/THINK\]|◁/think▷|<\|(?:end_of_thought|END_THINKING)\|>|<channel\|>"
    r"|<\|channel\|>final<\|message\|>"
)
_CONTROL_TOKEN = re.compile(r"<\|(?:return|end|(?:begin|end)_of_solution|(?:START|END)_RESPONSE)\|>")
_PLEASANTRY = re.compile(r"\W*(?:(?:I )?hope\b|(?:please )?let me know|feel free|if you have any|$)", re.I)


class Commitment(NamedTuple):
    """`form` is `exact` for a box, `marked` for other marks, and `closing` for a last sentence."""

    text: str
    form: str


class _Mark(NamedTuple):
    start: int
    end: int
    kind: str
    text: str


def commitments(response: str) -> list[Commitment]:
    """The last answer, with any that are offered beside it. Empty if there is none, or it is taken back."""
    text = narrowed(after_thinking(response))
    if not (marks := _marks(text)):
        return _closing(text)
    last = marks[-1]
    before, after = text[max(0, last.start - 60) : last.start], text[last.end :]
    if retracted := _RETRACTED.search(after):
        return _closing(after[retracted.end() :])
    if _DENIED.search(before):
        return []
    if _DOUBTED.search(before):
        return _closing("\n".join(_SENTENCE_END.split(after)[1:]))
    offered, scale = [mark.text for mark in _offered_together(marks, text)], _SCALE.match(after)
    offered[-1] += f" {scale[1]}" if scale else ""
    found = [Commitment(one, "exact" if last.kind == "box" else "marked") for one in offered]
    for beside in filter(None, (_OFFERED.search(before), _ALTERNATIVE.match(after), _LISTED.match(after))):
        found.append(Commitment(_SENTENCE_END.split(beside[1])[0], "marked"))
    return found if all(0 < len(one.text) <= LONGEST_ANSWER for one in found) else []


def marked_answer(response: str) -> str | None:
    """The text of the last mark, such as a box or `####`: "" among rivals, and None without any."""
    if not _marks(narrowed(after_thinking(response))):
        return None
    texts = {one.text for one in commitments(response)}
    return texts.pop() if len(texts) == 1 else ""


def reference_answer(solution: str) -> str | None:
    """What a data set's worked solution ends in: what follows `####`, its last box, or another mark."""
    if "####" in solution and (marks := [mark for mark in _labels(solution) if mark.kind == "hashes"]):
        return marks[-1].text
    if "\\boxed" in solution or "\\fbox" in solution:
        boxes = list(_boxes(solution))
        together = _offered_together(boxes, solution) if boxes else []
        return ", ".join(dict.fromkeys(box.text for box in together))
    if "answer" in solution.lower():
        return (marked_answer(solution) or "").rstrip(".") or None
    return None


def after_thinking(response: str) -> str:
    """The text after the last thought. An unfinished thought leaves none."""
    visible = _THOUGHT_CLOSES.split(response)[-1]
    return "" if _THOUGHT_OPENS.search(visible) else _CONTROL_TOKEN.sub("", visible)


def sentences_of(response: str) -> list[str]:
    return [one for one in map(str.strip, _SENTENCE_END.split(narrowed(after_thinking(response)))) if one]


def takes_back(sentence: str) -> bool:
    return bool(_RETRACTED.search(sentence) or re.match(r"(?i)\W*(?:wait|actually|or)\b", sentence))


def between_tags(text: str, tag: str) -> str | None:
    """What the last `<tag>` holds: "" if it is never closed, and None without one."""
    _, opened, rest = text.rpartition(f"<{tag}>")
    inside, closed, _ = rest.partition(f"</{tag}>")
    return (inside.strip() if closed else "") if opened else None


def _marks(text: str) -> list[_Mark]:
    """In order of their starts, so that a box inside another mark is the later of the two."""
    return sorted([*_boxes(text), *_tags(text), *_labels(text)])


def _boxes(text: str) -> Iterator[_Mark]:
    for box in deque(_BOX.finditer(text), _MOST_MARKS):
        if text.startswith("{", box.end()):
            end = _closing_brace(text, box.end())
            inside = text[box.end() + 1 : end - 1] if end else ""
        else:
            inside = _BARE.match(text, box.end())[0]  # type: ignore[index]
            end = box.end() + len(inside)
        if not (_BOX.match(inside := inside.strip()) and len(_BOX.findall(inside)) == 1):
            yield _Mark(box.start(), end or len(text), "box", inside)


def _closing_brace(text: str, start: int) -> int:
    depth = 0
    for brace in _BRACE.finditer(text, start, start + 2 * LONGEST_ANSWER):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return brace.end()
    return 0


def _tags(text: str) -> Iterator[_Mark]:
    for tag in deque(re.finditer("<answer>", text), _MOST_MARKS):
        end = text.find("</answer>", tag.end())
        inside = text[tag.end() : end].strip() if end >= 0 else ""
        yield _Mark(tag.start(), end + len("</answer>") if end >= 0 else len(text), "tags", inside)


def _labels(text: str) -> Iterator[_Mark]:
    for kind, pattern in _LABELS.items():
        for label in deque(pattern.finditer(text), _MOST_MARKS):
            start = _LEAD_IN.match(text, label.end()).end()  # type: ignore[union-attr]
            rest = text[start : start + 2 * LONGEST_ANSWER].partition("</answer>")[0]
            display = _DISPLAY.match(rest)
            said = display[0] if display else _SENTENCE_END.split(rest, 1)[0]
            # The sentence may go on to a rival answer.
            said = said[: again.start()] if (again := pattern.search(said)) and again.start() else said
            yield _Mark(label.start(), start + len(said), kind, said.strip())


def _offered_together(marks: list[_Mark], text: str) -> list[_Mark]:
    """The last mark, and those of its kind that lead up to it with no reasoning between."""
    *earlier, last = (mark for mark in marks if mark.kind == marks[-1].kind)
    together = [last]
    for mark in reversed(earlier):
        gap = text[mark.end : together[0].start].lower()
        if not _JOINING.issuperset(_WORD.findall(gap)) and _CONCLUDING.search(gap):
            break
        together.insert(0, mark)
    return together


def _closing(text: str) -> list[Commitment]:
    tail = _DISPLAY.sub(lambda display: " ".join(display[0].split()), text[-4 * LONGEST_ANSWER :])
    last = next(
        (one.strip() for one in reversed(_SENTENCE_END.split(tail)) if not _PLEASANTRY.match(one)), ""
    )
    return [Commitment(last, "closing")] if 0 < len(last) <= LONGEST_ANSWER else []
