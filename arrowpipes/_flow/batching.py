"""How rows are cut into batches, and the graph that cuts them under a budget."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

import pyarrow as pa

from .._columns.sequences.runs import find_column
from .._plan import constants
from .._sources.views.values import check_groups, has_codes
from .._util.warn import warn
from .joiners.batches import BatchJoiner, BudgetJoiner, DistinctJoiner, JoinBatches, KeyJoiner
from .joiners.items import OpenBatches
from .nodes.base import Node
from .nodes.pooled import Pooled
from .nodes.pooled_by_key import CheckKeys, PooledByKey
from .nodes.shuffle import Bucket
from .nodes.view_scan import is_shuffler
from .nodes.windowed import Windowed
from .sources import as_source
from .steps.base import Step
from .views import Chain, one_pass, stored_names


@dataclass(frozen=True)
class Budget(ABC):
    """A limit on what a batch holds, which makes its size depend on its rows."""

    columns: list[str]
    label: str

    @abstractmethod
    def check(self, schema: pa.Schema) -> None: ...

    @abstractmethod
    def joiner(self, names: list[str], shuffled: bool) -> BatchJoiner:
        """`names` are those of the columns where the rows are joined."""

    def window(self, row_bytes: int) -> int:
        """The rows that are joined at a time, where they can't be counted."""
        return constants.BATCH_WINDOW.rows(row_bytes)


@dataclass(frozen=True)
class TokenBudget(Budget):
    max_total: float
    most_rows: int | None

    def check(self, schema: pa.Schema) -> None:
        Bucket(self.columns[0], 1).schema(schema)

    def joiner(self, names: list[str], shuffled: bool) -> BatchJoiner:
        return BudgetJoiner(names[0], self.max_total, self.most_rows, self.label)


@dataclass(frozen=True)
class ValueBudget(Budget):
    """Each value may come once."""

    rows: int
    drop_last: bool

    def check(self, schema: pa.Schema) -> None:
        for name in self.columns:
            check_groups(schema.field(find_column(schema, name, "arrow_batch")), "arrow_batch", "unique")

    def joiner(self, names: list[str], shuffled: bool) -> BatchJoiner:
        return DistinctJoiner(names, self.rows, self.drop_last, shuffled, self.label)

    def window(self, row_bytes: int) -> int:
        return self.rows * constants.BATCH_POOL.rows(self.rows * row_bytes)


@dataclass(frozen=True)
class KeyBudget(ValueBudget):
    """Only one value may come."""

    def check(self, schema: pa.Schema) -> None:
        for name in self.columns:
            kind = schema.field(find_column(schema, name, "arrow_batch")).type
            if not has_codes(kind):
                raise TypeError(
                    f"arrow_batch: by= needs numbers, times, strings or lists of them, but {name!r} is {kind}."
                )

    def joiner(self, names: list[str], shuffled: bool) -> KeyJoiner:
        return KeyJoiner(names, self.rows, self.drop_last, self.label)


@dataclass(frozen=True)
class Batching:
    #: The graph's rows in a batch. Under a budget each of those is a whole batch, so it is 1.
    size: int
    drop_last: bool = False
    bucket_by: str | None = None
    budget: Budget | None = None


def under_budget(node: Node, budget: Budget) -> tuple[Node, tuple[Step, ...]]:
    """A node with an item for each batch, and the steps that then turn an item into the rows that `node` gives."""
    budget.check(node.schema)
    single, repeated = one_pass(node)
    chain, opening = Chain.of(single), OpenBatches(budget.label)
    is_fixed = chain.base.length is not None and not as_source(chain.base).redraws
    names = stored_names(single, budget.columns)
    if is_fixed and (names or isinstance(budget, KeyBudget)):
        steps = [opening, *(stage.step for stage in chain.steps)]
        if isinstance(budget, KeyBudget):
            joiner = budget.joiner(budget.columns, False)
            pooled = PooledByKey.of(single, joiner, budget.columns)
            steps += [] if names else [CheckKeys(joiner)]
        else:
            pooled = Pooled.of(single, budget.joiner(names or [], bool(chain.shufflers)), budget.columns)
        if single.length and not pooled.length:
            warn(
                f"The {single.length:,} rows fill no batch of {budget.label}, so drop_last=True leaves nothing. Use a "
                "smaller batch size, or drop_last=False."
            )
        return repeated(pooled), tuple(steps)
    shuffled = any(map(is_shuffler, node.walk()))
    step = JoinBatches(
        budget.joiner(budget.columns, False), budget.window(node.with_shared_estimates().measured_row_bytes), shuffled
    )
    return Windowed(node, step), (opening,)
