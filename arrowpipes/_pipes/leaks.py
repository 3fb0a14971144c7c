"""Refusing to hold rows out where they would be trained on all the same."""

from __future__ import annotations

from collections import Counter

from .._flow.nodes.base import Node
from .._flow.nodes.leaf import leaves
from .._flow.nodes.mixed import Mixed
from .._flow.nodes.repeat import Repeated
from .._flow.nodes.stream import Stream
from .._flow.probes import nodes_in
from .._flow.sources import Sequenced, changes_each_epoch
from .._plan import mix
from .._sources.base import Source
from .._sources.contents import layers_of
from .._sources.files.source import FileSource
from .._sources.views.groups import Members
from .._sources.views.offsets import Offsets
from .._sources.views.sides import splits_in
from .._sources.views.taken import has_copies
from .._sources.views.windows import Windows

_ACCEPT = "To accept a leak, pass allow_overlap=True."


def refuse_leaky_skip(node: Node) -> None:
    if changes_each_epoch(node):
        raise ValueError(
            "These rows come in another order in each epoch, so what arrow_skip leaves out once it gives later, "
            "and the rows of an arrow_head beside it would be trained on. To hold rows out, use arrow_split, or "
            "call arrow_skip before the shuffle. To skip other rows in each epoch, pass allow_overlap=True."
        )
    if _has_overlapping_windows(node):
        raise ValueError(
            "The first windows after arrow_skip would share rows with the last of an arrow_head beside it. Call both "
            f"before arrow_window. {_ACCEPT}"
        )
    if _repeats_rows(node):
        raise ValueError(
            "Some of these rows come more than once, so arrow_skip would give rows of an arrow_head beside it. Call "
            f"both before the repeat, the mix or the arrow_take that repeats them. {_ACCEPT}"
        )
    _refuse_reshuffling(node, "arrow_skip")


def refuse_gaps(node: Node) -> None:
    """For windows, whose rows must have been neighbours."""
    splits = [split for leaf in leaves(node) for split in splits_in(leaf.source)]
    if not all(isinstance(split, Members) or split.part.may_overlap for split in splits):
        raise ValueError(
            "The split leaves out single rows all over, so windows would have gaps, and those of both sides would "
            "cover the same times. Split with by=, or by time with arrow_head and arrow_skip. To accept the gaps, pass "
            "allow_overlap=True to the split."
        )


def refuse_leaky_split(node: Node, stage: str) -> None:
    """Items are dealt to the sides by their numbers, so a row must have only one."""
    if _has_overlapping_windows(node):
        raise ValueError(
            f"{stage} would put neighbouring windows on both sides, so the rows that they share would leak. Split "
            f"first, by time with arrow_head and arrow_skip, or split by group with by=. {_ACCEPT}"
        )
    if any(isinstance(layer, Sequenced) and layer.may_repeat_rows for layer in _layers(node)):
        raise ValueError(
            f"{stage} can't tell which rows of a repeat or a mix are the same once they have been taken or made "
            f"windows. Call {stage} before that, or pass by=. {_ACCEPT}"
        )
    if name := _file_at_two_places(node):
        raise ValueError(
            f"{name} is read twice, and {stage} would put its rows on both sides. Split one reader of all files, and "
            f"then repeat some rows with arrow_sample or filter=. Or pass by=. {_ACCEPT}"
        )
    _refuse_reshuffling(node, stage)


def refuse_groups_within_series(columns: dict[Source, Source], by: str) -> None:
    """After offsets any column is a scalar, also one that changes between rows that share a window."""
    for source, column in columns.items():
        name = column.schema.names[0]
        for layer in layers_of(source):
            if not isinstance(layer, Offsets) or (layer is not source and name not in layer.inner.schema.names):
                continue
            if where := layer.first_change(column if layer is source else layer.inner.select([name])):
                raise ValueError(
                    f"{by!r} changes within a series at {where}, so windows on both sides would share rows. Split by "
                    f"the by= of arrow_window. {_ACCEPT}"
                )


def _refuse_reshuffling(node: Node, stage: str) -> None:
    if any(isinstance(each, Stream) and not each.reseeded and each.reshuffles() for each in node.walk()):
        raise ValueError(
            f"The iterable began with other rows when it was read a second time, and {stage} goes by their places. "
            f"Give them in a fixed order, and call arrow_shuffle after {stage}. {_ACCEPT}"
        )


def _layers(node: Node) -> list[Source]:
    return [layer for leaf in leaves(node) for layer in layers_of(leaf.source)]


def _has_overlapping_windows(node: Node) -> bool:
    return any(isinstance(layer, Windows) and layer.overlap for layer in _layers(node))


def _repeats_rows(node: Node) -> bool:
    for each in nodes_in(node):
        if isinstance(each, Repeated) and each.times not in (0, 1):
            return True
        if isinstance(each, Mixed):
            counted = [tuple(pipe.fingerprints) for pipe in each.pipes if not pipe.uncounted]
            if each.strategy == mix.ALL or len(set(counted)) < len(counted):
                return True
    return any(map(has_copies, _layers(node))) or _file_at_two_places(node) is not None


def _file_at_two_places(node: Node) -> str | None:
    """Readers of the same list of files number its rows alike, whatever their filters."""
    lists = set()
    for layer in _layers(node):
        if isinstance(layer, FileSource):
            names = [name for name, _ in layer.unfiltered_files()] if layer.unfiltered_files else layer.files
            lists.add(tuple(names))
    counts = Counter(name for names in lists for name in names)
    return next((name for name, count in counts.items() if count > 1), None)
