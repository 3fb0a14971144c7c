"""Files that share no column with the data, such as statistics. Read with it, they would be rows of nulls."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from ..._util.warn import warn
from .data_files import is_in_meta
from .listed import Listed, folder_of, some_names
from .rules import FileRules
from .saved_index import is_saved_index
from .source import Part, by_schema

#: pandas gives this column to any frame, so it relates none to another.
_UNNAMED_INDEX = re.compile(r"__index_level_[0-9]+__")


def related_parts(
    parts: list[Part], listed: Mapping[int, Listed], wanted: Sequence[str] | None, rules: FileRules
) -> list[Part]:
    """Leaves out a folder's unrelated files where `wanted` tells which are the data. `listed` is by `id(file)`."""
    if len(by_schema(parts)) == 1:
        return parts
    parts = _without_indexes(parts, listed, rules)
    parts = _without_meta(parts, listed, rules)
    by_folder = defaultdict(list)
    for part in parts:
        if not (item := listed[id(part.file)]).on_purpose and not rules.by_name_only:
            by_folder[item.root].append(part)
    strangers = {id(part) for found in by_folder.values() for part in _strangers(found, wanted, rules)}
    parts = [part for part in parts if id(part) not in strangers]
    if len(families := _families(parts)) > 1:
        warn(f"{_disjoint(families)}, so the rows of each are null in the other's columns. Both are read.")
    elif wanted:
        _warn_of_null_rows(parts, set(wanted))
    return parts


def _without_indexes(parts: list[Part], listed: Mapping[int, Listed], rules: FileRules) -> list[Part]:
    """Another reader may keep its index among the data, and the two may well share a column's name."""
    marked = [part for own in by_schema(parts).values() if is_saved_index(own[0].entry.schema) for part in own]
    indexes = {id(part): part.file for part in marked if not listed[id(part.file)].on_purpose}
    if not indexes or rules.by_name_only:
        return parts
    rules.corrected(f"Ignored a saved index: {some_names(list(indexes.values()))}.", aloud=False)
    return [part for part in parts if id(part) not in indexes]


def _without_meta(parts: list[Part], listed: Mapping[int, Listed], rules: FileRules) -> list[Part]:
    """Tables in meta/ describe the data, as LeRobot's do. One with most of the data's columns is part of it."""
    items = [listed[id(part.file)] for part in parts]
    inside = [part for part, item in zip(parts, items) if not item.on_purpose and is_in_meta(item.file, item.root)]
    if not inside or rules.by_name_only:
        return parts
    outside = _without(parts, inside)
    columns = {name for members in by_schema(outside).values() for name in members[0].entry.schema.names}
    tables = [part for part in inside if 2 * len(columns.intersection(part.entry.schema.names)) <= len(columns)]
    if not outside or not tables:
        return parts
    warn(f"Ignored what describes the data: {some_names([part.file for part in tables])}. To read one, pass its path.")
    return _without(parts, tables)


def _without(parts: list[Part], others: list[Part]) -> list[Part]:
    gone = set(map(id, others))
    return [part for part in parts if id(part) not in gone]


def _strangers(parts: list[Part], wanted: Sequence[str] | None, rules: FileRules) -> list[Part]:
    families = _families(parts)
    if len(families) < 2:
        return []
    unwanted = [family for names, family in families.items() if names.isdisjoint(wanted or ())]
    if len(unwanted) == len(families):
        raise rules.refusal(f"{_disjoint(families)}, so one is not the data. Choose with columns= or a glob.")
    strangers = [part for family in unwanted for part in family]
    if strangers:
        names = some_names([part.file for part in strangers])
        rules.corrected(f"Ignored what shares no column with the data: {names}.", aloud=True)
    return strangers


def _families(parts: list[Part]) -> dict[frozenset[str], list[Part]]:
    """Groups files that share a column, directly or through other files, under all of the group's columns."""
    families: dict[frozenset[str], list[Part]] = {}
    for members in by_schema(part for part in parts if part.entry.counts.any()).values():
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


def _warn_of_null_rows(parts: list[Part], wanted: set[str]) -> None:
    """A column may be missing from some shards. Where a whole folder has none of them, it holds something else."""
    schemas = {id(part.entry.schema): part.entry.schema for part in parts}
    useful = {key for key, schema in schemas.items() if not wanted.isdisjoint(schema.names)}
    folders = {folder_of(part.file) for part in parts if id(part.entry.schema) in useful}
    idle = [
        part.file
        for part in parts
        if part.entry.counts.any() and folder_of(part.file) not in folders and "=" not in folder_of(part.file)
    ]
    if useful and idle:
        warn(
            f"None of the columns {sorted(wanted)} is in {some_names(idle)}, whose rows come as nulls. "
            "If that is not data, leave it out with a glob."
        )
