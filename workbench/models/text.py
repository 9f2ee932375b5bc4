"""Between text and token ids: prompts, stop tokens and decoding."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from jinja2 import TemplateError

from workbench.core.chats import History, with_prompt
from workbench.core.episode import Ids
from workbench.core.errors import WorkbenchError
from workbench.models.chat_template import ChatTemplate
from workbench.models.fast.tree import shared_length

_REPLY, _OBSERVATION = "@reply@", "@observation@"


class Text:
    """A tokenizer with one run's way of prompting. Sampled ids are decoded here, but never encoded again."""

    def __init__(
        self,
        tokenizer: Any,
        *,
        system_prompt: str | None = None,
        instruction: str = "",
        use_chat_template: bool = True,
        ending: str = "\n",
        template_kwargs: Mapping[str, Any] | None = None,
        stop_ids: Iterable[int | list[int] | None] = (),
        stops: Sequence[str] = (),
    ) -> None:
        """The system message is `system_prompt`, or else a chat's own, or else `instruction`.

        Without a chat template, `ending` follows a prompt that ends in no space of its own. `stops` are
        strings that end a response.
        """
        self.tokenizer = tokenizer
        self.system_prompt, self._instruction, self._ending = system_prompt, instruction, ending
        self._has_template = use_chat_template and bool(tokenizer.chat_template)
        self.template_kwargs = dict(template_kwargs or {})
        self._template = ChatTemplate(tokenizer, self.template_kwargs)
        turn_end = self._template.turn_end() if self._has_template else ""
        turn_end_id = tokenizer.get_added_vocab().get(turn_end)
        self.stops = (*stops, *[turn_end] * bool(turn_end and turn_end_id is None))
        ends = (*stop_ids, tokenizer.eos_token_id, turn_end_id)
        declared = [ids if isinstance(ids, list) else [ids] for ids in ends]
        self.stop_ids = frozenset(token for ids in declared for token in ids if token is not None)
        if self.template_kwargs and not self._has_template:
            raise WorkbenchError(
                "chat_template_kwargs was given, but this model has no chat template in use."
            )
        self._adds_bos = tokenizer.encode("a")[:1] == [tokenizer.bos_token_id] != self.encode("a")[:1]
        rendered = self.render("a")
        thought = rendered[len(rendered.rstrip()) - len("<think>") :]
        # Where the template opens the thought, checkers and rewards must still see it opened.
        self._opening = thought if thought.startswith("<think>") else ""
        self._pieces: dict[int, str] = {}
        self._alone: dict[int, str] = {}
        self.observation_ids = functools.lru_cache(4096)(self.observation_ids)  # type: ignore[method-assign]
        # Short responses repeat, and each is decoded again for the token table.
        self._decoded = functools.lru_cache(512)(
            lambda ids: tokenizer.decode(list(ids), clean_up_tokenization_spaces=False)
        )

    def render(self, prompt: str, history: History = ()) -> str:
        chat, system = with_prompt(history, prompt), self._instruction
        if chat[0][0] == "system":
            chat, system = chat[1:], chat[0][1]
        system = system if self.system_prompt is None else self.system_prompt
        if self._has_template:
            return self._template.prompt((("system", system), *chat) if system else chat)
        if len(chat) > 1:
            turns = [f"{role.capitalize()}: {content}" for role, content in chat]
            return "\n\n".join(filter(None, [system, *turns, "Assistant:"]))
        return "\n\n".join(filter(None, [system, prompt])) + self._ending * (not prompt[-1:].isspace())

    def encode(self, text: str) -> tuple[int, ...]:
        return tuple(self.tokenizer.encode(text, add_special_tokens=False))

    def prompt_ids(self, prompt: str, history: History = ()) -> tuple[int, ...]:
        """Tokenise the rendered prompt, with exactly one BOS if the template or the tokenizer uses one."""
        ids = self.encode(self.render(prompt, history))
        bos = self.tokenizer.bos_token_id
        return (bos, *ids) if self._adds_bos and ids[0] != bos else ids

    def inert(self, text: str) -> str:
        """Make a model's words safe to quote in a prompt: a space breaks up any special token that they
        spell.
        """
        for token in self._special_tokens:
            text = text.replace(token, f"{token[0]} {token[1:]}")
        return text

    @functools.cached_property
    def _special_tokens(self) -> list[str]:
        return [token.content for token in self.tokenizer.added_tokens_decoder.values() if token.special]

    def for_questions(self, instruction: str) -> "Text":
        """Return the same tokenizer without the run's way of prompting, and with thinking turned off."""
        at_once = {"enable_thinking": False} if self.tokenizer.chat_template else {}
        return Text(
            self.tokenizer, instruction=instruction, template_kwargs=at_once, stop_ids=[list(self.stop_ids)]
        )

    def asking(self, question: str, history: History = ()) -> Ids:
        """Build a prompt to answer at once: any thought that the template opens is closed."""
        return self.prompt_ids(question, history) + self.encode(self._before_an_answer)

    def reply_ids(self, response: str, *, ended: bool = True) -> Ids:
        """Tokenise a response that came as text. Special tokens that it spells stay text."""
        text, lead = response, self._before_an_answer
        if self._opening and (text.startswith("<think>") or "</think>" in text):
            text, lead = text.removeprefix(self._opening).removeprefix("<think>"), ""
        ids = self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)
        return (*(() if lead in text else self.encode(lead)), *ids, *self._end * ended)

    @functools.cached_property
    def _before_an_answer(self) -> str:
        """What stands between a prompt and a direct answer: the end of an opened thought, or a header."""
        prompt = answered = ""
        if self._has_template:
            with suppress(TemplateError):
                prompt, answered = (
                    self._template.applied((("user", "a"), *more)) for more in ([], [("assistant", _REPLY)])
                )
        follows = answered.startswith(prompt) and _REPLY in answered
        between = answered.removeprefix(prompt).partition(_REPLY)[0] if follows else ""
        if self._opening:
            return between if "</think>" in between else "</think>\n\n"
        # Where the template opens no thought, a model is free to answer without one.
        return between if between.strip() and "<think>" not in between else ""

    @functools.cached_property
    def _end(self) -> Ids:
        """The stop token with which the template closes a reply."""
        closing: Ids = ()
        with suppress(WorkbenchError):
            closing = self.encode(self._around_an_observation[0])
        stops = [
            token
            for token in (*closing, self.tokenizer.eos_token_id, *self.stop_ids)
            if token in self.stop_ids
        ]
        return tuple(stops[:1])

    @functools.cached_property
    def line_breaks(self) -> frozenset[int]:
        """The ids of the tokens that hold a line break."""
        pieces = self.tokenizer.batch_decode([[token] for token in range(len(self.tokenizer))])
        return frozenset(token for token, piece in enumerate(pieces) if "\n" in piece)

    def observation_ids(self, observation: str, *, ended: bool, most: int) -> Ids:
        """Tokenise what follows a reply, up to the next.

        Unless it has `ended` in a stop token, the reply is closed. An observation is only text, whatever
        special tokens it spells, and is cut to `most` tokens.
        """
        before, after = self._around_an_observation
        own = tuple(self.tokenizer.encode(observation, add_special_tokens=False, split_special_tokens=True))
        if len(own) <= most and own == self.encode(observation):
            ids = self.encode(before + observation + after)
        else:
            ids = self.encode(before) + own[:most] + self.encode(after)
        return ids[1:] if ended and ids[0] in self.stop_ids else ids

    @functools.cached_property
    def _around_an_observation(self) -> tuple[str, str]:
        """The template's text before and after an observation.

        No more of it is used, so none can rewrite earlier turns.
        """
        rendered = self.render(_OBSERVATION, (("user", "a"), ("assistant", _REPLY)))
        before, found, after = rendered.partition(_REPLY)[2].partition(_OBSERVATION)
        if not found:
            raise WorkbenchError(
                "This chat template leaves out earlier turns. Set use_chat_template to False."
            )
        return before, after

    def fits(self, prompts: Sequence[tuple[str, History]], limit: int) -> list[bool]:
        # A token covers at least a byte, so short prompts need no tokenising.
        overhead = len(self.render("a").encode()) + 8
        return [
            (not history and len(text.encode()) + overhead <= limit)
            or len(self.prompt_ids(text, history)) <= limit
            for text, history in prompts
        ]

    def response(self, ids: Sequence[int]) -> str:
        written = self._decode(ids[:-1] if ids and ids[-1] in self.stop_ids else ids)
        return self._opening + self.before_a_stop(written)

    def has_ended(self, ids: Sequence[int]) -> bool:
        return ids[-1] in self.stop_ids or (bool(self.stops) and self.reaches_a_stop(ids))

    def before_a_stop(self, text: str) -> str:
        return min((text.partition(stop)[0] for stop in self.stops), key=len, default=text)

    def reaches_a_stop(self, ids: Sequence[int] | np.ndarray) -> bool:
        """Tell whether the last token completes a stop string."""
        last = self.piece(int(ids[-1]))
        if "\ufffd" not in last and not any(stop[-1] in last for stop in self.stops):
            return False
        # A token covers at least a byte.
        tail = self._decode([*map(int, ids[-1 - max(len(stop.encode()) for stop in self.stops) :])])
        return any(stop in tail for stop in self.stops)

    def pieces(self, ids: Sequence[int]) -> list[str]:
        """Return each token's share of the text. A character split over tokens goes to the last of them."""
        for token in ids:
            if token not in self._pieces:
                self._pieces[token] = self._decode([token])
        pieces = [self._pieces[token] for token in ids]
        if "".join(pieces) == self._decode(ids):
            return pieces
        # Decoding from one piece back keeps the spaces that some tokenizers strip from a first token.
        pieces, anchor, done = [], 0, 0
        for end in range(1, len(ids) + 1):
            text = self._decode(ids[anchor:end])
            if text.endswith("\ufffd") and end < len(ids) and end - done < 4:
                pieces.append("")
            else:
                pieces.append(text[len(self._decode(ids[anchor:done])) :])
                anchor, done = done, end
        return pieces

    def piece(self, token: int) -> str:
        """Return one token's text, as it would read after a word."""
        if token not in self._alone:
            word = self.encode("a")
            self._alone[token] = self._decode((*word, token)).removeprefix(self._decode(word))
        return self._alone[token]

    def difference(self, ids: Ids, known: Ids) -> str:
        """Return the text of `ids`, less the beginning and the end that they share with `known`."""
        start = shared_length(ids, known)
        shared_end = shared_length(ids[start:][::-1], known[start:][::-1])
        return self._decode(ids[start : len(ids) - shared_end])

    def _decode(self, ids: Sequence[int]) -> str:
        return str(self._decoded(tuple(ids)))
