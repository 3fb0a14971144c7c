"""A conversation's text by the tokenizer's chat template, and where the assistant's turns lie in it."""

from __future__ import annotations

import copy
import re
from itertools import compress, dropwhile, zip_longest
from typing import Any, NamedTuple

from ..._arrow.digests import digest
from .encoders import STAGE, is_from_transformers
from .messages import ASSISTANT, ROLES, TOOL, Messages, are_learnt, parsed, with_roles
from .tokens import TextSpan
from .turns import ChatTurn, marked, unmarked

#: The columns that a template gets beside the messages, under TRL's names.
TOOLS = "tools"
ARGUMENTS = "chat_template_kwargs"
_REMEDY = "Set tokenizer.chat_template to one that wraps them in {% generation %} and {% endgeneration %}."
#: Texts are compared by these, so that two different tags or words have nothing in common.
_PIECE = re.compile(r"<[^<>\s]*>|\[/?[A-Z_]+\]|\w+|.", re.DOTALL)
_QUESTION = {"role": "user", "content": "?"}


class Chat(NamedTuple):
    messages: Messages
    #: For `apply_chat_template`: the tools, and the template's own arguments.
    options: dict[str, Any]


class ChatTemplate:
    def __init__(self, tokenizer: Any) -> None:
        self._class_name = type(tokenizer).__name__
        self._is_fast = is_from_transformers(tokenizer) and tokenizer.is_fast
        source = getattr(tokenizer, "chat_template", None)
        self.exists = bool(self._is_fast and source)
        self._tokenizer: Any = copy.copy(tokenizer) if self.exists else None
        self._own_roles = {role for role in ROLES if re.search(rf"""==\s*\\?['"]{role}\\?['"]""", str(source))}

    def check(self) -> None:
        if not self._is_fast:
            raise TypeError(
                f"{STAGE} needs a fast tokenizer of transformers for chat messages, not a {self._class_name}."
            )
        if not self.exists:
            raise ValueError(f"{STAGE} needs a chat template for messages. Set tokenizer.chat_template.")

    def chat(self, messages: Any, tools: Any, arguments: Any) -> Chat:
        """From a row's values. As in TRL, an empty list of tools is none."""
        listed = [parsed(tool, TOOLS) for tool in parsed(tools, TOOLS) or ()]
        options = {"tools": listed or None, **(parsed(arguments, ARGUMENTS) or {})}
        return Chat(with_roles(messages, self._own_roles), options)

    def render(self, messages: Messages, options: dict[str, Any], **more: Any) -> str:
        if not messages:
            return ""
        return self._tokenizer.apply_chat_template(messages, **(options | more), tokenize=False)

    def completed(self, prompt: Chat, completion: Chat) -> tuple[str, str]:
        """The text of the prompt alone, and with its completion."""
        if not all(are_learnt(completion.messages)):
            raise ValueError("All of a completion is trained on. Move the messages with a weight of 0 to the prompt.")
        whole = self.render(prompt.messages + completion.messages, prompt.options)
        return self.render(*prompt, add_generation_prompt=True), whole

    def answers(self, chat: Chat) -> tuple[str, list[TextSpan]]:
        """The text, and the characters of it that are trained on."""
        text, spans = self._written(chat)
        learnt = are_learnt(chat.messages)
        if all(learnt):
            return text, spans
        if len(spans) != len(learnt):
            raise ValueError("The chat template has no turn for each answer, so a weight of 0 can't be applied.")
        return text, list(compress(spans, learnt))

    def _written(self, chat: Chat) -> tuple[str, list[TextSpan]]:
        """The text, and the characters that the assistant writes."""
        template = marked(self._tokenizer.get_chat_template(chat.options.get("chat_template"), chat.options["tools"]))
        text, turns = unmarked(self.render(*chat, chat_template=template.source))
        if template.may_differ and (plain := self.render(*chat)) != text:
            return plain, self._by_prefixes(chat, plain)
        if template.tagged:
            return text, [(turn.start, turn.stop) for turn in turns]
        spans = self._by_turns(chat, text, turns, template.source)
        return text, self._by_prefixes(chat, text) if spans is None else spans

    def _by_turns(self, chat: Chat, text: str, turns: list[ChatTurn], source: str) -> list[TextSpan] | None:
        """The assistant's turns without their headers; None unless each of its messages has a turn."""
        roles = [message["role"] for message in chat.messages]
        numbers = [number for number, role in enumerate(roles) if role == ASSISTANT]
        answers = [pair for pair in zip_longest(turns, turns[1:]) if pair[0].role == ASSISTANT]
        if len(answers) < len(numbers):  # Mistral's templates make one turn of consecutive messages.
            numbers = [number for number in numbers if roles[number + 1 : number + 2] != [ASSISTANT]]
        if len(answers) != len(numbers):
            return None
        headers: dict[bool, str] = {}
        spans = []
        for (turn, following), number in zip(answers, numbers):
            after_tool = number > 0 and roles[number - 1] == TOOL
            if after_tool not in headers:
                headers[after_tool] = self._header(chat.messages[:number] or [_QUESTION], chat.options, source)
            stop = turn.stop
            if number + 1 == len(roles):
                if text[stop:] not in headers.values():  # an EOS
                    stop = len(text)
            elif roles[number + 1] == TOOL and not (following and following.role == TOOL):
                stop = min(stop, self._start_of_results(chat, text, number))
            header = max(_shared(text[turn.start : stop], each) for each in headers.values())
            spans.append((turn.start + header, stop))
        return spans

    def _header(self, prompt: Messages, options: dict[str, Any], source: str) -> str:
        """What the template writes after these messages, for the model to go on from."""
        text, turns = unmarked(self.render(prompt, options, chat_template=source, add_generation_prompt=True))
        if turns and turns[-1].stop < len(text):
            return text[turns[-1].stop :]
        return text[_shared(text, self.render(prompt, options)) :]

    def _start_of_results(self, chat: Chat, text: str, number: int) -> int:
        """For a template that writes the tools' results within the turn that called them, as Gemma's do."""
        later = dropwhile(lambda message: message["role"] == TOOL, chat.messages[number + 1 :])
        return _shared(text, self.render([*chat.messages[: number + 1], *later], chat.options))

    def _by_prefixes(self, chat: Chat, text: str) -> list[TextSpan]:
        """What each answer adds to the prompt for it. It takes two renderings a turn."""
        spans = []
        for number, message in enumerate(chat.messages):
            if message["role"] != ASSISTANT:
                continue
            if not number:
                raise ValueError(f"It begins with the assistant, so no prompt shows where that turn starts. {_REMEDY}")
            prompt = self.render(chat.messages[:number], chat.options, add_generation_prompt=True)
            answered = self.render(chat.messages[: number + 1], chat.options)
            if not (answered.startswith(prompt) and text.startswith(answered)):
                raise ValueError(f"The chat template doesn't show where the assistant's turns lie. {_REMEDY}")
            spans.append((len(prompt), len(answered)))
        return spans


def _shared(text: str, other: str) -> int:
    """How many characters both begin with."""
    if text.startswith(other):
        return len(other)
    size = 0
    for piece, twin in zip(_PIECE.finditer(text), _PIECE.finditer(other)):
        if piece[0] != twin[0]:
            break
        size = piece.end()
    return size


def template_digest(tokenizer: Any) -> str | None:
    template = getattr(tokenizer, "chat_template", None)
    return digest(template)[:8] if template else None
