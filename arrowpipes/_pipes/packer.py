"""Packing."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa
from torch.utils.data import get_worker_info

from .._columns.sequences.documents import STAGE, Packing, documents_of, layout_for, own_marks
from .._columns.sequences.pack import OVERFLOW, STRATEGIES, Overflow
from .._columns.sequences.runs import Sequences, by_column
from .._columns.sequences.targets import ATTENTION, IDS, LOSS_MASK, TokenRows, list_items, pad_values, targets_in
from .._flow.joiners.packed import PackJoiner
from .._flow.masks import with_known_masks
from .._flow.nodes.base import Node
from .._flow.nodes.one_ahead import OneWindowAhead
from .._flow.nodes.pooled import Pooled
from .._flow.nodes.windowed import Windowed
from .._flow.sources import require_counted
from .._flow.steps.sequences import Pack
from .._flow.views import one_pass, require_fixed
from .._util.shared import WORKER_SLOTS, SharedWords
from .._util.warn import warn
from .arguments import call, column_names, one_of, optional_name, optional_whole, whole
from .base import ArrowPipe, Columns
from .encoder import as_pipe
from .token_shares import check_token_shares

COUNTED = "arrow_pack(counted=True)"


class ArrowPacker(ArrowPipe[pa.Table]):
    """Packs documents into rows of one length.

    `labels` and masks go with `input_ids`, and padding that an `attention_mask` marks is left out. Other columns are
    dropped, unless `keep` names them.

    Args:
        source: The pipe of documents.
        columns: List columns that are equally long in each row.
        length: The length of a packed row.
        strategy: "concat" lays documents end to end, and cuts them where a row ends. "best_fit" cuts only those that
            are longer than a row, and pads the gaps. The default is "best_fit" with a mask or labels, else "concat".
        eos: An item to end each document: one for all columns, or a dict, whose missing columns get their padding. It
            is trained on if the token before it is. `input_ids` that end with it already get no second.
        pad_value: One value, or a dict by column, as for `arrow_pad`.
        position_ids: The name of a new column that counts from 0 in each document's part of a row, and in the padding.
        segment_ids: The name of a new column that numbers the documents of a row from 1. Padding is 0.
        buffer_size: How many documents are packed at a time; by default enough for hundreds of rows.
        bos: An item to begin each document, given as `eos` is.
        overflow: What becomes of a document that, with its marks, is longer than a row. "split" loses no token.
            "truncate" keeps its first `length` items, so it gets no `eos`. "drop" leaves it out, and "raise" raises.
            By default it is split, but under "best_fit" one that has a mask or labels raises.
        keep: Scalar columns. Each becomes a list, with a value for each document in the packed row.
        counted: Plan the packing from the stored lengths, which are read once when the pipe is built. The pipe then has
            a `len()`, gives ranks equal steps, and resumes on any topology from one rank's state.
        as_stored: Pack stored padding as if it were tokens, and add marks also to documents that have them.

    >>> import pyarrow as pa
    >>> from arrowpipes import ArrowReader
    >>> ArrowReader(pa.table({"ids": [[1, 2], [3, 4, 5]]})).arrow_pack("ids", 4, eos=9).peek().to_pydict()
    {'ids': [[1, 2, 9, 3], [4, 5, 9, 0]]}
    """

    def __init__(
        self,
        source: Iterable[Any],
        columns: Columns,
        length: int,
        *,
        strategy: str | None = None,
        eos: Any = None,
        pad_value: Any = None,
        position_ids: str | bool | None = None,
        segment_ids: str | bool | None = None,
        buffer_size: int | None = None,
        bos: Any = None,
        overflow: str | None = None,
        keep: Columns = (),
        counted: bool = False,
        as_stored: bool = False,
    ) -> None:
        names, length, pipe = column_names(columns), whole("length", length), as_pipe(source)
        program = with_known_masks(pipe._program, spared=names) if IDS in names else pipe._program
        node = program.unbatched
        targets = _targets(node, names)
        if strategy is None:
            strategy = "best_fit" if targets else "concat"
        keeps_chats_whole = bool(targets) and strategy == "best_fit" and overflow is None
        values = pad_values(pad_value, list(dict.fromkeys([*names, *targets])), "pad_value")
        options = Packing(
            values,
            length,
            one_of("strategy", strategy, STRATEGIES),
            eos=_marks("eos", eos, values, targets),
            position_ids=_new_column("position_ids", position_ids),
            segment_ids=_new_column("segment_ids", segment_ids),
            bos=_marks("bos", bos, values, targets),
            overflow="raise" if keeps_chats_whole else one_of("overflow", overflow or "split", OVERFLOW),
            keep=tuple(column_names(keep)) if keep else (),
            follow_last=tuple(name for name in targets if not (isinstance(eos, Mapping) and name in eos)),
            splits_text=keeps_chats_whole,
        )
        trimmed = False
        if IDS in names and not as_stored:
            options, trimmed = _trimming(node, options)
        rows = optional_whole("buffer_size", buffer_size)
        label = call(
            STAGE,
            names,
            length,
            strategy=strategy,
            eos=eos,
            pad_value=0 if pad_value is None else pad_value,
            buffer_size=rows,
            position_ids=options.position_ids,
            segment_ids=options.segment_ids,
            bos=bos,
            overflow=None if overflow == "split" else overflow,
            keep=list(options.keep) or None,
            counted=bool(counted),
            trimmed=trimmed,
        )
        check_token_shares(node, names[0])
        self._overflow = OverflowCounter(options)
        # Tokenizing is slow, and the first batch waits for the packer's first window.
        starts_small = pipe._program.tokenizes
        step = Pack(options, rows, starts_small, self._overflow.add, label)

        def packed(node: Node) -> Node:
            if counted:
                return self._planned(node, step)
            # What is lost is counted and reported as its rows come.
            may_lose = options.overflow in ("truncate", "drop")
            return Windowed(node, step) if may_lose else OneWindowAhead(node, step)

        super().__init__(program.rebuilt(label, packed), pipe)

    def _planned(self, node: Node, step: Pack) -> Node:
        node, repeated = one_pass(node)
        require_counted(node, COUNTED)
        require_fixed(node, COUNTED)
        joiner = PackJoiner(step, node.schema)
        pooled = Pooled.of(node, joiner, joiner.columns)
        if joiner.lost.documents:
            self._overflow.add(joiner.lost)
        return repeated(pooled)

    @property
    def overflowed(self) -> Overflow:
        """The `documents` truncated or dropped, and the `tokens` lost, in all passes so far on this rank.

        With `counted=True` they are those of one epoch on all ranks, and are known at once.
        """
        return self._overflow.total


class OverflowCounter:
    """Counts what a packer loses, in memory that its workers share, and warns as the count passes each power of ten."""

    def __init__(self, options: Packing) -> None:
        self._options = options
        self._counts = SharedWords(2 * WORKER_SLOTS) if options.overflow in ("truncate", "drop") else None

    @property
    def total(self) -> Overflow:
        if self._counts is None:
            return Overflow(0, 0)
        return Overflow(*self._counts.words().reshape(-1, 2).sum(axis=0).tolist())

    def add(self, lost: Overflow) -> None:
        assert self._counts is not None
        worker = get_worker_info()
        self._counts.words().reshape(-1, 2)[worker.id % WORKER_SLOTS if worker else 0] += lost
        total = self.total
        before = total.documents - lost.documents
        if not before or len(str(before)) < len(str(total.documents)):
            done = "truncated" if self._options.overflow == "truncate" else "dropped"
            warn(
                f"arrow_pack has so far {done} {total.documents:,} documents that are longer than "
                f"length={self._options.length}, which lost {total.tokens:,} tokens. Its `overflowed` keeps count."
            )


def _targets(node: Node, names: list[str]) -> list[str]:
    """The masks and labels that belong to these columns, whether they are named or not."""
    if IDS in names:
        return targets_in(node.schema)
    schema = node.known_schema
    if schema is not None and (own := f"{names[0]}_{LOSS_MASK}") in schema.names:  # of a second chat column
        return [own]
    goes_along = schema is not None and LOSS_MASK in targets_in(schema) and IDS not in schema.names
    return [LOSS_MASK] if names[0] != LOSS_MASK and (LOSS_MASK in names or goes_along) else []


def _marks(option: str, given: Any, padding: dict[str, Any], targets: list[str]) -> dict[str, Any] | None:
    """Each column's item for a start or an end mark. One value is a token, so masks and labels don't get it."""
    if given is None:
        return None
    marks = by_column(given, list(padding), padding, option)
    if not isinstance(given, Mapping):
        marks |= {name: padding[name] for name in targets}
    if ATTENTION in marks and not (isinstance(given, Mapping) and ATTENTION in given):
        marks[ATTENTION] = 1
    return marks


def _trimming(node: Node, options: Packing) -> tuple[Packing, bool]:
    """The options for ids, and whether the first rows lose padding or have marks of their own."""
    item = list_items(node.schema, IDS)
    if item is None or not pa.types.is_integer(item):
        return options, False
    options = replace(options, reads_layout=True, checks_marks=bool(options.marks))
    layout = layout_for(node.schema, options)
    rows = next(node.first_rows(), None) if layout or options.marks else None
    if rows is None:
        return options, False
    documents = documents_of(rows, [IDS], layout, options)
    has_marks = any(map(any, own_marks(TokenRows(documents.rows, IDS, STAGE), options)))
    has_padding = documents.lengths.sum() < Sequences(rows, IDS).length.sum()
    return options, bool(has_marks or has_padding)


def _new_column(option: str, given: str | bool | None) -> str | None:
    """True stands for the option's own name."""
    return option if given is True else optional_name(option, given or None)
