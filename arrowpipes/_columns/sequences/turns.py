"""Makes a chat template show which message each part of its text comes from.

The template is given marks to write: around its `{% generation %}` blocks or, if it has none, wherever a loop comes to
a message. So one rendering tells all turns, whatever the template does to the earlier ones.
"""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

# A mark is a block's number and a role, or no role at the block's end. No text holds halves of surrogate pairs.
_MARK = re.compile("\ud800([0-9]+):([^\ud801]*)\ud801")
_END = r"{{ '\ud800%d:\ud801' }}"
_GENERATION = r"{{ '\ud800%d:assistant\ud801' }}"
_MESSAGE = r"{{ '\ud800%d:' ~ %s.role ~ '\ud801' if %s is mapping and %s.role is defined else '' }}"
#: Blocks whose text the template can still look at and change.
_CAPTURING = ("macro", "call", "filter", "set")


class Marked(NamedTuple):
    source: str
    #: Whether the marks are those of `{% generation %}` blocks.
    tagged: bool
    #: Whether the template can see a mark, so that the rest of its text may not be what it was.
    may_differ: bool


class ChatTurn(NamedTuple):
    role: str
    start: int
    stop: int


@functools.lru_cache(maxsize=32)
def marked(template: str) -> Marked:
    parts = _parts(template)
    tagged = any(words[:1] == ["generation"] for _, words in parts)
    written: list[str] = []
    blocks: list[int] = []
    capturing, may_differ = 0, False
    for number, (source, words) in enumerate(parts):
        tag = words[0] if words else ""
        if tag in _CAPTURING and not (tag == "set" and "=" in words):
            capturing += 1
        elif tag.startswith("end") and tag[3:] in _CAPTURING:
            capturing -= 1
        elif tag == "generation":
            blocks.append(number)
            source += _GENERATION % number
            may_differ |= capturing > 0
        elif tag == "endgeneration":
            source = _END % blocks.pop() + source
        elif tag == "for" and not (tagged or capturing):
            blocks.append(number)
            name = words[words.index("in") - 1]  # the last, as in `for number, message in`
            if name.isidentifier():
                source += _MESSAGE % (number, name, name, name)
        elif tag == "endfor" and not (tagged or capturing):
            source += _END % blocks.pop()
        written.append(source)
    return Marked("".join(written), tagged, may_differ)


def _parts(template: str) -> list[tuple[str, list[str]]]:
    """The source in parts, each `{% ... %}` with its words. The white space that its tags remove is gone already."""
    import jinja2  # transformers needs it for any chat template

    environment = jinja2.Environment(trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True)
    parts: list[tuple[str, list[str]]] = []
    tag: list[str] = []
    raw = False
    for _, kind, value in environment.lex(template):
        if kind in ("raw_begin", "raw_end"):
            raw = kind == "raw_begin"
        if kind == "data" and value.endswith("{") and not raw:  # without its white space, it would join the next tag
            parts.append(("{{ " + repr(value) + " }}", []))
        elif kind == "block_end":
            parts.append(("".join(tag) + value, [word for word in tag[1:] if word.strip()]))
            tag = []
        elif kind == "block_begin" or tag:
            tag.append(value)
        else:
            parts.append((value, []))
    return parts


def unmarked(rendered: str) -> tuple[str, list[ChatTurn]]:
    """The text, and the turns that wrote some of it. Text belongs to the innermost block that is at a message."""
    parts = _MARK.split(rendered)
    turns: list[ChatTurn] = []
    position = len(parts[0])
    #: By open block, the role that it is at, and the number of the mark that said so.
    visits: dict[str, tuple[str, int]] = {}
    writing = None
    for number, (block, role, text) in enumerate(zip(parts[1::3], parts[2::3], parts[3::3])):
        visits.pop(block, None)
        if role:
            visits[block] = role, number
        if text and visits:
            visit = next(reversed(visits.values()))
            start = turns.pop().start if visit == writing else position
            turns.append(ChatTurn(visit[0], start, position + len(text)))
            writing = visit
        position += len(text)
    return "".join(parts[::3]), turns
