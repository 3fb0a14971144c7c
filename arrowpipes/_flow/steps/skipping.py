"""Running a step without the rows for which it fails."""

from __future__ import annotations

from functools import partial

import numpy as np
import pyarrow as pa
from torch.utils.data import get_worker_info

from ..._arrow.rows import Rows
from ..._plan.seeds import Key
from ..._plan.used import Trace, Used, used_by_kept
from ..._util.failing import check_share, log, places, sifted
from ..._util.shared import WORKER_SLOTS, SharedWords
from ..lane import PassContext
from .base import Step, TracedStep
from .mapping import function_window


class FailureLimit:
    """The share of a rank's rows that may fail in a pass. Its workers count together, as each may have few."""

    def __init__(self, most: float) -> None:
        self.most = most
        #: For each worker, of its latest pass: the epoch, the rows that failed, and all that it tried.
        self._tallies = SharedWords(3 * WORKER_SLOTS)

    def count(self, failed: int, tried: int, example: str, run: PassContext) -> None:
        own = run.tallies.setdefault(self, [0, 0])
        own[0] += failed
        own[1] += tried
        failed, tried = own
        worker = get_worker_info()
        if worker is not None and not run.peeking:
            tallies = self._tallies.words().reshape(-1, 3)[: worker.num_workers]
            tallies[worker.id % WORKER_SLOTS] = run.epoch, failed, tried
            _, failed, tried = tallies[tallies[:, 0] == run.epoch].sum(axis=0).tolist()
        check_share(failed, tried, self.most, example, "max_failed=")


class Skipping(TracedStep):
    """Rows that fail together are tried in halves, down to single ones. So a window still always comes out the same."""

    slow = reports_failures = True

    def __init__(self, step: Step, max_failed: float) -> None:
        self.step = step
        self._limit = FailureLimit(max_failed)
        self.label = step.label
        self.opaque = step.opaque
        self.fixed_schema = step.fixed_schema
        self.resizes = step.resizes
        self.is_random = step.is_random
        self.changed = step.changed
        self.traces = not step.opaque

    def around(self, step: Step) -> Skipping:
        return Skipping(step, self._limit.most)

    def schema(self, schema: pa.Schema) -> pa.Schema | None:
        return self.step.schema(schema)

    def window(self, row_bytes: int) -> int | None:
        """Windows are part of a state, and a tokenizer's own depend on its engine."""
        return self.step.window(row_bytes) if self.opaque else function_window(row_bytes)

    def traced(self, rows: Rows, key: Key, run: PassContext) -> tuple[Rows, Trace | None]:
        if not len(rows):
            return self.step.traced(rows, key, run)
        schema = self.schema(rows.schema)  # a column that doesn't suit is no fault of a row's
        rows = rows.compact()

        def attempt(start: int, stop: int) -> tuple[Rows, Trace | None]:
            own_key = key if stop - start == len(rows) else (*key, start, stop)
            return self.step.traced(rows.slice(start, stop), own_key, run)

        parts = []
        failures = {}
        certain = True
        for span, result in sifted(attempt, 0, len(rows), Exception):
            if isinstance(result, Exception):
                failures[span.start] = f"{type(result).__name__}: {result}".removesuffix(": ")
                continue
            part, trace = result
            parts.append(part)
            certain = certain and trace is not None and trace(1).certain
        self._report(failures, rows, run)
        made = Rows.concat(parts or [Rows.of((schema or rows.schema).empty_table())])
        if not self.step.keeps_rows:
            return made, None
        return made, partial(_used, np.delete(np.arange(len(rows)), list(failures)), certain)

    def _report(self, failures: dict[int, str], rows: Rows, run: PassContext) -> None:
        origin = rows.origin()
        problems = [f"{self.label} skipped {origin(row)}: {why.rstrip('.')}." for row, why in failures.items()]
        if problems and not run.peeking:
            for problem in problems:
                log.info(problem)
            others = places(map(origin, list(failures)[1:]))
            run.on_failure(len(problems), f"{problems[0]} It also skipped {others}." if others else problems[0])
        example = problems[0] if problems else f"in {self.label}, as the warnings tell"
        self._limit.count(len(failures), len(rows), example, run)


def unwrapped(step: Step) -> Step:
    return step.step if isinstance(step, Skipping) else step


def _used(kept: np.ndarray, certain: bool, made: int) -> Used:
    return used_by_kept(kept, made)._replace(certain=certain)
