"""Files that number their classes differently are joined by name. `datasets` tells what each label means."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from datasets import ClassLabel, Dataset, DatasetDict, Features, List, Value
from sources_helpers import write

from arrowpipes import ArrowReader
from arrowpipes._arrow.classes import renumbered_rows
from arrowpipes._arrow.rows import Rows
from arrowpipes._arrow.unify import unify

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
NAMES = [["dog", "fox"], ["cat", "dog", "emu"], ["emu", "cat"]]


def features(names):
    label = ClassLabel(names=names)
    return Features({"truth": Value("string"), "label": label, "tags": List(label), "boxes": List({"of": label})})


def labelled(names, repeats=1):
    rows = [{"truth": name, "label": name, "tags": [name, name], "boxes": [{"of": name}]} for name in names]
    blank = [{"truth": None, "label": -1, "tags": None, "boxes": [{"of": None}]}]
    return Dataset.from_list((rows + blank) * repeats, features(names)).data.table


def assert_right(table):
    names = Dataset(table).features["label"].names
    assert len(table) and sorted(names) == ["cat", "dog", "emu", "fox"]
    for row in table.to_pylist():
        if row["truth"] is None:
            assert (row["label"], row["tags"], row["boxes"]) == (-1, None, [{"of": None}])
        else:
            number = names.index(row["truth"])
            assert (row["label"], row["tags"], row["boxes"]) == (number, [number, number], [{"of": number}])


@pytest.fixture(params=["parquet", "file"])
def folder(tmp_path, request):
    for number, names in enumerate(NAMES):
        suffix = "parquet" if request.param == "parquet" else "arrow"
        write(tmp_path / f"{number}.{suffix}", labelled(names, 20), request.param, group=7)
    return tmp_path


def test_every_way_of_reading_gives_each_row_its_own_class(folder):
    reader = ArrowReader(folder)
    assert_right(pa.concat_tables(reader))
    assert_right(pa.concat_tables(reader.arrow_shuffle(30).arrow_batch(16)))
    assert_right(reader.take([199, 3, 0, 61, 150]))


def test_a_filter_sees_the_joined_numbers(folder):
    for number, name in enumerate(["cat", "dog", "emu", "fox"]):
        chosen = ArrowReader(folder, columns=["truth"], filter=pc.field("label") == number)
        assert pa.concat_tables(chosen)["truth"].to_pylist() == [name] * 20 * sum(name in names for names in NAMES)


def test_a_schema_chooses_the_numbers(folder):
    table = pa.concat_tables(ArrowReader(folder, schema=features(["fox", "emu", "dog", "cat"])))
    assert_right(table)
    assert table["label"][0].as_py() == 2
    plain = ArrowReader(folder, schema=labelled(NAMES[0]).schema.remove_metadata())
    assert_right(pa.concat_tables(plain))
    with pytest.raises(ValueError, match=r"schema= must name them all.*'fox'"):
        ArrowReader(folder, schema=features(NAMES[1]))


def test_the_stored_numbers_can_be_kept(folder):
    stored = [label for names in NAMES for label in labelled(names, 20)["label"].to_pylist()]
    assert pa.concat_tables(ArrowReader(folder, classes=False))["label"].to_pylist() == stored


def test_rows_of_several_pipes_can_be_brought_to_one_numbering():
    tables = [pa.concat_tables([labelled(names, 3)] * 2) for names in NAMES]
    schema = unify([("a pipe", table.schema) for table in tables], "")
    for table in tables:
        rows = Rows.of(table, False, str).take(np.arange(len(table))[::-2])
        assert_right(renumbered_rows(rows, schema).conform(schema).table())


def test_a_label_without_a_class_is_named(tmp_path):
    write(tmp_path / "0.parquet", labelled(NAMES[1]))
    table = labelled(NAMES[0])
    write(tmp_path / "1.parquet", table.set_column(1, "label", pa.array([0, 2, 1])))
    with pytest.raises(ValueError, match=r"1\.parquet, row 1: Column 'label' has the label 2, but only 2 classes"):
        list(ArrowReader(tmp_path))


def test_the_training_split_numbers_the_classes_of_the_others(tmp_path):
    write(tmp_path / "test.parquet", labelled(["fox", "emu", "cat"]))
    assert ArrowReader(tmp_path, split="test").peek()["label"].to_pylist() == [0, 1, 2, -1]
    write(tmp_path / "train-0.parquet", labelled(["emu"]))
    write(tmp_path / "train-1.parquet", labelled(["cat", "dog"]))
    train, test = (pa.concat_tables(ArrowReader(tmp_path, split=split)) for split in ("train", "test"))
    assert train["label"].to_pylist() == [2, -1, 0, 1, -1] and test["label"].to_pylist() == [3, 2, 0, -1]
    assert_right(test)
    emus = ArrowReader(tmp_path, split="test", columns=["truth"], filter=pc.field("label") == 2)
    assert emus.peek()["truth"].to_pylist() == ["emu"]
    assert ArrowReader(tmp_path, split="test", classes=False).peek()["label"].to_pylist() == [0, 1, 2, -1]


@pytest.mark.parametrize(
    ("training", "held_out", "given"),
    [
        ("train.parquet", "test.parquet", "test.parquet"),
        ("train-00000-of-00001.parquet", "validation-00000-of-00001.parquet", "validation-*"),
        ("[a]/train/0.parquet", "[a]/val/0.parquet", "[a]/val"),
        ("split=train/day=1/0.parquet", "split=test/day=2/0.parquet", "split=test/day=2/0.parquet"),
        ("fraudTrain.parquet", "fraudTest.parquet", "fraudTest.parquet"),
    ],
)
def test_a_held_out_file_has_the_training_numbers_by_its_own_path_too(tmp_path, training, held_out, given):
    for name, names in (training, ["cat", "dog", "emu"]), (held_out, ["fox", "emu", "cat"]):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        write(tmp_path / name, labelled(names))
    table = pa.concat_tables(ArrowReader(tmp_path / given))
    assert table["label"].to_pylist() == [3, 2, 0, -1]
    assert_right(table)
    assert ArrowReader(tmp_path / given, classes=False).peek()["label"].to_pylist() == [0, 1, 2, -1]
    assert ArrowReader(tmp_path / training).peek()["label"].to_pylist() == [0, 1, 2, -1]


def test_the_splits_of_a_dataset_dict_have_the_training_numbers():
    held_out = Dataset(labelled(["fox", "emu", "cat"], 2)).select([2, 1, 0, 3])
    splits = DatasetDict(train=Dataset(labelled(["cat", "dog", "emu"])), test=held_out)
    table = pa.concat_tables(ArrowReader(splits, split="test"))
    assert table["label"].to_pylist() == [0, 2, 3, -1]
    assert_right(table)
    assert ArrowReader(splits, split="test", filter=pc.field("label") == 0).peek()["truth"].to_pylist() == ["cat"]
    assert ArrowReader(splits, split="test", classes=False).peek()["label"].to_pylist() == [2, 1, 0, -1]
