"""Which of a question's options a response picks, by letter or by text."""

from collections.abc import Sequence
from string import ascii_uppercase

from workbench.tasks.checking.answers import check_answer
from workbench.tasks.checking.closed import stated_choice
from workbench.tasks.checking.commitments import after_thinking, commitments
from workbench.tasks.checking.quantities import plain


def picked(response: str, options: Sequence[str]) -> str:
    """The letters, in order. Empty for none, and where a letter comes with another option's text."""
    lettered = dict(zip(ascii_uppercase, options, strict=False))
    choice = stated_choice(response)
    if choice and set(choice.letters) <= lettered.keys():
        named = _named(f"Answer: {choice.text}", lettered) if choice.text else []
        if not named or choice.letters in named:
            return choice.letters
    quoted = _quoted(response, lettered)
    named = quoted or ([] if choice and choice.text else _named(response, lettered))
    return named[0] if len({lettered[letter] for letter in named}) == 1 else ""


def are_the_same(letters: str, gold: str, options: Sequence[str]) -> bool:
    """Public sets sometimes list one option twice."""
    lettered = dict(zip(ascii_uppercase, options, strict=False))
    return {lettered[letter] for letter in letters} == {lettered.get(letter) for letter in gold.strip("()")}


def _named(response: str, lettered: dict[str, str]) -> list[str]:
    """Of options that are equal in value, such as 1/2 and 0.5, the one that is spelt alike."""
    return _quoted(response, lettered) or [
        letter for letter, option in lettered.items() if check_answer(response, option)
    ]


def _quoted(response: str, lettered: dict[str, str]) -> list[str]:
    """An option may be several sentences, of which a commitment holds only one."""
    found, whole = commitments(response), after_thinking(response)
    said = {plain(whole), plain(whole.rpartition("Answer:")[2])} | {
        plain(one.text) for one in found if not found[1:]
    }
    return [letter for letter, option in lettered.items() if plain(option) in said - {""}]
