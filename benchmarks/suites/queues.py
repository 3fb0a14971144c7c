"""With workers, a stock `DataLoader` sends each batch through two queues, which bounds any pipeline with small batches.
`empty:2` is that bound: as many batches as the others yield, with no data read and no tensor in them. `ArrowLoader:2`
is the race's pipe under `ArrowLoader`, which sends several small batches at a time. The method is the race's.
"""

from __future__ import annotations

from dataclasses import replace

from torch.utils.data import IterableDataset, get_worker_info

from ..contenders import loader
from ..measuring import counted, rate, warm
from ..model import SPEED, Case, Comparison, Suite
from ..workloads import WORKLOADS, Workload
from . import race

WORKERS = 2


class Empty(IterableDataset):
    def __init__(self, workload: Workload):
        self.rows, self.batch = workload.rows, workload.batch

    def __iter__(self):
        for start in range(get_worker_info().id * self.batch, self.rows, WORKERS * self.batch):
            yield {"rows": min(self.batch, self.rows - start)}


def empty(workload: str) -> dict:
    return rate(loader(Empty(WORKLOADS[workload]), WORKERS, batch_size=None), WORKLOADS[workload].rows)


def arrow_loader(workload: str) -> dict:
    from arrowpipes import ArrowLoader, ArrowReader

    data = WORKLOADS[workload]
    pipe = ArrowReader(data.paths()).arrow_shuffle(data.buffer).arrow_batch(data.batch).arrow_to_tensor()
    batches = ArrowLoader(pipe, num_workers=WORKERS, persistent_workers=True)
    warm(data.paths())
    return rate(lambda: counted(batches, data.rows), data.rows)


def _comparison(name: str) -> Comparison:
    cases = {each: Case(race.measure, {"contender": each, "workload": name}) for each in ("arrowpipes:2", "by_hand:2")}
    cases |= {"empty:2": Case(empty, {"workload": name}), "ArrowLoader:2": Case(arrow_loader, {"workload": name})}
    cases = {label: replace(case, repeated=True) for label, case in cases.items()}
    return Comparison(name, cases, [], WORKLOADS[name].paths)


SUITE = Suite("queues", "Loader queues", __doc__, SPEED, [_comparison(each) for each in ("tokens-arrow", "small")])
