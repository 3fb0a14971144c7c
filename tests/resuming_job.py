"""One inference script, run on some number of forked ranks, which may be killed."""

import multiprocessing
import os
import signal
import tempfile
from datetime import timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import torch.distributed as dist

from arrowpipes import ArrowLoader, ArrowReader, ArrowWriter

ROWS = 1003
BATCH = 10
#: A row has 16 bytes.
SHARD_ROWS = 100


def loader_of(filtered=False, **options):
    pipe = ArrowReader(pa.table({"id": range(ROWS)}))
    if filtered:
        pipe = pipe.arrow_filter(pc.bit_wise_and(pc.field("id"), 7) != 0)
    return ArrowLoader(pipe.arrow_batch(BATCH).arrow_to_tensor(), **{"ordered": True, "uneven": "ignore", **options})


def infer(folder, loader, on_batch=lambda ids: None, shard_rows=SHARD_ROWS, **options):
    """Returns the writer, and how many rows the model got."""
    rows = 0
    with ArrowWriter(folder, loader=loader, shard_bytes=16 * shard_rows, **options) as writer:
        for batch in loader:
            on_batch(batch["id"].tolist())
            writer.write({"id": batch["id"], "twice": 2 * batch["id"]})
            rows += len(batch["id"])
    return writer, rows


def _rank(rank, ranks, scratch, folder, fatal_row, kills, loader_options, options):
    def on_batch(ids):
        if fatal_row in ids and kills:
            os.kill(os.getpid(), signal.SIGKILL)
        assert fatal_row not in ids, "the model broke"
        with open(f"{scratch}/rows", "a") as log:
            log.write("." * len(ids))

    multiprocessing.set_start_method("fork", force=True)  # or each rank would import torch again for its workers
    os.environ["GLOO_SOCKET_IFNAME"] = "lo" if os.uname().sysname == "Linux" else "lo0"
    try:
        if ranks > 1:
            timeout = timedelta(seconds=60)
            dist.init_process_group("gloo", f"file://{scratch}/store", timeout, world_size=ranks, rank=rank)
        infer(folder, loader_of(**loader_options), on_batch, **options)
        if ranks > 1:
            dist.barrier()
    except Exception as error:
        Path(scratch, f"error-{rank}").write_text(str(error))


def launch(folder, ranks, fatal_row=None, kills=True, loader=None, **options):
    """Returns how many rows the model got, and the ranks' errors."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["arrowpipes", "pyarrow.compute", "pyarrow.dataset", "pyarrow.parquet"])
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "rows").touch()
        arguments = ranks, scratch, folder, fatal_row, kills, loader or {}, options
        processes = [context.Process(target=_rank, args=(rank, *arguments)) for rank in range(ranks)]
        for process in processes:
            process.start()
        for process in processes:
            process.join()
        return Path(scratch, "rows").stat().st_size, [path.read_text() for path in Path(scratch).glob("error-*")]
