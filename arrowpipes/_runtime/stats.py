"""Where the time of a pass goes: as a loader has counted it, or on one thread."""

from __future__ import annotations

import re
from dataclasses import asdict, dataclass, field
from itertools import islice

from .._flow.program import Program
from .._util.meters import Meter, timed
from .host import Topology
from .run import begin_pass, schedule_for

_REST = "planning and yielding"
#: A loop that waits for less of its time than this gains little from a faster loader.
_SMALL_WAIT = 0.05
#: Loggers limit the length of a key.
_KEY_LENGTH = 80
_MORE_WORKERS = "more workers"
_ADVICE = {
    "read": "columns=, more workers, arrow_cache for remote data, or `arrowpipes convert --to arrow`",
    "arrow_map": "more workers, more rows a call, or arrow_cache after it",
    "arrow_tokenize": "more workers, or arrow_cache after it",
    "arrow_decode": "more workers, or smaller files",
    "arrow_to_tensor": "larger batches, or dropping string columns",
    "collate_fn": "more workers, or arrow_batch and arrow_pad in its place",
}


@dataclass(frozen=True)
class Stats:
    """What `loader.stats()` has counted on this rank. Print it for a table, the slowest stage and what to try.

    >>> import pyarrow as pa
    >>> from arrowpipes import ArrowLoader, ArrowReader
    >>> loader = ArrowLoader(ArrowReader(pa.table({"x": range(10)})).arrow_to_tensor(), batch_size=4)
    >>> batches = list(loader)
    >>> loader.stats().batches, loader.stats().rows, "read" in loader.stats().stages
    (3, 10, True)
    """

    batches: int = 0
    rows: int = 0
    #: Since the pass began, and how much of that the loop has waited for batches.
    seconds: float = 0.0
    waited: float = 0.0
    #: The seconds in each stage, summed over threads and workers.
    stages: dict[str, float] = field(default_factory=dict)
    #: About what the rows that were read take in memory.
    bytes_read: int = 0
    bytes_downloaded: int = 0
    retries: int = 0
    #: The rows or values that were skipped, made null or cut, as in `pipe.failures`.
    failures: int = 0
    #: Each pipe's part of the rows that a mix has drawn.
    shares: list[float] = field(default_factory=list)

    @property
    def waited_share(self) -> float:
        """The part of the time, from 0 to 1, that the loop has waited."""
        if not self.seconds:
            return 0.0
        return self.waited / self.seconds

    @property
    def slowest(self) -> str | None:
        """The label of the stage that has taken most time."""
        return max(self.stages, key=self.stages.__getitem__, default=None)

    def as_dict(self, prefix: str = "") -> dict[str, float]:
        """A flat dict of numbers for a logger, with keys such as "waited_share", "stages/read" and "shares/0"."""
        flat = {**asdict(self), "waited_share": self.waited_share}
        for label, seconds in flat.pop("stages").items():
            key = "stages/" + "_".join(re.findall(r"\w+", label, re.ASCII))[:_KEY_LENGTH]
            flat[key] = flat.get(key, 0.0) + seconds
        for number, share in enumerate(flat.pop("shares")):
            flat[f"shares/{number}"] = share
        return {prefix + key: value for key, value in flat.items()}

    def __str__(self) -> str:
        lines = [
            f"{self.batches:,} batches, {self.rows:,} rows in {self.seconds:.3f} s; "
            f"waited {self.waited:.3f} s ({self.waited_share:.0%})",
            *_table(self.stages),
            f"{self.bytes_read / 1e6:,.1f} MB read, {self.bytes_downloaded / 1e6:,.1f} MB downloaded, "
            f"{self.retries:,} retries, {self.failures:,} failures",
        ]
        if self.shares:
            lines.append("Shares of the mix: " + ", ".join(f"{share:.1%}" for share in self.shares))
        if self.slowest and self.waited_share < _SMALL_WAIT:
            lines.append(f"The slowest stage is {self.slowest}, but the loader keeps up.")
        elif self.slowest:
            advice = _ADVICE.get(self.slowest.partition("(")[0], _MORE_WORKERS)
            lines.append(f"The slowest stage is {self.slowest}. Try {advice}.")
        return "\n".join(lines)


@dataclass(frozen=True)
class Profile:
    """What `pipe.profile()` measured. Print it for a table.

    >>> import pyarrow as pa
    >>> from arrowpipes import ArrowReader
    >>> report = ArrowReader(pa.table({"x": range(10)})).arrow_batch(5).arrow_to_tensor().profile()
    >>> report.items, "read" in report.seconds
    (2, True)
    """

    #: How many items were made.
    items: int
    #: The time in each stage, without that in the stages before it.
    seconds: dict[str, float]

    def __str__(self) -> str:
        total = sum(self.seconds.values())
        return "\n".join([*_table(self.seconds), f"{self.items:,} items in {total:.3f} s, on one thread"])


def profile(program: Program, epoch: int, count: int | None) -> Profile:
    """The times of one pass. It runs on the calling thread alone, so that they add up."""
    meter = Meter()
    items = begin_pass(schedule_for(program, Topology()), epoch, meter=meter, one_thread=True)
    made = timed(_REST, lambda: sum(1 for _ in islice(items, count)), meter=meter)
    return Profile(made, dict(meter.stages))


def _table(stages: dict[str, float]) -> list[str]:
    total = sum(stages.values()) or 1.0
    width = max(map(len, stages), default=0)
    return [f"{label:<{width}}  {seconds:8.3f} s  {seconds / total:4.0%}" for label, seconds in stages.items()]
