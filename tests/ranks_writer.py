"""ArrowWriter under torchrun. It ends by being killed in the midst of a write."""

import os
import signal

import pyarrow as pa
import pyarrow.compute as pc
import pytest
import torch.distributed as dist
from launching import gathered, run_checks

from arrowpipes import ArrowLoader, ArrowReader, ArrowWriter

ROWS = 1003


def read(folder):
    return pa.concat_tables(ArrowReader(folder, rank=0, world_size=1))


def check_rows_come_back_in_the_order_of_the_input():
    reader = ArrowReader(pa.table({"id": range(ROWS)}))
    filtered = reader.arrow_filter(lambda table: pc.not_equal(pc.bit_wise_and(table["id"], 7), 0))
    cases = [(reader, 2, range(ROWS)), (filtered, 0, [row for row in range(ROWS) if row % 8])]
    for pipe, workers, ids in cases:
        loader = ArrowLoader(pipe.arrow_batch(16).arrow_to_tensor(), ordered=True, uneven="ignore", num_workers=workers)
        with ArrowWriter("ordered", shard_bytes=3000, overwrite=True) as writer:
            for batch in loader:
                writer.write({"id": batch["id"], "embedding": batch["id"][:, None].repeat(1, 2).float()})
        assert read("ordered").to_pydict() == {"id": list(ids), "embedding": [[row, row] for row in ids]}
        assert len(writer.paths) > 3
        assert sorted(os.listdir("ordered")) == [os.path.basename(path) for path in writer.paths]
        dist.barrier()


def check_ranks_stay_in_step_when_one_skips_many_rows():
    def picky(table):
        assert min(table["id"].to_pylist()) >= 70
        return table

    pipe = ArrowReader(pa.table({"id": range(300)})).arrow_map(picky, on_error="skip").arrow_batch(10)
    steps = gathered([batch["id"].to_pylist() for batch in ArrowLoader(pipe)])
    assert list(map(len, steps)) == [7, 7, 7]
    rows = {row for batches in steps for batch in batches for row in batch}
    assert len(rows) == 210
    assert min(rows) == 70
    assert sum(gathered(pipe.failures)) == 70


def check_ranks_may_write_little_or_nothing():
    writes = [[[], ["c"], ["e", "f"]], [], [["a", "b"], ["d"]]][dist.get_rank()]
    with ArrowWriter("uneven", format="arrow") as writer:
        for words in writes:
            writer.write({"word": pa.array(words, pa.string()).dictionary_encode()})
    assert read("uneven")["word"].to_pylist() == list("abcdef")
    assert gathered(len(writer.paths)) == [1, 1, 1]


def check_all_ranks_hear_of_a_failure():
    with pytest.raises(Exception, match="already holds data"):
        ArrowWriter("uneven").__enter__()
    with pytest.raises(ValueError, match="different folders"):
        ArrowWriter(f"own-{dist.get_rank()}").__enter__()
    with pytest.raises(Exception, match="'x' as string"), ArrowWriter("mixed") as writer:
        writer.write({"x": ["a" if dist.get_rank() == 2 else 1]})
    assert not os.path.exists("mixed")


def check_one_rank_may_write_alone():
    if dist.get_rank() == 1:
        with ArrowWriter("alone", all_ranks=False) as writer:
            writer.write({"x": [1]})
        assert read("alone")["x"].to_pylist() == [1]


def get_killed():
    with ArrowWriter("killed") as writer:
        writer.write({"x": [dist.get_rank()]})
    with ArrowWriter("killed", overwrite=True) as writer:
        writer.write({"x": [7]})
        if dist.get_rank() == 0:
            os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    dist.destroy_process_group = get_killed  # the last thing that `run_checks` calls
    run_checks(globals())
