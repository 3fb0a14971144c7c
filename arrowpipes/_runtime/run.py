"""One pass over a chain in this process, with its threads, its memory and its device."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from .._flow.lane import PassContext, warn_of_failures
from .._flow.nodes.leaf import leaves
from .._flow.nodes.windowed import Windowed
from .._flow.pins import Pins
from .._flow.program import Program
from .._flow.steps.decoding import Decode
from .._progress.history import History
from .._sources.contents import layers_of
from .._sources.files.source import FileSource
from .._util.meters import Meter, timed
from .._util.shared import WORKER_SLOTS, SharedWords
from .._util.threads import Pool
from .._util.warn import warn
from . import devices
from .batches import BatchBuilder
from .groups import GroupMaker
from .host import Topology
from .schedule.base import Schedule
from .schedule.counted import CountedSchedule
from .schedule.uncounted import UncountedSchedule

_FAILURES_SHOWN = 3


class Failures:
    """Counts the values that could not be decoded, over all workers and passes, and the lines that readers left out."""

    def __init__(self, program: Program) -> None:
        self._program = program
        steps = [*program.tail, *(node.step for node in program.node.walk() if isinstance(node, Windowed))]
        lenient = any(isinstance(step, Decode) and step.on_error != "raise" for step in steps)
        lenient = lenient or any(step.reports_failures for step in steps)
        self._counts = SharedWords(WORKER_SLOTS) if lenient else None

    def add(self, count: int, topology: Topology) -> None:
        if self._counts:
            self._counts.words(topology.in_worker)[topology.worker % WORKER_SLOTS] += count

    @property
    def total(self) -> int:
        total = skipped_lines(self._program)
        if self._counts:
            total += int(self._counts.words().sum())
        return total


def skipped_lines(program: Program) -> int:
    """The bad rows of the chain's CSV and JSON files. Those of a reader that it uses twice count once."""
    stored = [layers_of(leaf.source)[-1] for leaf in leaves(program.node)]
    parts = {part for source in stored if isinstance(source, FileSource) for part in source.parts if part.notes}
    return sum(part.skipped_lines for part in parts)


def schedule_for(
    program: Program,
    topology: Topology,
    history: History | None = None,
    pins: Pins | None = None,
    equal_steps: bool = True,
    uncounted: bool = False,
) -> Schedule:
    """The kind of schedule that suits the program. `uncounted` is for a host whose stages drop or regroup items."""
    padding = next((step for step in program.tail if step.needs_batches), None)
    if padding and program.tensors and not program.batching:
        raise ValueError(f"{padding.label} pads to the longest row of a batch. Add arrow_batch, or give it length=.")
    if uncounted or program.uncounted:
        return UncountedSchedule(program, topology, history, pins or Pins())
    return CountedSchedule(program, topology, history, pins or Pins(), equal_steps)


def device_of(program: Program) -> torch.device | None:
    return program.tensors.device if program.tensors else None


def begin_pass(
    schedule: Schedule,
    epoch: int,
    failures: Failures | None = None,
    marks: list[Any] | None = None,
    *,
    row_lists: bool = False,
    peeking: bool = False,
    meter: Meter | None = None,
    one_thread: bool = False,
) -> Iterator[Any]:
    """The schedule's items, for any host. With each, `marks` gets what the schedule's `advance` needs to hear of it.

    A peek runs on the calling thread alone.
    """
    program = schedule.program
    topology = schedule.topology
    threads = topology.threads
    if peeking or one_thread:
        threads = 0
    pool = Pool(threads, yields=not topology.in_worker)
    run = PassContext(epoch, program.shuffle, pool, peeking=peeking)
    if meter:
        run.meter = meter
        run.timed = partial(timed, meter=meter)
    if one_thread:
        run.network = run.pool
    device = device_of(program)
    failed: list[int] = []

    def on_failure(count: int, first: str) -> None:
        failed.append(count)
        run.meter.counts["failures"] += count
        if len(failed) <= _FAILURES_SHOWN:
            warn_of_failures(count, first)

    run.on_failure = on_failure
    maker = GroupMaker(program, run, devices.allocator(device, topology.in_worker), topology.in_worker, row_lists)
    items = run.maps.guard(schedule.items(BatchBuilder(program, run, maker), run, marks))
    is_exiting = sys.is_finalizing  # Python may have cleared the modules' names by the time it closes a pass
    try:
        yield from devices.deliver(items, device, topology.in_worker, marks)
        if failed:
            warn(f"{sum(failed)} values could not be decoded or used in this process's part of the epoch.")
    finally:
        if not is_exiting():
            run.close()
            if failures and failed:
                failures.add(sum(failed), topology)
