"""Run by test_hosts.py on two ranks, with torchdata 0.9.0."""

import multiprocessing

from epoch_helpers import drain, ids, table, tagged
from launching import gathered, run_checks
from torchdata import dataloader2 as two

from arrowpipes import ArrowReader


def build(**placement):
    reader = ArrowReader(table(101), lanes=4, **placement)
    return reader.arrow_drop("tokens").arrow_shuffle(16).arrow_batch(8).arrow_to_tensor()


def matches_the_pipe(service, **placement):
    for finish in (lambda pipe: pipe, lambda pipe: pipe.map(tagged)):
        pipe, loader = (
            finish(build(**placement)),
            two.DataLoader2(finish(build(**placement)), reading_service=service()),
        )
        try:
            found = []
            for _ in range(3):
                loader.seed(0)
                found.append(drain(loader))
        finally:
            loader.shutdown()
        assert found == [drain(pipe) for _ in range(3)] and found[0] != found[1]
        assert sorted(ids(found[2] if placement else gathered(found[2]))) == list(range(101))


def workers():
    return two.MultiProcessingReadingService(num_workers=2, multiprocessing_context="fork", main_prefetch_cnt=0)


def check_no_service():
    matches_the_pipe(lambda: None)


def check_in_process():
    matches_the_pipe(two.InProcessReadingService, world_size=1)


def check_multiprocessing():
    matches_the_pipe(workers, world_size=1)
    matches_the_pipe(workers)


def check_distributed():
    matches_the_pipe(two.DistributedReadingService)


def check_distributed_then_multiprocessing():
    matches_the_pipe(lambda: two.SequentialReadingService(two.DistributedReadingService(), workers()))


def check_set_epoch_before_the_loader_is_made():
    pipe = build()
    pipe.set_epoch(5)
    loader = two.DataLoader2(pipe, reading_service=workers())
    try:
        assert drain(loader) == drain(loader) == drain(pipe)
    finally:
        loader.shutdown()


def check_workers_that_are_not_forked_and_prefetch():
    multiprocessing.set_forkserver_preload(["arrowpipes", "torchdata.dataloader2"])
    matches_the_pipe(lambda: two.MultiProcessingReadingService(num_workers=2, multiprocessing_context="forkserver"))


if __name__ == "__main__":
    run_checks(globals())
