"""The shapes in which conversations are stored."""

from __future__ import annotations

import json
from collections.abc import Container
from typing import Any

import pyarrow as pa

from ..._arrow import kinds
from ..._arrow.written import is_json

Messages = list[dict[str, Any]]
ASSISTANT = "assistant"
TOOL = "tool"
SYSTEM = "system"
#: ShareGPT's speakers.
ROLES = {"human": "user", "gpt": ASSISTANT, "function_call": ASSISTANT, "observation": TOOL}


def holds_messages(kind: pa.DataType) -> bool:
    if not kinds.is_any_list(kind):
        return False
    item = kind.value_type
    return is_json(item) or (pa.types.is_struct(item) and any(field.name in ("role", "from") for field in item))


def is_chat_as_json(text: str) -> bool:
    try:
        messages = json.loads(text)
        return bool(messages) and all({"content", "tool_calls"} & each.keys() for each in with_roles(messages, ROLES))
    except ValueError:
        return False


def with_system(messages: Any, system: Any) -> Any:
    """ShareGPT keeps a conversation's system prompt in a column beside it."""
    first = messages[0] if isinstance(messages, list) and messages else None
    if not (system and isinstance(system, str) and isinstance(first, dict)):
        return messages
    speaker = first.get("from", first.get("role"))
    is_sharegpt = "from" in first or speaker in ROLES
    return [{"role": SYSTEM, "content": system}, *messages] if is_sharegpt and speaker != SYSTEM else messages


def are_learnt(messages: Messages) -> list[bool]:
    """For each of the assistant's messages. A weight of 0 makes one mere context."""
    return [message.get("weight") != 0 for message in messages if message["role"] == ASSISTANT]


def parsed(value: Any, column: str) -> Any:
    """Tools and a template's arguments are often stored as text, since their keys differ from row to row."""
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value or "null")
    except ValueError as error:
        raise ValueError(f"{column!r} is not valid JSON: {error}.") from None


def with_roles(messages: Any, own_roles: Container[str]) -> Messages:
    """ShareGPT's keys and speakers become those that templates know. `own_roles` are those that this one does know."""
    if not isinstance(messages, list):
        raise ValueError(f"It must be a list of messages, not {messages!r:.80}.")
    return [_with_role(message, own_roles) for message in messages]


def _with_role(message: Any, own_roles: Container[str]) -> dict[str, Any]:
    if not (isinstance(message, dict) and ("role" in message or "from" in message)):
        raise ValueError(f"Each message must have a 'role' or a 'from', unlike {message!r:.80}.")
    if "role" not in message:
        message = {{"from": "role", "value": "content"}.get(key, key): value for key, value in message.items()}
    role = message["role"]
    if role not in ROLES or role in own_roles:
        return message
    message = message | {"role": ROLES[role]}
    if role == "function_call":
        calls = json.loads(message["content"])
        if not isinstance(calls, list):
            calls = [calls]
        message |= {"content": "", "tool_calls": [{"type": "function", "function": call} for call in calls]}
    return message
