"""A mapped file that is written to during a pass gives an error, not its new rows."""

import os

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from sources_helpers import write

from arrowpipes import ArrowReader
from arrowpipes._formats.ipc import watch

ROWS = 100_000
CHAINS = {
    "shuffled": lambda path: ArrowReader(path).arrow_shuffle(),
    "in small windows": lambda path: ArrowReader(path).arrow_shuffle(5000),
    "full": lambda path: ArrowReader(path).arrow_shuffle(full=True),
    "in order": ArrowReader,
    "mapped": lambda path: ArrowReader(path).arrow_shuffle().arrow_map(lambda table: table),
    "head": lambda path: ArrowReader(path).arrow_head(ROWS - 5).arrow_shuffle(),
    "filtered": lambda path: ArrowReader(path, filter=pc.field("id") > 5).arrow_shuffle(),
    "mixed": lambda path: ArrowReader(path).arrow_mux(ArrowReader(path)).arrow_shuffle(),
}


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Two files of one shape, and the second has only negative ids."""
    monkeypatch.setattr(watch, "PAUSE_SECONDS", -1.0)
    old = write(tmp_path / "old.arrow", {"id": np.arange(ROWS)}, "stream", ROWS)
    os.utime(old, (0, 0))
    return old, write(tmp_path / "new.arrow", {"id": -1 - np.arange(ROWS)}, "stream", ROWS)


@pytest.mark.parametrize("epoch", [0, 1])
@pytest.mark.parametrize("name", CHAINS)
def test_a_file_that_is_overwritten_in_place_raises(files, name, epoch):
    old, new = files
    pipe = CHAINS[name](old).arrow_batch(1000).arrow_to_tensor()
    for _ in range(epoch):
        list(pipe)
    batches = iter(pipe)
    next(batches)
    with open(old, "r+b") as file:
        file.write(new.read_bytes())
    with pytest.raises(OSError, match=r"old\.arrow has changed"):
        for batch in batches:
            assert batch["id"].min() >= 0


def test_a_file_that_is_replaced_by_another_still_gives_its_own_rows(files):
    old, new = files
    batches = iter(ArrowReader(old).arrow_shuffle(ROWS).arrow_batch(1000))
    first = next(batches)
    os.replace(new, old)
    assert (np.sort(pa.concat_tables([first, *batches])["id"].to_numpy()) == np.arange(ROWS)).all()


@pytest.mark.parametrize("name", CHAINS)
def test_a_file_that_is_replaced_with_the_same_size_and_time_is_noticed(files, name):
    old, new = files
    pipe = CHAINS[name](old)
    os.chmod(old, 0o600)
    os.link(old, old.with_name("link"))
    assert list(pipe)
    os.utime(new, (0, 0))
    os.replace(new, old)
    with pytest.raises(OSError, match=r"old\.arrow has changed"):
        list(pipe)
