"""Trains a small network from Parquet shards that are sorted by label, so that the shuffle has work to do.

The data is the UCI set of handwritten digits by E. Alpaydin and C. Kaynak, which ships with scikit-learn.
"""

import argparse
import tempfile
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader
from tqdm import tqdm

from arrowpipes import ArrowReader


def write_digits(folder):
    pixels, labels = load_digits(return_X_y=True)
    for digit in range(10):
        images = pixels[labels == digit].astype("float32") / 16
        table = pa.table({"pixels": list(images), "label": labels[labels == digit]})
        pq.write_table(table, folder / f"digit-{digit}.parquet", row_group_size=32)


def main(folder, epochs):
    write_digits(folder)
    train, held_out = ArrowReader(folder).arrow_split(0.2)
    pipe = train.arrow_shuffle().arrow_batch(32).arrow_to_tensor()
    loader = DataLoader(pipe, batch_size=None, num_workers=2, persistent_workers=True)
    print(pipe)

    torch.manual_seed(0)
    torch.set_num_threads(1)  # so small a model gains nothing from more
    model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    rows, start = 0, time.perf_counter()
    with tqdm(total=epochs * len(train), unit=" rows", desc="Training") as progress:
        for _ in range(epochs):
            for batch in loader:
                loss = nn.functional.cross_entropy(model(batch["pixels"]), batch["label"])
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                rows += len(batch["label"])
                progress.set_postfix(loss=f"{loss.item():.3f}", refresh=False)
                progress.update(len(batch["label"]))
    seconds = time.perf_counter() - start

    with torch.no_grad():
        batches = held_out.arrow_batch(256).arrow_to_tensor()
        right = sum((model(batch["pixels"]).argmax(1) == batch["label"]).sum().item() for batch in batches)
    print(f"Held-out accuracy: {right / len(held_out):.1%} of {len(held_out)} digits")
    print(f"Speed: {rows / seconds:,.0f} rows a second, training included")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=30)
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), parser.parse_args().epochs)
