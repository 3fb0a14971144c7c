"""Packing and labels come out the same with the native core and without."""

import numpy as np
import pyarrow as pa
import pytest
import torch

from arrowpipes import ArrowLoader, ArrowReader


def documents(dtype, labels=None, longest=40):
    rng = np.random.default_rng(0)
    offsets = np.cumsum([0, *rng.integers(0, longest, 300)], dtype=np.int32)
    ids = rng.integers(0, np.iinfo(dtype).max, offsets[-1], dtype, endpoint=True)
    columns = {"input_ids": ids}
    if labels:
        columns["labels"] = np.where(rng.random(len(ids)) < 0.3, -100, ids % 100).astype(labels)
        columns["loss_mask"] = rng.random(len(ids)) < 0.8
    return ArrowReader(pa.table({name: pa.ListArray.from_arrays(offsets, each) for name, each in columns.items()}))


def assert_alike(monkeypatch, build):
    def batches():
        return [
            {name: (value.dtype, value.tolist()) if torch.is_tensor(value) else value for name, value in batch.items()}
            for batch in ArrowLoader(build())
        ]

    found = batches()
    monkeypatch.setattr("arrowpipes._util.native.core", None)
    assert len(found) > 2 and found == batches()


@pytest.mark.parametrize(("longest", "length"), [(3, 64), (40, 64), (70, 64), (200, 64), (9, 1)])
@pytest.mark.parametrize("counted", [False, True])
def test_best_fit(core, monkeypatch, longest, length, counted):
    def build():
        packed = documents("int32", longest=longest).arrow_pack(
            "input_ids", length, strategy="best_fit", segment_ids=True, counted=counted
        )
        return packed.arrow_batch(100 // length + 1).arrow_to_tensor()

    assert_alike(monkeypatch, build)


@pytest.mark.parametrize(
    ("ids", "labels"), [("int32", None), ("uint32", None), ("uint16", "int8"), ("int32", "int64"), ("int64", "int32")]
)
@pytest.mark.parametrize("packs", [False, True])
@pytest.mark.parametrize("options", [{"pad_value": 7}, {"shift": True}, {"flatten": True}], ids=str)
def test_labels(core, monkeypatch, ids, labels, packs, options):
    def build():
        pipe = documents(ids, labels)
        if packs:
            pipe = pipe.arrow_pack("input_ids", 48, strategy="best_fit", eos=1)
        return pipe.arrow_batch(16).arrow_labels(**options).arrow_to_tensor()

    assert_alike(monkeypatch, build)


def test_documents_are_found_in_narrow_positions(core, monkeypatch):
    def build():
        labeled = documents("uint16").arrow_pack("input_ids", 32).arrow_batch(16).arrow_labels()
        return labeled.arrow_to_tensor(dtype=torch.int32)

    assert_alike(monkeypatch, build)
