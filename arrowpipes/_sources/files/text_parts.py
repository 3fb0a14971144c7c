"""Each text file is typed by itself. Here the files of one reader come to agree on their dates."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import pyarrow as pa

from ..._storage.store import File
from .part import Arguments, Part


def settled_parts(parts: Sequence[Part], parse: Callable[[File, Arguments], Part]) -> list[Part]:
    """The parts, with some parsed again. What is left in doubt about each text file is warned of.

    A file of one day may not show whether its dates begin with the day, while the others do. A column that this
    doesn't settle is text in all files.
    """
    parts = list(parts)
    if not any(part.text for part in parts):
        return parts
    from ..._formats.text import announce, check_skipped, refuse_table_as_row

    if len(parts) == 1 and parts[0].format == "json":
        refuse_table_as_row(parts[0].notes)
    while changes := _changes(parts):
        for number, arguments in changes.items():
            parts[number] = parse(parts[number].file, arguments)
    texts = [part for part in parts if part.text]
    for part in parts:
        if part.text:
            _, options, _, wanted = part.text
            announce(part.notes, wanted)
    kept = sum(part.rows for part in texts)
    failed = sum(part.skipped_lines for part in texts)
    check_skipped([note for part in texts for note in part.notes], failed, kept, options)
    return parts


def _changes(parts: Sequence[Part]) -> dict[int, Arguments]:
    """By number, new arguments for some files, if a column's dates have two types."""
    from ..._formats.text import date_orders

    orders = [date_orders(part.notes) for part in parts]
    for name in sorted(set().union(*orders)):
        types = {
            n: part.entry.schema.field(name).type for n, part in enumerate(parts) if name in part.entry.schema.names
        }
        if len(set(types.values()) - {pa.null()}) == 1:
            continue
        shown = {order[name] for order in orders if name in order}
        untold, dated = {}, {}
        for number, kind in types.items():
            if not (arguments := parts[number].text):
                continue
            format, options, schema, wanted = arguments
            if name in orders[number]:
                dated[number] = format, options, pa.schema([*(schema or ()), (name, pa.string())]), wanted
            elif kind == pa.string() and shown in ({True}, {False}) and (options or {}).get("day_first") is None:
                untold[number] = format, {**(options or {}), "day_first": True in shown}, schema, wanted
        return untold or dated
    return {}
