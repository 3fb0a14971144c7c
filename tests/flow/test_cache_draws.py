"""A cache never freezes random draws unasked."""

import io
import random

import numpy as np
import pyarrow as pa
import pytest
import torch
from PIL import Image
from stage_helpers import numbers, values

from arrowpipes import ArrowCacher, ArrowReader


def images():
    file = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (32, 32, 3), dtype="uint8")).save(file, "PNG")
    return ArrowReader(pa.table({"id": [file.getvalue()] * 4}))


def noise(draw):
    return lambda table: {"id": [draw() for _ in range(len(table))]}


RANDOM = {
    "crop": lambda: images().arrow_decode("id", size=(8, 8), mode="RGB", crop="random"),
    "flip": lambda: images().arrow_decode("id", size=(8, 8), mode="RGB", flip=0.01),
    "transform": lambda: images().arrow_decode("id", mode="RGB", transform=lambda x, rng: rng.permutation(x)),
    "rng": lambda: numbers(9).arrow_map(lambda table, rng: {"id": rng.random(len(table))}),
    "filter": lambda: numbers(99).arrow_filter(lambda table, rng: rng.random(len(table)) < 0.5),
    "own generator": lambda: numbers(9).arrow_map(noise(random.Random(0).random)),
    "random, seldom": lambda: numbers(9).arrow_map(noise(lambda: random.random() < 1e-12)),
    "numpy, seldom": lambda: numbers(9).arrow_map(noise(lambda: np.random.rand() < 1e-12)),
    "torch, seldom": lambda: numbers(9).arrow_map(noise(lambda: torch.rand(()).item() < 0)),
}


@pytest.mark.parametrize("name", RANDOM)
def test_a_random_stage_is_refused_unless_its_draws_are_to_be_kept(tmp_path, name):
    with pytest.raises(ValueError, match=r"arrow_.* draws at random.*before the random stage.*keep_draws=True"):
        RANDOM[name]().arrow_select("id").arrow_cache(tmp_path, key="1")
    kept = ArrowCacher(RANDOM[name](), tmp_path, key="1", keep_draws=True)
    assert values(kept) == values(kept)


def test_what_draws_nothing_is_cached(tmp_path):
    models = []

    def embed(table):
        models[:] = models or [torch.nn.Linear(1, 1)]
        return {"id": np.full(len(table), np.nan)}

    assert len(values(numbers(9).arrow_map(embed).arrow_cache(tmp_path, key="1"))) == 9
    resized = images().arrow_decode("id", mode="RGB", transform=lambda x, rng: x[:4, :4])
    assert values(resized.arrow_cache(tmp_path, key="1")) == values(resized)


def test_crops_after_a_cache_differ_between_epochs(tmp_path):
    pipe = images().arrow_cache(tmp_path).arrow_decode("id", size=(8, 8), mode="RGB", crop="random")
    assert values(pipe) != values(pipe)
