"""A chain's layout: all that its order depends on, as JSON. From it the chain is built again without any data."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple

import pyarrow as pa

from .._arrow.digests import digest
from .._arrow.rows import Rows
from .._flow.lane import Lane, PassContext
from .._flow.nodes.base import Node
from .._flow.nodes.branches import Branch, FixedBatches
from .._flow.nodes.leaf import Leaf
from .._flow.nodes.live_mix import mixed
from .._flow.nodes.mixed import Mixed
from .._flow.nodes.permuted import Permuted
from .._flow.nodes.pooled import Pooled
from .._flow.nodes.repeat import Repeated
from .._flow.nodes.scan import Scan
from .._flow.nodes.shuffle import Bucketed, Permute, Shuffled
from .._flow.nodes.windowed import Windowed
from .._flow.pins import Pins, size_in_use, sized
from .._flow.program import Program
from .._flow.steps.base import Step
from .._flow.tracer import Refusal
from .._flow.views import Chain
from .._formats.cursor import Cursor
from .._plan import mix
from .._plan.order import Order
from .._plan.seeds import Key
from .._sources.base import Source
from .._util import budgets
from .files import Files, described

Json = dict[str, Any]
EACH_PASS = "in each pass"
#: What a source's read plan depends on, besides its blocks.
_PLANNED = ("row_bytes", "open_bytes", "mapped", "underestimate", "seeks")
#: What a resize goes by in a step.
_TRAITS = ("keeps_rows", "opaque", "starts_small", "in_order", "cuts")
_BUCKETED = "bucket_by= orders rows by their lengths, which a state does not hold"


class ChainLayout(NamedTuple):
    """A chain as a state describes it."""

    #: "graph", "sources" and "shuffle"; or "refused", with the reason. "graph" is None where it can't be built without
    #: the data, and the state then lists the rows that are left.
    plan: Json
    #: `Files` as text, for each source.
    files: tuple[str, ...] = ()

    @property
    def needs_listing(self) -> bool:
        return "sources" in self.plan and self.plan["graph"] is None

    def check(self) -> None:
        if "refused" in self.plan:
            raise Refusal(self.plan["refused"])


class _Above(NamedTuple):
    """What lies between a node and the batches."""

    #: The stages that decide which rows come, and which tokens they have.
    stages: tuple[str, ...] = ()
    #: The number of the repeat, and its passes.
    repeat: int | None = None
    passes: int | None = 1
    #: The stage that cuts rows, such as a packer.
    cutter: str = ""
    mixed: bool = False
    #: Whether a mix may end before the node does: "", "once" or EACH_PASS.
    cut_short: str = ""


def with_source_numbers(node: Node, numbers: Iterator[int] | None = None) -> Node:
    """A copy whose leaves know their sources' numbers."""
    numbers = numbers or count()
    if isinstance(node, Leaf):
        return replace(node, number=next(numbers))
    return node.with_children([with_source_numbers(child, numbers) for child in node.children])


def layout_of(program: Program, pins: Pins) -> ChainLayout:
    """The program's layout. Without the pins' sizes it serves only to compare files."""
    describer = _Describer(pins.sizes is not None)
    try:
        _check_batches(program)
        graph: Json | None = describer.describe(sized(program.node, pins), _Above())
    except Refusal as refusal:
        return ChainLayout({"refused": str(refusal)})
    if any(isinstance(node, (Pooled, FixedBatches)) for node in program.node.walk()):
        graph = None
    return ChainLayout(
        {"graph": graph, "sources": describer.sources, "shuffle": program.shuffle}, tuple(describer.files)
    )


def _check_batches(program: Program) -> None:
    if program.ordered:
        raise Refusal("the loader has ordered=True")
    if program.batching and program.batching.bucket_by:
        raise Refusal(_BUCKETED)


class _Describer:
    """Writes a graph as JSON, and collects its sources. It refuses a chain that can't be edited."""

    def __init__(self, has_sizes: bool) -> None:
        self.sources: list[Json] = []
        self.files: list[str] = []
        self._has_sizes = has_sizes

    def describe(self, node: Node, above: _Above) -> Json:
        if isinstance(node, Leaf):
            return self._source(node.source, above)
        if isinstance(node, Windowed):
            found, above = _windowed(node, above)
        elif isinstance(node, Mixed):
            found, above = _mixed(node, above)
        elif isinstance(node, Repeated):
            if above.repeat is not None:
                raise Refusal("one arrow_repeat follows another")
            found = {"is": "repeat", "times": node.end}
            above = above._replace(repeat=len(self.files), passes=node.end)
        elif isinstance(node, Permuted) and isinstance(node.child, Leaf):
            found = {"is": "full", "seed": node.seed}
        elif isinstance(node, Pooled):
            found = {}
            above = _pooled(node, above)
        elif isinstance(node, (FixedBatches, Branch)):
            found = {}
        else:
            raise Refusal(_why_not(node))
        size = size_in_use(node, Lane(PassContext())) if self._has_sizes else 0
        return {**found, "size": size, "of": [self.describe(child, above) for child in node.children]}

    def _source(self, source: Source, above: _Above) -> Json:
        if source.redraws:
            raise Refusal("arrow_sample or arrow_view draws its rows anew in each pass")
        text, choice, by_file = described(source)
        self.files.append(text)
        self.sources.append(
            {
                "view": digest(choice, *above.stages)[:12],
                "by_file": by_file,
                "repeat": above.repeat,
                "passes": above.passes,
                "cut_short": above.cut_short,
                "plan": [getattr(source, name) for name in _PLANNED],
            }
        )
        return {"is": "read"}


def _why_not(node: Node) -> str:
    if not node.children:
        return "the rows of a stream or an iterator have no numbers"
    return "the chain has an arrow_cache, or an arrow_head, arrow_skip or full shuffle that does not follow the reader"


def _pooled(node: Pooled, above: _Above) -> _Above:
    chain = Chain.of(node.child)
    label = node.joiner.label
    if not isinstance(chain.base, Leaf) or any(isinstance(stage, Permuted) for stage in chain.stages):
        raise Refusal(f"{label} is planned from the rows of a mix, a packer or a full shuffle")
    if node.plan.measures is None:
        raise Refusal(f"{label} is planned from more than {budgets.STAGE >> 20} MiB of lengths or values")
    if not node.steps:
        return above
    return _under(node.steps[0], above)


def _windowed(node: Windowed, above: _Above) -> tuple[Json, _Above]:
    step = node.step
    uncounted = node.child.uncounted
    if isinstance(node, Bucketed):
        raise Refusal(_BUCKETED)
    if isinstance(node, Shuffled):
        if uncounted and not node.is_idle(Lane(PassContext())):
            raise Refusal(f"{uncounted}, and arrow_shuffle follows it. Shuffle before that stage")
        order = node.order
        if not node.spreads:
            order = order._replace(horizon_rows=0)
        return {"is": "shuffle", "depth": node.depth, "seed": node.step.seed, "order": order}, above
    if uncounted and not step.in_order:
        raise Refusal(f"{uncounted}, and {step.label} follows it. Filter with the reader's filter=")
    traits = [getattr(step, name) for name in _TRAITS]
    return {"is": "step", "depth": node.depth, "traits": traits}, _under(step, above)


def _under(step: Step, above: _Above) -> _Above:
    if step.keeps_rows:
        if not above.stages:  # nothing chooses rows by its results
            return above
        return above._replace(stages=(*above.stages, step.label))
    if not step.traces:
        raise Refusal(f"{step.label} does not tell which of its rows come from which")
    if above.cutter and not step.only_filters:
        raise Refusal(f"{above.cutter} follows {step.label}, so a row that it has cut can't be made again")
    if step.choice:
        above = above._replace(stages=(*above.stages, step.choice))
    if step.cuts:
        above = above._replace(cutter=step.label)
    return above


def _mixed(node: Mixed, above: _Above) -> tuple[Json, _Above]:
    if node.strategy == mix.ALL and not node.endless:
        raise Refusal(f"under {mix.ALL!r} the mix itself starts its pipes again. Give each an arrow_repeat()")
    if node.uncounted and above.cutter:
        raise Refusal(
            f"{node.uncounted}, and {above.cutter} follows the mix. Call it on each pipe, or use the reader's filter="
        )
    if node.changes and (above.mixed or above.repeat is not None):
        raise Refusal("a mix whose shares change lies within another mix or a repeat")
    weights = None if node.in_turn else node.first_weights
    found: Json = {"is": "mix", "options": [weights, node.seed, node.strategy, node.changes]}
    found |= {"evenly": node.evenly, "order": node.order}
    if node.strategy == mix.FIRST and not node.endless:
        above = above._replace(cut_short="once" if above.repeat is None else EACH_PASS)
    return found, above._replace(mixed=True)


class _StandInSource(Source):
    """A source of a layout: it has the blocks, and no rows."""

    schema = pa.schema([])
    fingerprint = ""

    def __init__(self, files: Files, planned: list[Any]) -> None:
        self.counts = files.counts
        vars(self).update(zip(_PLANNED, planned))

    def open(self, block: int) -> Cursor:
        raise NotImplementedError

    def locate(self, block: int, row: int) -> str:
        raise NotImplementedError


class _StandInStep(Step):
    label = "a stage"

    def __init__(self, traits: list[bool]) -> None:
        vars(self).update(zip(_TRAITS, traits))

    def apply(self, rows: Rows, key: Key, run: PassContext) -> Rows:
        raise NotImplementedError


def stand_in(layout: ChainLayout, files: list[Files]) -> Node:
    """The graph with its sizes and seeds. It can do all that needs no data."""
    plans = [source["plan"] for source in layout.plan["sources"]]
    return with_source_numbers(_built(layout.plan["graph"], map(_StandInSource, files, plans)))


def _built(found: Json, sources: Iterator[Source]) -> Node:
    kind = found["is"]
    if kind == "read":
        return Scan(next(sources))
    children = [_built(child, sources) for child in found["of"]]
    size = found["size"]
    if kind == "mix":
        node = mixed(children, *found["options"])
        return replace(node, evenly=found["evenly"], order=Order(*found["order"]), pinned_size=size)
    if kind == "repeat":
        return Repeated(children[0], found["times"])
    if kind == "full":
        return Permuted.of(children[0], found["seed"])
    if kind == "shuffle":
        step = Permute(None, None, found["seed"])
        return Shuffled(children[0], step, order=Order(*found["order"]), depth=found["depth"], pinned_size=size)
    return Windowed(children[0], _StandInStep(found["traits"]), depth=found["depth"], pinned_size=size)
