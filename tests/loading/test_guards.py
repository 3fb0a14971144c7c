"""Passes that would lose or repeat rows without a word are refused."""

from itertools import islice

import pyarrow as pa
import pytest
from epoch_helpers import drain, ids, tagged
from stage_helpers import numbers
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from arrowpipes import ArrowLoader, ArrowReader, ArrowWriter


def failing_once(error=OSError):
    failures = [error("flaky")]

    def flaky(table):
        if 25 in table["id"].to_pylist() and failures:
            raise failures.pop()
        return table

    return numbers(40).arrow_map(flaky, rows=4).arrow_batch(4).arrow_to_tensor()


HOSTS = {
    "pipe": lambda pipe: pipe,
    "dataset": lambda pipe: pipe.as_dataset(),
    "loader": ArrowLoader,
    "loader with a stage": lambda pipe: ArrowLoader(pipe.map(tagged)),
    "loader's dataset": lambda pipe: ArrowLoader(pipe.map(tagged)).dataset,
    "loader with a worker": lambda pipe: ArrowLoader(pipe, num_workers=1),
    "loader with steps": lambda pipe: ArrowLoader(pipe.arrow_repeat(), steps=10),
    "stock loader": lambda pipe: DataLoader(pipe, batch_size=None),
    "stock loader with a worker": lambda pipe: DataLoader(pipe, batch_size=None, num_workers=1),
}


@pytest.mark.parametrize("host", HOSTS)
def test_after_an_error_an_iterator_raises_again(host):
    batches = iter(HOSTS[host](failing_once()))
    with pytest.raises(OSError, match="flaky"):
        list(batches)
    for _ in range(2):
        with pytest.raises(RuntimeError, match="broke off with OSError"):
            next(batches)
    getattr(batches, "_shutdown_workers", int)()


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_a_loader_goes_on_after_an_error_as_the_message_says(error):
    loader, seen = ArrowLoader(failing_once(error)), []
    batches = iter(loader)
    with pytest.raises(error):
        seen.extend(batches)
    with pytest.raises(RuntimeError, match=r"load_state_dict\(loader.state_dict\(\)\)"):
        next(batches)
    loader.load_state_dict(loader.state_dict())
    assert ids(drain([*seen, *loader])) == list(range(40))


@pytest.mark.parametrize("host", HOSTS)
def test_one_of_several_ranks_without_a_process_group_must_say_what_it_reads(host, monkeypatch):
    def rows_of(**placement):
        pipe = ArrowReader(pa.table({"id": range(40)}), **placement).arrow_batch(4).arrow_to_tensor()
        return set(ids(drain(HOSTS[host](pipe))))

    monkeypatch.setenv("WORLD_SIZE", "4")
    if host != "stock loader with a worker":  # torch takes seconds to end a worker that failed at its start
        with pytest.raises(RuntimeError, match="world_size=1"):
            rows_of()
    assert len(rows_of(world_size=1)) == 40
    assert rows_of(rank=1, world_size=4) >= set(range(12, 20))


def test_looking_at_a_pipe_needs_no_process_group(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "4")
    pipe = numbers(8).arrow_batch(4)
    assert len(pipe.peek()) == 4 and len(numbers(8).take([1])) == 1
    with pytest.raises(RuntimeError, match="no process group"):
        list(ArrowLoader(pipe.arrow_filter(lambda table: [True] * len(table))))


def shuffled():
    return numbers(40).arrow_shuffle().arrow_batch(4)


@pytest.mark.parametrize("steps", [0, 3])
def test_an_epoch_before_that_of_a_loaded_state_must_be_confirmed(steps):
    saved, loader = ArrowLoader(shuffled()), ArrowLoader(shuffled())
    epochs = [drain(saved) for _ in range(2)]
    batches = iter(saved)
    drain(islice(batches, steps))
    loader.load_state_dict(state := saved.state_dict())
    loader.set_epoch(1)
    for _ in range(2):
        with pytest.raises(ValueError, match=r"in epoch 2.*set_epoch\(1, rewind=True\)"):
            list(loader)
    loader.set_epoch(2)
    assert drain(loader) == drain(batches)
    loader.load_state_dict(state)
    loader.set_epoch(1, rewind=True)
    assert drain(loader) == epochs[1]


@pytest.mark.parametrize("steps", [0, 3])
def test_a_data_set_refuses_an_epoch_before_that_of_a_loaded_state(steps):
    saved, dataset = shuffled().as_dataset(), shuffled().as_dataset()
    saved.set_epoch(2)
    drain(islice(saved, steps))
    dataset.load_state_dict(saved.state_dict())
    dataset.set_epoch(0)
    with pytest.raises(ValueError, match="in epoch 2, but set_epoch chose 0"):
        list(dataset)
    dataset.set_epoch(2)
    assert len(list(dataset)) == 10 - steps
    dataset.set_epoch(0)
    assert len(list(dataset)) == 10


RESUMABLE = {
    "loader": ArrowLoader,
    "loader with steps": lambda pipe: ArrowLoader(pipe.arrow_repeat(), steps=10),
    "stateful loader": lambda pipe: StatefulDataLoader(pipe.as_dataset(), batch_size=None),
}


@pytest.mark.parametrize("host", RESUMABLE)
def test_a_writer_takes_the_rest_of_an_epoch_only_if_it_is_told_to(host, tmp_path):
    def written(state, folder, **options):
        loader = RESUMABLE[host](numbers(40).arrow_batch(4).arrow_to_tensor())
        loader.load_state_dict(state)
        with ArrowWriter(tmp_path / folder, **options) as writer:
            for batch in loader:
                writer.write(batch)
        return ids(drain(ArrowReader(tmp_path / folder)))

    saved = RESUMABLE[host](numbers(40).arrow_batch(4).arrow_to_tensor())
    batches = iter(saved)
    drain(islice(batches, 6))
    with pytest.raises(RuntimeError, match="partial=True"):
        written(saved.state_dict(), "rest")
    assert not list(tmp_path.iterdir())
    assert written(saved.state_dict(), "rest", partial=True) == list(range(24, 40))
    drain(batches)
    assert written(saved.state_dict(), "whole") == list(range(40))
