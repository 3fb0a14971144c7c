"""A whole chain: the graph of rows, how they are batched, the steps on each batch, and what comes out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa

from .._arrow.digests import digest
from .._columns.tensors.options import TensorOptions
from .._plan import mix
from .._util.cached import cached_property
from .batching import Batching, under_budget
from .nodes.base import Node
from .nodes.keyed import keyed_if_needed
from .nodes.live_mix import mixed
from .nodes.shuffle import Bucket, Bucketed
from .nodes.view_scan import is_shuffler
from .nodes.windowed import Windowed
from .steps.base import Step
from .steps.decoding import Decode
from .steps.lists import CopyWindows
from .versions import Recipe, Version


@dataclass(frozen=True)
class Placement:
    """The reader's `rank`, `world_size` and `lanes`."""

    rank: int | None = None
    world_size: int | None = None
    lanes: int | None = None


@dataclass(frozen=True)
class Program:
    """All that a pipe describes. A stage makes a new one from its source's."""

    node: Node
    #: The stages as the user wrote them.
    shown: tuple[str, ...]
    #: The stages that a saved state depends on.
    chain: tuple[str, ...]
    placement: Placement = Placement()
    batching: Batching | None = None
    tail: tuple[Step, ...] = ()
    tensors: TensorOptions | None = None
    #: False when a loader has turned shuffling off.
    shuffle: bool = True
    #: Whether the lanes' batches, taken in turn, must be those of one lane.
    ordered: bool = False
    #: Whether the chain has an arrow_tokenize, even under a cache. A packer then starts with small windows.
    tokenizes: bool = False
    #: Under a budget, `node` has an item for each batch. This is then the graph of rows that it was made from, and the
    #: number of steps that making it added at the head of the tail.
    before_budget: tuple[Node, int] | None = None
    #: In a mix of whole batches, the pipes that they come from. Each batch goes through its own branch's tail, and
    #: `tail` only lists the steps of all.
    branches: tuple[Program, ...] = ()
    #: Those of the Delta Lake and Iceberg tables that are read, and how to read others. `replace` drops the recipe.
    versions: tuple[Version, ...] = ()
    recipe: Recipe | None = field(default=None, init=False, compare=False, repr=False)

    @property
    def uncounted(self) -> str | None:
        """Why the rows can't be counted; None if they can."""
        changing = (f"{step.label} changes the number of rows" for step in self.tail if not step.keeps_rows)
        return self.node.uncounted or next(changing, None)

    @property
    def has_whole_batches(self) -> bool:
        """Whether each row of the graph is a batch."""
        return bool(self.branches or (self.batching and self.batching.budget))

    @property
    def steps(self) -> list[Step]:
        """All the chain's steps, in no order."""
        return [*self.tail, *(step for node in self.node.walk() for step in node.steps)]

    @property
    def shuffles(self) -> bool:
        return any(map(is_shuffler, self.node.walk()))

    @cached_property
    def fingerprint(self) -> str:
        return digest(self.node.fingerprints)[:16]

    @cached_property
    def unbatched(self) -> Node:
        """A node with the tail's steps too, which tells the schema."""
        if self.branches:  # only its columns mean anything
            return mixed([branch.unbatched for branch in self.branches], None, 0, mix.FIRST)
        program = self._without_budget()
        node = program.node
        window = self.batching.size if self.batching else None
        for step in program.tail:
            node = Windowed(node, step, window)
        return node

    @property
    def schema(self) -> pa.Schema:
        return self.unbatched.schema

    def bucketed(self, batch_size: int) -> Node:
        column = self.batching and self.batching.bucket_by
        if not column:
            return self._running
        return Bucketed(self._running, Bucket(column, batch_size))

    @cached_property
    def _running(self) -> Node:
        """The graph as it is run: its rows carry keys if any step asks for them."""
        return keyed_if_needed(self.node, self.tail)

    def _without_budget(self) -> Program:
        if self.before_budget is None:
            return self
        node, added = self.before_budget
        return replace(self, node=node, tail=self.tail[added:], before_budget=None)

    def _with_rows(self, node: Node, tail: tuple[Step, ...]) -> Program:
        """The program over another graph of rows, which a budget cuts into batches afresh."""
        if not (self.batching and self.batching.budget):
            return replace(self, node=node, tail=tail, before_budget=None)
        batches, added = under_budget(node, self.batching.budget)
        return replace(self, node=batches, tail=(*added, *tail), before_budget=(node, len(added)))

    def _noted(self, label: str, in_state: bool = True) -> Program:
        """The program with the label of its new stage, once that has been checked against the columns."""
        noted = replace(self, shown=(*self.shown, label))
        if in_state:
            noted = replace(noted, chain=(*self.chain, label))
        if self.branches:  # their columns need not fit together
            return noted
        schema = noted.unbatched.known_schema  # building it checks every step
        if self.batching:
            self.bucketed(self.batching.size)  # checks the column
        if schema is not None and self.tensors:
            self.tensors.check(schema)
        return noted

    def with_branches(self, branches: Sequence[Program]) -> Program:
        return replace(self, branches=tuple(branches), tail=tuple(step for each in branches for step in each.tail))

    def refuse_branches(self, label: str) -> None:
        if self.branches:
            raise ValueError(
                f"{label} works on rows, but this mix is of whole batches. Call it on the pipes of the mix."
            )

    def with_spans(self) -> Program | None:
        """The program whose packer or padder also tells where documents lie; None if a later stage would lose that."""
        if self.branches:
            branches = list(filter(None, (branch.with_spans() for branch in self.branches)))
            if len(branches) < len(self.branches):
                return None
            return replace(self, node=self.node.with_spans() or self.node).with_branches(branches)
        tail = list(self.tail)
        for number in reversed(range(len(tail))):
            step = tail[number].with_spans()
            if step is None:
                return None
            tail[number] = step
            if step.makes_spans:
                return replace(self, tail=tuple(tail))
        node = self.node.with_spans()
        return None if node is None else replace(self, node=node, tail=tuple(tail))

    def _refuse_tensors(self, label: str) -> None:
        if self.tensors:
            raise TypeError(f"{label} works on Arrow tables, so it must come before arrow_to_tensor.")

    def then(self, step: Step) -> Program:
        """After the batcher, a step works on each batch."""
        self._refuse_tensors(step.label)
        if self.branches:
            return self.with_branches([branch.then(step) for branch in self.branches])._noted(step.label)
        # Windows are copied in the tail only so that shufflers can get under that.
        per_batch = self.batching or any(not isinstance(each, CopyWindows) for each in self.tail)
        if per_batch or step.needs_batches:
            return replace(self, tail=(*self.tail, step))._noted(step.label)
        return replace(self, node=Windowed(self.unbatched, step), tail=())._noted(step.label)

    def reordered(self, label: str, change: Callable[[Node], Node], takes_batches: bool = False) -> Program:
        """For a stage that only chooses or orders rows. It goes before the batcher, wherever it was written."""
        if self.branches and takes_batches:
            return replace(self, node=change(self.node))._noted(label)
        self.refuse_branches(label)
        if all(step.keeps_rows for step in self.tail):
            program = self._without_budget()
            return self._with_rows(change(program.node), program.tail)._noted(label)
        return self.rebuilt(label, change, tensors_allowed=True)

    def rebuilt(
        self, label: str, change: Callable[[Node], Node], tensors_allowed: bool = False, finish: Step | None = None
    ) -> Program:
        """For a stage that needs the values as the steps so far leave them. It goes before the batcher too.

        `finish` is a last step of the stage, which runs as late as it can.
        """
        if not tensors_allowed:
            self._refuse_tensors(label)
        tail = (finish,) if finish else ()
        return self._with_rows(change(self.folded(label)), tail)._noted(label)

    def folded(self, label: str) -> Node:
        """The rows after the tail's steps, for the stage `label`, which will break the batches up."""
        self.refuse_branches(label)
        if padding := next((step for step in self.tail if step.needs_batches), None):
            raise ValueError(
                f"{padding.label} pads each batch to its longest row, and {label} would break those batches up. "
                "Move arrow_pad after it, or give it length=."
            )
        return self.unbatched

    def batched(self, batching: Batching, label: str) -> Program:
        node = self.node
        tail = self.tail
        chain = self.chain
        by_length = batching.bucket_by or batching.budget
        if self.batching or (by_length and not any(step.needs_batches for step in tail)):
            node = self.folded(label)
            tail = ()
        elif isinstance(node, Windowed) and _suits_batches(node.step) and not (by_length or tail or node.uncounted):
            tail = (node.step,)
            node = node.child
        if batching.budget:
            chain += (batching.budget.label,)
        elif batching.bucket_by:
            chain += (f"bucket_by({batching.bucket_by!r})",)
        return replace(self, batching=batching, chain=chain)._with_rows(node, tail)._noted(label, in_state=False)

    def converted(self, options: TensorOptions, label: str) -> Program:
        self._refuse_tensors(label)
        for branch in self.branches:
            branch.converted(options, label)  # checks its columns
        return replace(self, tensors=options)._noted(label, in_state=False)


def _suits_batches(step: Step) -> bool:
    return isinstance(step, Decode) and step.suits_batches
