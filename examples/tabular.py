"""Predicts a car's fuel economy from its measurements and from the words of its name, which are a jagged column.

The data is Auto MPG, from StatLib by way of R. Quinlan and the UCI repository, which ships with mlxtend as CSV.
"""

import argparse
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from mlxtend.data.autompg import DATA_PATH
from torch import nn
from tqdm import trange

from arrowpipes import ArrowLoader, ArrowReader

MEASURES = ["cylinders", "displacement", "horsepower", "weight", "acceleration", "year", "origin"]


def features(cars, vocabulary):
    words = pc.utf8_split_whitespace(cars["name"]).combine_chunks()
    ids = pc.index_in(words.values, vocabulary).fill_null(len(vocabulary))  # the last id is for unknown words
    return {
        "words": pa.ListArray.from_arrays(words.offsets, ids.cast(pa.int64())),
        "measures": np.column_stack([cars[name] for name in MEASURES]),
        "mpg": cars["mpg"],
    }


class Model(nn.Module):
    def __init__(self, words):
        super().__init__()
        self.name = nn.EmbeddingBag(words, 4, include_last_offset=True)
        nn.init.zeros_(self.name.weight)  # a word that training never saw then adds nothing
        self.scale = nn.BatchNorm1d(len(MEASURES))
        self.head = nn.Sequential(nn.Linear(4 + len(MEASURES), 32), nn.ReLU(), nn.Linear(32, 1))

    def forward(self, batch):
        # A jagged tensor is Arrow's values and offsets, which is what EmbeddingBag takes.
        name = self.name(batch["words"].values(), batch["words"].offsets())
        return self.head(torch.cat([name, self.scale(batch["measures"])], dim=1)).squeeze(1)


def main(epochs):
    cars = ArrowReader(DATA_PATH, format_options={"header": False, "column_names": [*MEASURES, "name", "mpg"]})
    train, held_out = cars.arrow_split(0.2)
    seen = pa.concat_tables(train)
    counts = pc.value_counts(pc.list_flatten(pc.utf8_split_whitespace(seen["name"])))
    vocabulary = counts.field("values").filter(pc.greater(counts.field("counts"), 4))

    def batches(rows, size):
        encoded = rows.arrow_map(partial(features, vocabulary=vocabulary))
        return encoded.arrow_batch(size).arrow_to_tensor(dtype=torch.float32, ragged="jagged")

    torch.manual_seed(0)
    torch.set_num_threads(1)  # so small a model gains nothing from more
    model = Model(len(vocabulary) + 1)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    loader = ArrowLoader(batches(train.arrow_shuffle(), 32))
    for _ in trange(epochs, desc="Epochs"):
        for batch in loader:
            loss = nn.functional.mse_loss(model(batch), batch["mpg"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    batch = batches(held_out, len(held_out)).peek()
    with torch.no_grad():
        error = (model.eval()(batch) - batch["mpg"]).abs().mean()
    baseline = (pc.mean(seen["mpg"]).as_py() - batch["mpg"]).abs().mean()
    print(f"Held-out error: {error:.2f} mpg. Guessing the mean: {baseline:.2f} mpg.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=60)
    main(parser.parse_args().epochs)
