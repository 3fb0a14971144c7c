"""What hosts do around a loader: setting options late, and running it under torch's modes."""

import os
from functools import partial

import numpy as np
import pyarrow as pa
import pytest
import torch
from epoch_helpers import drain, ids, table

from arrowpipes import ArrowLoader, ArrowReader


def touch(folder, worker):
    (folder / str(worker)).touch()


@pytest.mark.parametrize("persistent", [False, True])
def test_options_that_are_set_late_hold(tmp_path, persistent):
    pipe = ArrowReader(table(8)).arrow_drop("tokens").arrow_to_tensor()
    loader = ArrowLoader(pipe, batch_size=4, num_workers=2, persistent_workers=persistent)
    drain(loader)
    loader.worker_init_fn, loader.collate_fn = partial(touch, tmp_path), len
    assert list(loader) == [4, 4]
    assert sorted(os.listdir(tmp_path)) == ["0", "1"]


@pytest.mark.parametrize("workers", [0, 2])
def test_another_default_device_leaves_the_loader_on_the_cpu(workers):
    pipe = ArrowReader(table(20)).arrow_drop("tokens").arrow_shuffle().arrow_batch(4).arrow_to_tensor()
    with torch.device("meta"):
        batches = list(ArrowLoader(pipe, num_workers=workers))
    assert sorted(ids(drain(batches))) == list(range(20))


@pytest.mark.parametrize("workers", [0, 2])
def test_shuffled_rows_are_gathered_under_inference_mode(workers, monkeypatch):
    monkeypatch.setattr("arrowpipes._runtime.host.cpu_budget", lambda ranks, workers: 2)
    values = np.repeat(np.arange(80_000, dtype=np.float32), 300)
    pipe = ArrowReader(pa.table({"x": pa.FixedSizeListArray.from_arrays(values, 300)})).arrow_shuffle()
    with torch.inference_mode():
        loader = ArrowLoader(pipe.arrow_batch(256).arrow_to_tensor(), num_workers=workers)
        found = torch.cat([batch["x"][:, -1].clone() for batch in loader])
    assert torch.equal(found.sort().values, torch.arange(80_000.0))


def test_packed_rows_keep_their_documents_apart_through_torch_stages():
    documents = ArrowReader(pa.table({"input_ids": [[1, 2], [3], [4, 5, 6, 7]]}))
    rows = documents.arrow_pack("input_ids", 4).arrow_labels().arrow_to_tensor()
    [direct], [mapped] = drain(ArrowLoader(rows, batch_size=2)), drain(ArrowLoader(rows.map(dict), batch_size=2))
    assert mapped == direct and mapped["use_cache"] is False
