"""Files that only their columns tell from the data, such as statistics. Read with it, they would be rows of nulls."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence

from ..._util.warn import warn
from .data_files import is_in_meta
from .listed import Listed, Unclear, some_names
from .part import Part, by_schema
from .saved_index import is_saved_index

#: pandas gives this column to any frame, so it relates none to another.
_UNNAMED_INDEX = re.compile(r"__index_level_[0-9]+__")


def related_parts(found: dict[Listed, Part], wanted: Sequence[str] | None) -> dict[Listed, Part]:
    """Leaves out a folder's unrelated files. `wanted` are the columns that tell which are the data."""
    if len(by_schema(found.values())) == 1:
        return found
    by_folder = defaultdict(list)
    for item, part in found.items():
        if not item.on_purpose:
            by_folder[item.root].append(part)
    ignored: set[Part] = set()
    for root, parts in by_folder.items():
        # Another reader may keep its index among the data, and the two may well share a column's name.
        ignored.update(part for own in by_schema(parts).values() if is_saved_index(own[0].entry.schema) for part in own)
        ignored.update(_descriptions([part for part in parts if part not in ignored], root))
        ignored.update(_strangers([part for part in parts if part not in ignored], wanted, root))
    related = {item: part for item, part in found.items() if part not in ignored}
    if len(families := _families(list(related.values()))) > 1:
        warn(f"{_disjoint(families)}, so the rows of each are null in the other's columns. Both are read.")
    return related


def _descriptions(parts: list[Part], root: str) -> list[Part]:
    """Tables in meta/ describe the data, as LeRobot's do. One with most of the data's columns is part of it."""
    inside = [part for part in parts if is_in_meta(part.file, root)]
    outside = by_schema(set(parts).difference(inside)).values()
    columns = {name for members in outside for name in members[0].entry.schema.names}
    tables = [part for part in inside if 2 * len(columns.intersection(part.entry.schema.names)) <= len(columns)]
    if not outside or not tables:
        return []
    warn(f"Ignored what describes the data: {some_names([part.file for part in tables])}. To read one, pass its path.")
    return tables


def _strangers(parts: list[Part], wanted: Sequence[str] | None, root: str) -> list[Part]:
    families = _families(parts)
    if len(families) < 2:
        return []
    unwanted = [family for names, family in families.items() if names.isdisjoint(wanted or ())]
    if len(unwanted) == len(families):
        error = Unclear(f"{_disjoint(families)}, so one is not the data. Choose with columns=.")
        raise error.with_glob(parts[0].file.store, root)
    strangers = [part for family in unwanted for part in family]
    if strangers:
        warn(f"Ignored what shares no column with the data: {some_names([part.file for part in strangers])}.")
    return strangers


def _families(parts: list[Part]) -> dict[frozenset[str], list[Part]]:
    """Groups files that share a column, directly or through other files, under all of the group's columns."""
    families: dict[frozenset[str], list[Part]] = {}
    for members in by_schema(part for part in parts if part.rows).values():
        names = frozenset(name for name in members[0].entry.schema.names if not _UNNAMED_INDEX.fullmatch(name))
        for kin in [known for known in families if not known.isdisjoint(names)]:
            names |= kin
            families[kin].extend(members)
            members = families.pop(kin)
        if names:
            families[names] = members
    return families


def _disjoint(families: dict[frozenset[str], list[Part]]) -> str:
    by_size = sorted(families.values(), key=lambda family: sum(part.file.size for part in family))
    least, most = (f"{part.file.name} {part.entry.schema.names[:5]}" for part in (by_size[0][0], by_size[-1][0]))
    return f"{least} shares no column with {most}"
