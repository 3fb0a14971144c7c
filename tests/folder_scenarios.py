"""Folders whose files or labels the writer of state 2 took otherwise. Run under it, this file made their states."""

import json
import os
import tempfile
import warnings
from pathlib import Path

import file_scenarios
import pyarrow as pa
from file_scenarios import GOLDEN

from arrowpipes import ArrowLoader, ArrowReader


def pictures(*folders):
    return {f"{folder}/{number}.png": f"{folder} {number}" for folder in folders for number in range(4)}


def lines(*rows):
    return "".join(f"{json.dumps(row)}\n" for row in rows)


def labelled(*names):
    features = {"info": {"features": {"x": {"_type": "ClassLabel", "names": names}}}}
    return pa.table({"x": [0, 1] * 5}, metadata={"huggingface": json.dumps(features)})


TINY = pictures("train/n01/images", "train/n02/images", "val/images", "val/images/more")
PETS = pictures("train/a", "train/b", "train/c", "val/b", "val/c")
CAPTIONS = lines(*({"file_name": f"photos/{n}.png", "mask_file_name": f"masks/{n}.png"} for n in range(4)))
PAIRS = {**pictures("photos", "masks"), "metadata.jsonl": CAPTIONS}
ROBOT = {"data/0.parquet": "index.parquet", "data/1.parquet": "index.parquet", "meta/tasks.parquet": "b.parquet"}
INDEX = json.dumps([{"x": number} for number in range(9)])
# The files; the source within their folder; and the reader's options.
CHANGED = {
    "held-out file": ({"part-0.parquet": "a.parquet", "test.parquet": "b.parquet"}, "", {}),
    "held-out file in train": (
        {"train/0.parquet": "a.parquet", "train/test.parquet": "b.parquet"},
        "",
        {"split": "train"},
    ),
    "split partitions": ({"split=train/0.parquet": "a.parquet", "split=test/0.parquet": "b.parquet"}, "", {}),
    "meta": (ROBOT, "", {}),
    "meta in a partition": ({f"k=1/{name}": content for name, content in ROBOT.items()}, "", {}),
    "mds": ({"index.json": INDEX, "shard.00000.mds": "rows"}, "", {}),
    "index beside images": ({"index.json": INDEX, **pictures("a")}, "", {}),
    "class names": ({"0.arrow": labelled("cat", "dog"), "1.arrow": labelled("dog", "fox")}, "", {}),
    "longer split names": (pictures("seg_train/cat", "seg_test/cat"), "", {}),
    "splits within classes": (pictures("cat/train", "cat/test", "dog/train"), "", {}),
    "lone test folder": (pictures("cat", "dog", "test/cat"), "", {}),
    "unlabelled split": (TINY, "", {"split": "train"}),
    "the unlabelled split itself": (pictures("train/a", "train/b", "test/images"), "", {"split": "test"}),
    "a class that only val has": (pictures("train/b", "train/c", "val/a", "val/b"), "", {"split": "train"}),
    "val by its path": (PETS, "val", {}),
    "val by a glob": (PETS, "val/*/*.png", {}),
    "val as a list": (PETS, ["val/b", "val/c"], {}),
    "metadata without format": (PAIRS, "", {}),
    "second file": (PAIRS, "", {"format": "imagefolder"}),
    "file_rules=1": ({"a.parquet": "a.parquet", "a.parquet.old": "b.parquet"}, "", {"file_rules": 1}),
}
UNCHANGED = {
    "classes": (pictures("bullet_train", "test_tube"), "", {}),
    "train of several splits": (PETS, "", {"split": "train"}),
    "val of several splits": (PETS, "", {"split": "val"}),
    "train by its path": (PETS, "train", {}),
    "loose test files": (pictures("train/a", "train/b", "test"), "", {"split": "test"}),
    "captions": (
        {**pictures("a", "b"), "metadata.jsonl": lines(*({"file_name": name, "n": 1} for name in pictures("b", "a")))},
        "",
        {"format": "imagefolder"},
    ),
    "one split": ({"split=train/0.parquet": "a.parquet", "split=test/0.parquet": "b.parquet"}, "", {"split": "train"}),
}


def arguments(scenario, folder):
    files, source, options = scenario
    tables = {name: content for name, content in files.items() if isinstance(content, pa.Table)}
    file_scenarios.lay_out({name: files[name] for name in files if name not in tables}, folder)
    for name, table in tables.items():
        with pa.ipc.new_file(Path(folder, name), table.schema) as writer:
            writer.write_table(table)
    paths = [Path(folder, each) for each in source] if isinstance(source, list) else Path(folder, source)
    return {"source": paths, **options}


def loader(**arguments):
    return ArrowLoader(ArrowReader(**arguments).arrow_shuffle(), batch_size=2)


def values(batches):
    """A picture is known by its bytes, since its path differs from run to run."""
    rows = [row for batch in batches for row in batch.to_pylist()]
    return [{**row, "image": row["image"]["bytes"].decode()} if "image" in row else row for row in rows]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    saved = {}
    for name, scenario in {**CHANGED, **UNCHANGED}.items():
        with tempfile.TemporaryDirectory() as folder:
            os.environ["ARROWPIPES_CACHE"] = os.path.join(folder, ".cache")
            running = loader(**arguments(scenario, folder))
            batches = iter(running)
            next(batches)
            saved[name] = {"state": running.state_dict(), "after": values(batches)}
    (GOLDEN / "states-v2.json").write_text(
        "{\n" + ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in saved.items()) + "\n}\n"
    )
