"""The parts of a conversation that stay JSON, since a chat template must get them as they were written.

As a struct, a tool call would gain the keys of all others, lose their order, and have 3.0 for 3.
"""

from __future__ import annotations

from collections.abc import Container, Iterable
from itertools import chain
from typing import Any

import pyarrow as pa

_BESIDE_MESSAGES = ("tools", "chat_template_kwargs")


def _is_message(keys: Container[str]) -> bool:
    return ("role" in keys and ("content" in keys or "tool_calls" in keys)) or ("from" in keys and "value" in keys)


def chat_columns(rows: Iterable[dict[str, Any]]) -> set[str]:
    return {
        name
        for row in rows
        for name, value in row.items()
        if isinstance(value, list) and value and isinstance(value[0], dict) and _is_message(value[0])
    }


def free_paths(rows: list[dict[str, Any]]) -> set[str]:
    """The paths of the objects within messages, and of the tools and the template's arguments beside them."""
    chats = chat_columns(rows)
    paths = set()
    for row in rows if chats else ():
        for name in _BESIDE_MESSAGES:
            if isinstance(row.get(name), dict):
                paths.add(name)
            elif _objects_in(row.get(name)):
                paths.add(f"{name}[]")
        for name in chats:
            for key, value in chain.from_iterable(map(dict.items, _objects_in(row.get(name)))):
                if isinstance(value, dict):  # Another file may have text there, which would be taken for JSON.
                    paths.add(f"{name}[]")
                elif _objects_in(value):
                    paths.add(f"{name}[].{key}[]")
    return paths


def _objects_in(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def has_free_structs(fields: Iterable[pa.Field]) -> bool:
    """Whether rows of these fields hold as a struct what `free_paths` would find."""
    types = {field.name: field.type for field in fields}
    items = [kind.value_type for kind in types.values() if pa.types.is_list(kind)]
    messages = [item for item in items if pa.types.is_struct(item) and _is_message([field.name for field in item])]
    free = [field.type for message in messages for field in message]
    free += [types[name] for name in _BESIDE_MESSAGES if messages and name in types]
    return any(pa.types.is_struct(getattr(kind, "value_type", kind)) for kind in free)
