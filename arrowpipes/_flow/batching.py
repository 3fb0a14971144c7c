"""How rows are cut into batches, and the graph that cuts them under a budget."""

from __future__ import annotations

from dataclasses import dataclass, replace

from .._util.warn import warn
from .joiners.batches import BatchJoiner, JoinBatches, KeyJoiner
from .joiners.items import OpenBatches
from .nodes.base import Node
from .nodes.pooled import Pooled
from .nodes.pooled_by_key import CheckKeys, PooledByKey
from .nodes.view_scan import is_shuffler
from .nodes.windowed import Windowed
from .sources import as_source
from .steps.base import Step
from .views import Chain, one_pass, stored_names


@dataclass(frozen=True)
class Batching:
    """The arguments of `arrow_batch`."""

    #: The graph's rows in a batch. Under a budget each of those is a whole batch, so it is 1.
    size: int
    drop_last: bool = False
    bucket_by: str | None = None
    #: A limit on what a batch holds, which makes its size depend on its rows.
    budget: BatchJoiner | None = None


def under_budget(node: Node, budget: BatchJoiner) -> tuple[Node, tuple[Step, ...]]:
    """A node with an item for each batch, and the steps that then turn an item into the rows that `node` gives."""
    budget.check(node.schema)
    single, repeated = one_pass(node)
    chain = Chain.of(single)
    opening = OpenBatches(budget.label)
    is_fixed = chain.base.length is not None and not as_source(chain.base).redraws
    stored = stored_names(single, budget.columns)
    steps = [opening, *(stage.step for stage in chain.steps)]
    if is_fixed and isinstance(budget, KeyJoiner):
        pooled = PooledByKey.of(single, budget.afresh(), budget.columns)
        if not stored:
            steps.append(CheckKeys(budget))
    elif is_fixed and stored:
        pooled = Pooled.of(single, replace(budget, columns=stored, is_shuffled=bool(chain.shufflers)), budget.columns)
    else:
        window = budget.window(node.with_shared_estimates().measured_row_bytes)
        return Windowed(node, JoinBatches(budget, window, any(map(is_shuffler, node.walk())))), (opening,)
    if single.length and not pooled.length:
        warn(
            f"The {single.length:,} rows fill no batch of {budget.label}, so drop_last=True leaves nothing. Use a "
            "smaller batch size, or drop_last=False."
        )
    return repeated(pooled), tuple(steps)
