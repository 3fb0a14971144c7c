"""What a trainer of TRL is given in place of a pipe. It is imported only for those trainers, which need `datasets`."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import datasets
import pyarrow as pa

from ._preparation import Change, Condition
from ._prepared import Prepared
from ._rows import Row


class StandIn(datasets.Dataset):
    """It shows the pipe's first row, and notes what the trainer asks to be done to every row."""

    def __init__(self, prepared: Prepared, first_row: Row, is_ready: bool) -> None:
        """With `is_ready`, the pipe's rows need no changes."""
        super().__init__(pa.table({}), fingerprint="stand-in")
        self.prepared, self._first_row, self._is_ready = prepared, first_row, is_ready

    def _with(self, prepared: Prepared) -> StandIn:
        return StandIn(prepared, self._first_row, self._is_ready)

    def _then(self, call: Change | Condition) -> StandIn:
        if self._is_ready:
            return self
        return self._with(self.prepared.changed(preparation=self.prepared.preparation.then(call)))

    def __iter__(self) -> Iterator[Row]:
        yield self.prepared.preparation.run(copy.deepcopy(self._first_row))[0]

    def __len__(self) -> int:
        return 1

    def __repr__(self) -> str:
        return f"StandIn({self.prepared.data!r})"

    def __getitem__(self, key: Any) -> Any:
        raise TypeError("The trainer holds a stand-in for the pipe. To see rows, use trainer.get_train_dataloader().")

    @property
    def column_names(self) -> list[str]:
        return list(next(iter(self)))

    @property
    def format(self) -> dict[str, Any]:
        return {"type": None}

    def with_format(self, *args: Any, **kwargs: Any) -> StandIn:
        return self

    def map(
        self,
        function: Callable[..., Any],
        *,
        fn_kwargs: dict[str, Any] | None = None,
        remove_columns: str | Sequence[str] | None = None,
        batched: bool = False,
        num_proc: int | None = None,
        desc: str | None = None,
    ) -> StandIn:
        if batched and function.__module__ == "trl.data_utils" and "seq_length" in (fn_kwargs or {}):
            return self._with(self.prepared.changed(packs=True))
        if batched:
            raise TypeError(f"The trainer runs {function.__name__} on batches of a Dataset, and so can't take a pipe.")
        removed = [remove_columns] if isinstance(remove_columns, str) else remove_columns
        return self._then(Change(partial(function, **fn_kwargs or {}), removed or ()))

    def filter(
        self,
        function: Callable[..., Any],
        *,
        fn_kwargs: dict[str, Any] | None = None,
        num_proc: int | None = None,
        desc: str | None = None,
    ) -> StandIn:
        return self._then(Condition(partial(function, **fn_kwargs or {})))

    def rename_column(self, old: str, new: str) -> StandIn:
        return self._then(Change(lambda row: {new: row[old]}, [old]))

    def select_columns(self, names: Sequence[str]) -> StandIn:
        return self._then(Change(lambda row: None, [name for name in self.column_names if name not in names]))

    def shuffle(self, seed: int) -> StandIn:
        return self._with(self.prepared.changed(shuffle_seed=seed))
