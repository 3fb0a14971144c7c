"""Data that `datasets` wrote or holds."""

import json
import subprocess
import sys

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from types_helpers import comparable, rows_of

from arrowpipes import ArrowReader

SHAPES = {"a2": (2, 3), "a3": (2, 1, 3), "a4": (1, 2, 2, 2), "a5": (2, 1, 2, 1, 3)}
ROWS = 12


@pytest.fixture(scope="module")
def dataset():
    features = {name: getattr(datasets, f"Array{len(shape)}D")(shape, "int16") for name, shape in SHAPES.items()}
    columns = {name: list(np.arange(ROWS * np.prod(shape)).reshape(ROWS, *shape)) for name, shape in SHAPES.items()}
    features |= {"id": datasets.Value("int64"), "dynamic": datasets.Array2D((None, 2), "float32")}
    columns |= {"id": list(range(ROWS)), "dynamic": [np.full((row // 4, 2), row) for row in range(ROWS)]}
    features |= {"label": datasets.ClassLabel(names=["no", "yes"])}
    columns |= {"label": ["no", "yes"] * (ROWS // 2)}
    return datasets.Dataset.from_dict(columns, features=datasets.Features(features))


@pytest.fixture(scope="module")
def saved(dataset, tmp_path_factory):
    folder = tmp_path_factory.mktemp("datasets")
    dataset.save_to_disk(folder / "one", num_shards=3)
    datasets.DatasetDict({"train": dataset.select(range(8)), "test": dataset.select(range(8, ROWS))}).save_to_disk(
        folder / "dict"
    )
    dataset.to_parquet(folder / "data.parquet")
    return folder


def read(source, **options):
    return [row for batch in ArrowReader(source, **options).arrow_batch(5).arrow_to_tensor() for row in rows_of(batch)]


def test_folders_splits_and_parquet(dataset, saved):
    expected = dataset.to_list()
    assert read(saved / "one") == read(saved / "data.parquet") == expected
    assert read(saved / "dict", split="test") == expected[8:]
    with pytest.raises(ValueError, match=r"(?s)split=.*train|train.*split="):
        ArrowReader(saved / "dict")


def test_dataset_objects_after_select_and_shuffle(dataset, saved):
    for whole in (dataset, datasets.load_from_disk(saved / "one")):
        for view in (whole, whole.select([7, 2, 2, 11]), whole.select(range(3, 9)), whole.shuffle(seed=1)):
            expected = view.to_list()
            for item in ArrowReader(view).arrow_to_tensor():
                item["a2"].zero_()
            assert read(view) == expected
            shuffled = comparable(list(ArrowReader(view).arrow_shuffle().arrow_to_tensor()))
            assert sorted(map(repr, shuffled)) == sorted(map(repr, expected))


SHAPES_OF = """
from arrowpipes import ArrowReader

def shapes_of(source):
    found = {}
    for ragged in ("auto", "list", "jagged"):
        pipe = ArrowReader(source)
        (batch,) = pipe.arrow_shuffle().arrow_batch(12).arrow_to_tensor(ragged=ragged)
        found[ragged] = {name: [str(batch[name].dtype), *batch[name].shape] for name in ("a2", "a3", "a4", "a5")}
        dynamic = batch["dynamic"]
        found[ragged]["dynamic"] = [isinstance(dynamic, list), sorted(list(row.shape) for row in dynamic)]
    found["stacked"] = [list(batch["dynamic"].shape) for batch in pipe.arrow_batch(4).arrow_to_tensor()]
    found["rows"] = [list(row["dynamic"].shape) for row in pipe.arrow_to_tensor()]
    return found
"""
DYNAMIC = [[row // 4, 2] for row in range(ROWS)]
EXPECTED_SHAPES = {
    ragged: {name: ["torch.int16", ROWS, *shape] for name, shape in SHAPES.items()}
    | {"dynamic": [ragged != "jagged", DYNAMIC]}
    for ragged in ("auto", "list", "jagged")
} | {"stacked": [[4, 0, 2], [4, 1, 2], [4, 2, 2]], "rows": DYNAMIC}


def test_arrays_have_their_shapes(dataset, saved):
    exec(SHAPES_OF, namespace := {})
    for source in (dataset, saved / "one", saved / "data.parquet"):
        assert namespace["shapes_of"](source) == EXPECTED_SHAPES


def test_the_same_without_datasets_which_is_never_imported(saved):
    code = (
        f"{SHAPES_OF}\nimport json, sys\nprint(json.dumps([*map(shapes_of, sys.argv[1:]), 'datasets' in sys.modules]))"
    )
    command = [sys.executable, "-c", code, saved / "one", saved / "data.parquet"]
    assert json.loads(subprocess.check_output(command)) == [EXPECTED_SHAPES, EXPECTED_SHAPES, False]


def test_a_first_dimension_of_zero_in_a_whole_block_keeps_the_other_sizes(dataset):
    assert ArrowReader(dataset.select(range(4))).arrow_batch(4).arrow_to_tensor().peek()["dynamic"].shape == (4, 0, 2)


def test_the_old_sequence_spelling(tmp_path):
    def sequence(feature, **more):
        return {"feature": feature, "_type": "Sequence", **more}

    number = {"dtype": "int32", "_type": "Value"}
    features = {"ids": sequence(number, length=2), "answers": sequence({"start": number})}
    schema = pa.schema(
        {"ids": pa.list_(pa.int32(), 2), "answers": pa.struct({"start": pa.list_(pa.int32())})},
        {"huggingface": json.dumps({"info": {"features": features}})},
    )
    rows = [{"ids": [1, 2], "answers": {"start": [3]}}, {"ids": [4, 5], "answers": {"start": [6, 7]}}]
    pq.write_table(pa.Table.from_pylist(rows, schema), tmp_path / "old.parquet")
    (batch,) = ArrowReader(tmp_path / "old.parquet").arrow_batch(2).arrow_to_tensor()
    assert (rows_of(batch), batch["ids"].dtype) == (rows, torch.int32)


def test_a_transform_is_not_left_out_in_silence():
    scaled = datasets.Dataset.from_dict({"x": [2, 4]}).with_transform(lambda rows: {"x": [x / 4 for x in rows["x"]]})
    with pytest.raises(ValueError, match=r"has a transform.*with_format\(None\)"):
        ArrowReader(scaled)
    assert ArrowReader(scaled.with_format(None)).head()["x"].to_pylist() == [2, 4]
