"""Kill a training run in mid-epoch, restart it, and end with the very same weights.

    python examples/resume.py [FOLDER]

It trains under torchrun on the CPU four times: without a break; until it is killed with SIGKILL; from that run's last
checkpoint; and from the same checkpoint on three ranks instead of two. `train` is the part to copy.
"""

import argparse
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from arrowpipes import ArrowLoader, ArrowReader

ROWS, EPOCHS, SAVE_EVERY, KILL_AT = 1000, 2, 5, 23


def train(data: Path, run: Path, kill_at: int | None) -> None:
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.ReLU(), torch.nn.Linear(16, 2))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    pipe = ArrowReader(data).arrow_shuffle(100).arrow_batch(32).arrow_to_tensor()
    loader = ArrowLoader(pipe, num_workers=2, persistent_workers=True)

    step, checkpoint = 0, run / "checkpoint.pt"
    if checkpoint.exists():
        saved = torch.load(checkpoint, weights_only=True)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        loader.load_state_dict(saved["loader"])
        step = saved["step"]

    def save() -> None:
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
        state["loader"] = loader.state_dict(all_ranks=True)
        if dist.get_rank() == 0:
            torch.save(state, run / "partial.pt")
            os.replace(run / "partial.pt", checkpoint)  # a kill never leaves half a checkpoint

    parallel = DistributedDataParallel(model)
    with open(run / f"rank-{dist.get_rank()}.jsonl", "w", buffering=1) as log:
        for epoch in range(loader.epoch, EPOCHS):
            loader.set_epoch(epoch)
            for batch in loader:
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(parallel(batch["x"]), batch["label"]).backward()
                optimizer.step()
                step += 1
                print(json.dumps({"step": step, "epoch": epoch, "ids": batch["id"].tolist()}), file=log)
                if step % SAVE_EVERY == 0:
                    save()
                if step == kill_at:
                    os.kill(os.getpid(), signal.SIGKILL)
    save()
    dist.barrier()
    dist.destroy_process_group()


def write_data(folder: Path) -> None:
    x = np.random.default_rng(0).normal(size=(ROWS, 8)).astype(np.float32)
    columns = {"id": range(ROWS), "x": pa.FixedSizeListArray.from_arrays(x.ravel(), 8), "label": (x.sum(1) > 0) * 1}
    folder.mkdir(parents=True)
    pq.write_table(pa.table(columns), folder / "data.parquet", row_group_size=64)


def launch(folder: Path, run: str, ranks: int, kill_at: int | None = None) -> None:
    print(f"Training on {ranks} ranks: {run}", flush=True)
    (folder / run).mkdir(exist_ok=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1", f"--master-port={port}"]
    command = [*torchrun, f"--nproc-per-node={ranks}", __file__, str(folder), f"--train={run}"]
    done = subprocess.run(command + [f"--kill-at={kill_at}"] * bool(kill_at), capture_output=True, text=True)
    if not ("SIGKILL" in done.stderr if kill_at else done.returncode == 0):
        sys.exit(done.stderr)


def rows_seen(run: Path, last_step: float = float("inf")) -> list[tuple[int, int]]:
    steps = [json.loads(line) for log in run.glob("rank-*.jsonl") for line in log.read_text().splitlines()]
    return [(each["epoch"], row) for each in steps if each["step"] <= last_step for row in each["ids"]]


def demonstrate(folder: Path) -> None:
    def checkpoint(run: str) -> dict:
        return torch.load(folder / run / "checkpoint.pt", weights_only=True)

    write_data(folder / "data")
    launch(folder, "unbroken", 2)
    launch(folder, "killed", 2, KILL_AT)
    for run, ranks in [("restarted", 2), ("resized", 3)]:
        (folder / run).mkdir()
        shutil.copy(folder / "killed" / "checkpoint.pt", folder / run)
        launch(folder, run, ranks)

    unbroken, restarted = checkpoint("unbroken")["model"], checkpoint("restarted")["model"]
    equal = all(torch.equal(unbroken[name], restarted[name]) for name in unbroken)
    rows = rows_seen(folder / "killed", checkpoint("killed")["step"]) + rows_seen(folder / "resized")
    once = sorted(rows) == [(epoch, row) for epoch in range(EPOCHS) for row in range(ROWS)]
    print(f"Restarted on 2 ranks, the weights are bit-equal: {equal}")
    print(f"Restarted on 3 ranks, every row came once an epoch: {once}")
    sys.exit(0 if equal and once else 1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path, help="an empty folder that keeps the data, logs and weights")
    parser.add_argument("--train", metavar="RUN", help="train in FOLDER/RUN, as a rank under torchrun")
    parser.add_argument("--kill-at", type=int, metavar="STEP")
    arguments = parser.parse_args()
    if arguments.train:
        train(arguments.folder / "data", arguments.folder / arguments.train, arguments.kill_at)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            demonstrate(arguments.folder or Path(scratch))
