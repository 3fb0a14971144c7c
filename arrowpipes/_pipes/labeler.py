"""Labels for a causal language model."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from .._arrow.memory import heap
from .._columns.sequences.labels import STAGE, Labeler, Labeling
from .._columns.sequences.spans import Layout
from .._columns.sequences.targets import IGNORED, LABELS, TokenRows
from .._flow.masks import with_known_masks
from .._flow.program import Program
from .._flow.steps.labels import Labels
from .._flow.steps.sequences import Pack, Pad
from .._util.checks import whole
from .arguments import call
from .base import ArrowPipe
from .encoder import as_pipe

#: Data is refused if so many rows at its start have no token to train on.
SEARCHED_ROWS = 4096


class ArrowLabeler(ArrowPipe[pa.Table]):
    """Makes each batch of `input_ids` what a causal language model takes: int64 `input_ids`, `labels`, `position_ids`.

    Labels are the ids, or the column `labels` if there is one. They are -100 on padding, where `loss_mask`,
    `completion_mask` or `assistant_masks` is false, and on the first token of each packed document. Rows that are not
    packed are padded to the batch's longest, and get an `attention_mask`. Other columns stay.

    As tensors, a batch of packed rows also has what a model of transformers needs to keep the documents apart:
    `cu_seq_lens_q`, `cu_seq_lens_k`, `max_length_q`, `max_length_k`, `seq_idx` and `use_cache=False`.

    Args:
        source: The pipe of batches.
        shift: Leave out each row's last input and first label, for a model that does not shift labels itself.
        flatten: Pack a batch's documents into one row without padding.
        pad_value: The id that this stage pads with. It affects no loss.

    >>> import pyarrow as pa
    >>> from arrowpipes import ArrowReader
    >>> packed = ArrowReader(pa.table({"input_ids": [[1, 2], [3, 4, 5]]})).arrow_pack("input_ids", 6)
    >>> packed.arrow_batch(1).arrow_labels().peek().to_pydict()
    {'input_ids': [[1, 2, 3, 4, 5, 0]], 'labels': [[-100, 2, -100, 4, 5, -100]], 'position_ids': [[0, 1, 0, 1, 2, 0]]}
    """

    def __init__(
        self, source: Iterable[Any], *, shift: bool = False, flatten: bool = False, pad_value: int = 0
    ) -> None:
        pipe, pad_value = as_pipe(source), whole("pad_value", pad_value, 0)
        program, packed, padded = with_spans(with_known_masks(pipe._program))
        options = Labeling(bool(shift), bool(flatten), pad_value, packed, padded)
        label = call(STAGE, shift=options.shift, flatten=options.flatten, pad_value=pad_value or None)
        labeled = program.then(Labels(options, label))
        check_something_is_learnt(program, options)
        super().__init__(labeled, pipe)


def with_spans(program: Program) -> tuple[Program, bool, bool]:
    """The program whose last packer or padder tells where documents lie, if it can; and whether it has each."""
    packed = any(isinstance(step, Pack) for step in program.steps)
    padded = any(isinstance(step, Pad) and step.pads_ids for step in program.steps)
    if packed and padded and not Layout(program.schema).joins:
        return program, packed, padded  # a function hid that the rows are packed, so each would pass for one document
    if packed or padded:
        program = program.with_spans() or program
    return program, packed, padded


def check_something_is_learnt(program: Program, options: Labeling) -> None:
    """`program` ends before the labels are made."""
    seen, targets = 0, []
    for branch in program.branches or [program]:
        if not Labeler(branch.schema, options).targets:
            return
        for rows in branch.unbatched.first_rows(SEARCHED_ROWS):
            labeler = Labeler(rows.schema, options)
            labeled = labeler.label(rows, (0, len(rows)), heap, lambda count, first: None)
            if (TokenRows(labeled, LABELS, STAGE).ids() != IGNORED).any():
                return
            seen, targets = seen + len(rows), labeler.targets
    if seen:
        limit = f", within max_length={options.max_length}" if options.max_length else ""
        raise ValueError(
            f"{STAGE}: there is nothing to learn. By {' and '.join(map(repr, targets))}, no token of the first "
            f"{seen:,} rows is trained on{limit}. Check that the assistant's turns are marked, and are not cut off."
        )
