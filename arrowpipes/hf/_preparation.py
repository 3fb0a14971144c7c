"""What a trainer of TRL does to each row of a `Dataset`, done to a pipe's rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from .._arrow.rows import Rows
from .._columns.sequences.targets import IDS, LABELS
from .._flow.lane import PassContext
from .._flow.steps.filtering import Selective
from .._flow.steps.mapping import function_window
from ._rows import Row, has_ids, python_rows, token_rows

PREPARED = pa.schema([(IDS, pa.large_list(pa.int32())), (LABELS, pa.large_list(pa.int32()))])
#: TRL unpacks this column's value, and so can't take a null.
_TEMPLATE_ARGUMENTS = "chat_template_kwargs"


class Change(NamedTuple):
    """A call of `Dataset.map`."""

    function: Callable[[Row], Row | None]
    removed: Sequence[str] = ()

    def __call__(self, row: Row) -> Row:
        made = self.function(row) or {}
        new = {} if made is row else made
        return {name: value for name, value in row.items() if name not in self.removed} | new


class Condition(NamedTuple):
    """A call of `Dataset.filter`."""

    holds: Callable[[Row], bool]


@dataclass(frozen=True)
class Preparation:
    calls: tuple[Change | Condition, ...] = ()
    #: Whether it is for `SFTTrainer`, and that trainer's `max_length`.
    for_sft: bool = False
    max_length: int | None = None

    def then(self, call: Change | Condition) -> Preparation:
        return replace(self, calls=(*self.calls, call))

    @property
    def drops(self) -> bool:
        return any(isinstance(call, Condition) for call in self.calls)

    def given(self, rows: Rows) -> list[Row]:
        """The rows before the trainer has changed them."""
        found = token_rows(rows, self.max_length) if self.for_sft and has_ids(rows.schema) else python_rows(rows)
        for row in found:
            if row.get(_TEMPLATE_ARGUMENTS, {}) is None:
                row[_TEMPLATE_ARGUMENTS] = {}
        return found

    def run(self, row: Row) -> tuple[Row, bool]:
        """The prepared row, and whether the trainer keeps it."""
        is_kept = True
        for call in self.calls:
            if isinstance(call, Change):
                row = call(row)
            else:
                is_kept = is_kept and call.holds(row)
        return row, is_kept

    def _run_all(self, rows: Rows) -> Iterator[tuple[Row, bool]]:
        for number, row in enumerate(self.given(rows)):
            try:
                yield self.run(row)
            except Exception as error:  # a template or a formatting function may raise anything
                raise ValueError(f"The trainer can't prepare {rows.origin()(number)}: {error!r}") from error

    def rows(self, table: pa.Table) -> list[Row]:
        return [row for row, _ in self._run_all(Rows.of(table, False, _in_batch))]

    def keeps(self, rows: Rows) -> np.ndarray:
        return np.array([is_kept for _, is_kept in self._run_all(rows)], bool)

    def to_pack(self, table: pa.Table) -> pa.Table:
        return pa.Table.from_pylist(self.rows(table), PREPARED)

    def __reduce__(self) -> tuple[Any, ...]:
        import dill  # datasets requires it, also to send TRL's local functions to other processes

        return _loaded, (dill.dumps(vars(self), recurse=True),)


def _loaded(pickled: bytes) -> Preparation:
    import dill

    return Preparation(**dill.loads(pickled))


def _in_batch(row: int) -> str:
    return f"row {row} of a batch"


def left_out(where: str, max_length: int | None) -> str:
    return f"The trainer leaves out {where}, which has nothing to learn within max_length={max_length}."


class Dropping(Selective):
    """Leaves out the rows that the trainer would."""

    label = "the trainer's max_length"
    keeps_rows = False
    opaque = slow = reports_failures = True

    def __init__(self, preparation: Preparation) -> None:
        self._preparation = preparation

    def window(self, row_bytes: int) -> int:
        return function_window(row_bytes)

    def judge(self, rows: Rows, run: PassContext) -> tuple[Rows, np.ndarray]:
        keep = self._preparation.keeps(rows)
        if not (keep.all() or run.peeking):
            first = rows.origin()(int(keep.argmin()))
            run.on_failure(int((~keep).sum()), left_out(first, self._preparation.max_length))
        return rows, keep
