"""Run by test_hosts.py on four ranks: uneven="share", and loaders whose ranks are a part of the job."""

import pickle
import time
import warnings
from datetime import timedelta
from functools import cache
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import torch
import torch.distributed as dist
from epoch_helpers import drain, ids, in_turn, table
from launching import gathered, run_checks

from arrowpipes import ArrowLoader, ArrowReader, ArrowWriter

#: On four ranks, they have 60, 0, 9 and 20 rows.
KEPT = [*range(60), *range(120, 129), *range(180, 240, 3)]

warnings.filterwarnings("ignore", "The epoch ends")


def lopsided(size=3, **placement):
    rows = ArrowReader(table(240), **placement).arrow_drop("tokens")
    return rows.arrow_filter(pc.field("id").isin(KEPT)).arrow_batch(size).arrow_to_tensor()


@cache
def group_of(*ranks):
    return dist.new_group(ranks)


def of_members(ranks, work):
    """What `work(group)` gives on each of those ranks. The others do nothing."""
    group = group_of(*ranks)
    found = gathered(work(group) if dist.get_rank() in ranks else None)
    return [found[rank] for rank in ranks]


def assert_whole(ranks, before=(), size=3):
    """Equal steps, no row twice, and fewer batches than ranks left out."""
    seen = [*before, *ids(ranks)]
    assert len(set(map(len, ranks))) == 1
    assert len(set(seen)) == len(seen) and set(seen) <= set(KEPT)
    assert len(KEPT) - len(seen) <= (len(ranks) - 1) * size


def with_states(loader):
    states, items = [loader.state_dict(all_ranks=True)], []
    for item in loader:
        items += drain([item])
        states.append(loader.state_dict(all_ranks=True))
    return items, states


def rest_of(state, pipe, **options):
    loader = ArrowLoader(pipe, **options)
    loader.load_state_dict(state)
    return drain(loader)


def check_dry_ranks_get_the_spare_batches_of_the_others():
    for workers in (0, 2):
        own = gathered(drain(ArrowLoader(lopsided(), uneven="ignore", num_workers=workers)))
        loader = ArrowLoader(lopsided(), num_workers=workers)
        for _ in range(2):
            with torch.inference_mode():
                ranks = gathered([drain([batch])[0] for batch in loader if dist.barrier() is None])
            assert_whole(ranks)
            assert len(ranks[0]) == sum(map(len, own)) // 4
            assert all(batch in in_turn(own) for batch in in_turn(ranks))


def check_a_resume_from_any_step_gives_the_same_batches():
    for workers in (0, 2):
        items, states = with_states(ArrowLoader(lopsided(), num_workers=workers))
        for step in range(0, len(states), 1 + workers):
            assert rest_of(states[step], lopsided(), num_workers=workers) == items[step:]


def check_each_ranks_own_state_resumes_too():
    loader = ArrowLoader(lopsided())
    steps = [(drain([item]), loader.state_dict()) for item in loader]
    for step, (_, state) in enumerate(steps, 1):
        assert rest_of(state, lopsided()) == [item for (item,), _ in steps[step:]]


def check_a_state_from_the_midst_of_sharing_serves_other_topologies():
    items, states = with_states(ArrowLoader(lopsided()))
    for step, members, workers, size in [
        (1, (0, 2, 3), 0, 3),
        (4, (1, 2), 2, 3),
        (5, (0, 1, 2, 3), 2, 2),
        (7, (3,), 0, 5),
    ]:
        before = ids(gathered(items[:step]))

        def rest(group, step=step, workers=workers, size=size):
            return rest_of(states[step], lopsided(size), group=group, num_workers=workers)

        assert_whole(of_members(members, rest), before, size)


def check_a_part_of_the_job_can_save_and_resize_twice():
    def steps_from(state):
        def work(group):
            loader = ArrowLoader(lopsided(), group=group)
            if state:
                loader.load_state_dict(state)
            return drain(islice(loader, 4)), loader.state_dict(all_ranks=True)

        return work

    before, state = [], None
    for members in [(1, 2), (0, 2, 3)]:
        items, states = zip(*of_members(members, steps_from(state)))
        assert states[0] == states[-1] and set(map(len, items)) == {4}
        before, state = before + ids(list(items)), states[0]
    assert_whole(gathered(rest_of(state, lopsided())), before)


def check_a_group_gives_the_rank_and_the_length():
    def counted(**placement):
        return ArrowReader(table(50), **placement).arrow_drop("tokens").arrow_batch(4)

    groups = group_of(0, 2), group_of(1, 3)
    own, other = groups[dist.get_rank() % 2], groups[1 - dist.get_rank() % 2]
    loader = ArrowLoader(counted(), group=own, num_workers=1)
    assert drain(loader) == drain(ArrowLoader(counted(rank=dist.get_rank() // 2, world_size=2), num_workers=1))
    assert len(loader) == len(loader.dataset) == 7
    with pytest.raises(ValueError, match="not in the process group"):
        ArrowLoader(counted(), group=other)
    with pytest.raises(ValueError, match="Leave the reader's out"):
        ArrowLoader(counted(world_size=1), group=own)
    with pytest.raises(TypeError, match="must be a process group"):
        ArrowLoader(counted(), group=[0, 1])


def check_processes_that_are_the_same_rank_get_the_same_batches():
    ranks = gathered(drain(ArrowLoader(lopsided(rank=dist.get_rank() // 2, world_size=2))))
    assert ranks[0] == ranks[1] and ranks[2] == ranks[3]
    assert_whole(ranks[::2])


def check_batch_at_and_skip_know_of_the_sharing():
    loader = ArrowLoader(lopsided())
    items = drain(loader)
    assert drain(loader.batch_at(step, epoch=0) for step in range(len(items))) == items
    with pytest.raises(IndexError):
        loader.batch_at(len(items))
    loader.skip(4)
    assert drain(loader) == items[4:]
    loader.load_state_dict(with_states(ArrowLoader(lopsided()))[1][-1])
    assert drain(loader) == [] and drain([loader.batch_at(5, epoch=0)]) == [items[5]]


def check_a_handed_batch_is_as_it_was_made_and_takes_no_other_rows_along():
    rows = pa.table({"id": range(40_000), "list": [[n] * (n % 3) for n in range(40_000)], "text": ["a", "b"] * 20_000})
    tables = ArrowReader(rows).arrow_filter(pc.field("id") < 10_000).arrow_batch(500)
    for batch in ArrowLoader(tables):
        assert batch.equals(rows.slice(batch["id"][0].as_py(), 500))
        assert dist.get_rank() == 0 or len(pickle.dumps(batch)) < 30_000
    for batch in ArrowLoader(tables.arrow_to_tensor(ragged="jagged")):
        expected = rows.slice(int(batch["id"][0]), 500).to_pydict()
        assert [each.tolist() for each in batch["list"].unbind()] == expected["list"]
        assert (batch["id"].tolist(), batch["text"]) == (expected["id"], expected["text"])
        assert dist.get_rank() == 0 or batch["id"].untyped_storage().nbytes() == 4000
    assert [batch["id"].is_meta for batch in ArrowLoader(tables.arrow_to_tensor(device="meta"))] == [True] * 5


def check_the_ranks_that_hold_the_last_batches_warn():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert len(list(ArrowLoader(lopsided()))) == 7
    assert any(gathered(any("ends after 7 steps, and leaves out" in str(each.message) for each in caught)))


def check_a_writer_waits_for_a_live_rank_beyond_the_timeout():
    group = dist.new_group((1, 3), timeout=timedelta(seconds=3))
    if dist.get_rank() in (1, 3):
        dist.barrier(group)
        with ArrowWriter("late", group=group) as writer:
            time.sleep(4 * (dist.get_rank() == 3))
            writer.write({"id": [dist.get_rank()]})
        assert ids(drain(ArrowReader("late", world_size=1))) == [1, 3]


def check_a_writer_does_not_wait_for_a_rank_that_has_left_its_block_with_an_error():
    failing = dist.get_rank() == 2
    error = (
        pytest.raises(ZeroDivisionError)
        if failing
        else pytest.raises(RuntimeError, match=r"rank 2\. ZeroDivisionError")
    )
    with error, ArrowWriter("failed") as writer:
        writer.write({"id": [1 // (not failing)]})
    with ArrowWriter("failed") as outer, ArrowWriter("inner") as inner:
        outer.write({"id": [dist.get_rank()]})
        inner.write({"id": [-dist.get_rank()]})
    assert ids(drain(ArrowReader("failed", world_size=1))) == [0, 1, 2, 3]
    assert ids(drain(ArrowReader("inner", world_size=1))) == [0, -1, -2, -3]


def check_a_stall_names_the_rank_that_is_late():
    loader = ArrowLoader(lopsided(), stall_seconds=2)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        rows = 0
        for step, batch in enumerate(loader):
            rows += len(batch["id"])
            if step == 1 and dist.get_rank() == 2:
                time.sleep(4)
    stalls = [str(each.message) for each in caught if "after 2 in this pass" in str(each.message)]
    assert [each.rpartition("waits for ")[2] for each in stalls] == ([] if dist.get_rank() == 2 else ["rank 2."])
    assert loader.stats().rows == rows


def early_ones(start):
    """Of 400 rows, a function keeps those that one rank reads."""
    rows = ArrowReader(pa.table({"id": range(start, start + 400)}))
    return rows.arrow_filter(lambda table: pc.less(table["id"], start + 100))


def check_a_function_that_filters_a_mix_empties_no_rank_and_hides_no_row():
    mix = ArrowReader(pa.table({"id": range(200)})).arrow_mux(early_ones(1000), probabilities=[1, 1])
    loader = ArrowLoader(mix.arrow_batch(5).arrow_to_tensor())
    seen = set()
    for _ in range(24):
        ranks = gathered(drain(loader))
        assert len(set(map(len, ranks))) == 1 and ranks[0]
        seen.update(ids(ranks))
    assert seen == {*range(200), *range(1000, 1100)}


def check_filters_that_end_every_rank_at_once_are_an_error():
    late = ArrowReader(pa.table({"id": range(400)})).arrow_filter(lambda table: pc.greater(table["id"], 300))
    with pytest.raises(ValueError, match=r"no batch in the whole epoch.*by an expression"):
        drain(ArrowLoader(late.arrow_mux(early_ones(1000), probabilities=[1, 1]).arrow_batch(5).arrow_to_tensor()))


def is_refused(source, **placement):
    try:
        drain(ArrowLoader(ArrowReader(source, **placement).arrow_batch(5).arrow_to_tensor()))
    except RuntimeError as error:
        assert "ranks have different data" in str(error)
        return True
    return False


def check_ranks_with_different_data_are_refused():
    rank = dist.get_rank()
    if rank == 0:  # a loop of its own
        assert not is_refused(pa.table({"id": range(7)}))
    own = pa.table({"id": range(40)[:: 1 if rank < 2 else -1]})
    assert sum(gathered(is_refused(own))) == 2
    assert not is_refused(own, world_size=1)
    Path("growing").mkdir(exist_ok=True)
    refused = []
    for turn in range(4):
        if turn == rank and rank < 2:
            pq.write_table(own, f"growing/{rank}.parquet")
        if turn == rank:
            refused.append(is_refused("growing"))
        dist.barrier()
    assert refused == [rank > 0]


def shuffled():
    return ArrowLoader(ArrowReader(table(240)).arrow_drop("tokens").arrow_shuffle().arrow_batch(5).arrow_to_tensor())


def drain_in_turn(loader, first):
    """Rank `first` is done before the others begin."""
    batches = None
    for is_first in (True, False):
        if (dist.get_rank() == first) == is_first:
            try:
                batches = drain(loader)
            except RuntimeError as error:
                batches = str(error)
        dist.barrier()
    return gathered(batches)


def check_a_rank_that_looks_at_a_batch_alone_stays_in_the_epoch_of_the_others():
    loader = shuffled()
    orders = set()
    for first in (0, 1, 0, 2):
        if dist.get_rank() == 0:
            next(iter(loader))
        seen = ids(drain_in_turn(loader, first))
        assert sorted(seen) == list(range(240))
        assert len(set(gathered(loader.epoch))) == 1
        orders.add(tuple(seen))
    assert len(orders) == 4


def check_a_rank_that_uses_up_a_loaded_state_alone_is_an_error():
    begun = shuffled()
    next(iter(begun))
    for first in (0, 1):
        loader = shuffled()
        loader.load_state_dict(begun.state_dict())
        if dist.get_rank() == 0:
            next(iter(loader))
        refused = ["ranks are in different epochs" in each for each in drain_in_turn(loader, first)]
        assert refused == [(rank == 0) != (first == 0) for rank in range(4)]


if __name__ == "__main__":
    run_checks(globals())
