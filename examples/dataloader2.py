"""Reads the pipe of demo.py with torchdata's DataLoader2, and checks that each epoch has every row once.

DataLoader2 needs torchdata 0.9.0, the last release that has it. See demo.py for the data.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import torch
from demo import write_digits
from tqdm import tqdm

from arrowpipes import ArrowReader

try:
    from torchdata.dataloader2 import DataLoader2, MultiProcessingReadingService
except ModuleNotFoundError:
    sys.exit("DataLoader2 was removed after torchdata 0.9. To run this example: pip install torchdata==0.9.0")


def rows_of(batches):
    return [row for batch in batches for row in torch.column_stack([batch["label"], batch["pixels"]]).tolist()]


def main(folder, epochs):
    write_digits(folder)
    stored = sorted(rows_of(ArrowReader(folder).arrow_batch(256).arrow_to_tensor()))

    pipe = ArrowReader(folder).arrow_shuffle().arrow_batch(32).arrow_to_tensor()  # it needs no sharding_filter()
    # With prefetching in the main process, DataLoader2 can hang when it is shut down in mid-epoch.
    service = MultiProcessingReadingService(num_workers=2, main_prefetch_cnt=0)
    with DataLoader2(pipe, reading_service=service) as loader:
        for epoch in range(epochs):
            rows = rows_of(tqdm(loader, total=len(pipe), desc=f"Epoch {epoch}"))
            if sorted(rows) != stored:
                sys.exit(f"Epoch {epoch} did not have the rows of the files.")
            print(f"Epoch {epoch}: all {len(rows):,} rows once. First labels: {[int(row[0]) for row in rows[:12]]}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), parser.parse_args().epochs)
