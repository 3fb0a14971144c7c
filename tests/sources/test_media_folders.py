"""Folders of images and clips."""

import json
import os
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from media_helpers import recorded, saved
from PIL import Image
from pyarrow.fs import LocalFileSystem
from servers import S3Server

from arrowpipes import ArrowLoader, ArrowReader

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "error::UserWarning")


def grey(level):
    return saved(np.full((4, 6, 3), level, np.uint8))


def lay_out(root, *names):
    """Each image's grey level is its place among the names."""
    for level, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(grey(level))
    return root


def rows_of(pipe):
    return [row for table in pipe for row in table.to_pylist()]


def labelled(source, **options):
    return [
        (os.path.basename(row["image"]["path"]), row.get("label")) for row in rows_of(ArrowReader(source, **options))
    ]


def class_names(pipe):
    return json.loads(pipe.peek().schema.metadata[b"huggingface"])["info"]["features"]["label"]["names"]


def test_classes_are_numbered_by_sorted_name_and_decoded_unasked(tmp_path):
    lay_out(tmp_path, "dog/a.png", "10/b.PNG", "9/deep/c.png", "Zebra/_DSC1.png", "dog/.hidden.png", ".git/x.png")
    (tmp_path / "README.md").write_text("notes")
    reader = ArrowReader(tmp_path)
    assert labelled(tmp_path) == [("b.PNG", 0), ("c.png", 1), ("_DSC1.png", 2), ("a.png", 3)]
    assert class_names(reader) == ["10", "9", "Zebra", "dog"]
    batch = reader.arrow_decode().arrow_batch(4).arrow_to_tensor().peek()
    assert batch["image"].shape == (4, 3, 4, 6)
    assert batch["image"][:, 0, 0, 0].tolist() == [1, 2, 3, 0]
    assert reader.locate(3) == (str(tmp_path / "dog/a.png"), 0)
    assert "4 files" in repr(reader) and f"paths: {tmp_path}" in repr(reader)


def test_datasets_takes_the_columns_for_its_own(tmp_path):
    import datasets

    dataset = datasets.Dataset(ArrowReader(lay_out(tmp_path, "cat/a.png", "dog/b.png")).peek())
    assert dataset.features["label"].names == ["cat", "dog"]
    assert dataset[1]["image"].size == (6, 4)


def test_clips(tmp_path):
    for name, frames in {"no/a.flac": 100, "yes/b.wav": 300}.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_bytes(recorded(np.zeros(frames), format=name.partition(".")[2].upper()))
    rows = rows_of(ArrowReader(tmp_path).arrow_decode(mono=True))
    assert [(len(row["audio"]), row["label"]) for row in rows] == [(100, 0), (300, 1)]
    lay_out(tmp_path, "cover.png")
    with pytest.raises(ValueError, match='format="audiofolder" or format="imagefolder"'):
        ArrowReader(tmp_path)
    assert len(rows_of(ArrowReader(tmp_path, format="audiofolder"))) == 2


def test_globs_lists_and_wrapping_folders_give_the_same_labels(tmp_path):
    lay_out(tmp_path, "set/images/cat/a.png", "set/images/dog/b.png")
    images = tmp_path / "set/images"
    for source in (tmp_path, images, f"{images}/*/*.png", sorted(images.glob("*/*")), sorted(images.iterdir())):
        assert labelled(source) == [("a.png", 0), ("b.png", 1)]
    assert ArrowReader(images / "cat").peek().schema.names == ["image"]
    assert ArrowReader(images / "cat/a.png").peek().schema.names == ["image"]


def test_splits_share_their_classes_numbers(tmp_path):
    lay_out(tmp_path, "train/cat/a.png", "train/dog/test_1.png", "val/dog/c.png", "test/d.png")
    assert labelled(tmp_path, split="train") == [("a.png", 0), ("test_1.png", 1)]
    assert labelled(tmp_path, split="val") == [("c.png", 1)]
    assert labelled(tmp_path, split="test") == [("d.png", None)]
    assert labelled(tmp_path / "train", split="train") == labelled(tmp_path, split="train")
    with pytest.raises(ValueError, match=r"splits \['test', 'train', 'val'\]"):
        ArrowReader(tmp_path)
    with pytest.raises(ValueError, match="no split 'dev'"):
        ArrowReader(tmp_path, split="dev")


@pytest.mark.parametrize(
    "names",
    [
        ["bus", "test_tube", "train"],
        ["bullet_train", "test_tube"],
        ["bullet_train", "steam_train"],
        ["invalid", "valid"],
    ],
)
def test_classes_that_look_like_splits(tmp_path, names):
    reader = ArrowReader(lay_out(tmp_path, *(f"{name}/a.png" for name in names)))
    assert (class_names(reader), len(reader)) == (names, len(names))


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("seg_train/{}", "seg_test/{}"),
        ("seg_train/seg_train/{}", "seg_test/seg_test/{}"),
        ("Train/{}", "Test1/{}"),
        ("train_data/images/{}", "test/{}/images"),
        ("split=train/{}", "split=test/{}"),
        ("{}/train", "{}/test"),
        ("{}", "test/{}"),
    ],
)
def test_splits_are_neither_mixed_nor_classes(tmp_path, train, test):
    lay_out(tmp_path, f"{train.format('cat')}/a.png", f"{train.format('dog')}/b.png", f"{test.format('dog')}/c.png")
    with pytest.raises(ValueError, match=r"has the splits .*split="):
        ArrowReader(tmp_path)
    assert labelled(tmp_path, split="train") == [("a.png", 0), ("b.png", 1)]
    assert labelled(tmp_path, split="test") == [("c.png", 1)]
    for source, split in ((tmp_path, "all"), (list(tmp_path.rglob("*.png")), None)):
        assert sorted(labelled(source, split=split)) == [("a.png", 0), ("b.png", 1), ("c.png", 1)]


def test_a_test_folder_among_loose_files(tmp_path):
    lay_out(tmp_path, "a.png", "test/b.png")
    with pytest.raises(ValueError, match="has the splits"):
        ArrowReader(tmp_path)
    assert labelled(tmp_path, split="train") == [("a.png", None)]


def test_splits_with_names_of_ones_own(tmp_path):
    lay_out(tmp_path, "fit/cat/a.png", "fit/dog/b.png", "check/dog/c.png", "plots/x/d.png", "plots/y/e.png")
    assert labelled(tmp_path, split="check") == [("c.png", 1)]


@pytest.mark.parametrize("filesystem", [None, LocalFileSystem()], ids=["local", "ranged"])
def test_the_training_split_numbers_the_classes(tmp_path, filesystem):
    training = ["train/b/images/b.png", "train/c/images/c.png", "train/d/images/d.png"]
    lay_out(tmp_path, *training, "val/a/a.png", "val/d/d.png", "test/Unknown/x.png")
    (tmp_path / "train/bb").mkdir()
    expected = {
        "train": [("b.png", 0), ("c.png", 1), ("d.png", 2)],
        "val": [("a.png", 3), ("d.png", 2)],
        "test": [("x.png", None)],
    }
    for split, rows in expected.items():
        assert labelled(tmp_path, split=split, filesystem=filesystem) == rows
        for source in (tmp_path / split, f"{tmp_path}/{split}/**/*.png"):
            assert labelled(source, filesystem=filesystem) == rows
    assert labelled(sorted(tmp_path.glob("val/*/*"))) == labelled(sorted(tmp_path.glob("val/*"))) == expected["val"]
    every_row = sorted(row for rows in expected.values() for row in rows)
    assert sorted(labelled(tmp_path, split="all")) == sorted(labelled(sorted(tmp_path.iterdir()))) == every_row


def test_some_classes_of_each_split_are_numbered_alike(tmp_path):
    lay_out(tmp_path, *(f"{split}/{name}/{name}.png" for split in ("train", "val") for name in "abc"))
    assert labelled(f"{tmp_path}/val/[bc]/*") == labelled(f"{tmp_path}/train/[bc]/*") == [("b.png", 0), ("c.png", 1)]


def test_classes_may_be_given(tmp_path):
    lay_out(tmp_path, "test/a.png", "train/b.png")
    assert labelled(tmp_path, classes=["train", "bus", "test"]) == [("a.png", 2), ("b.png", 0)]
    assert labelled(tmp_path, classes=False, split="all") == [("a.png", None), ("b.png", None)]
    with pytest.raises(ValueError, match=r"classes= must name every class.*\['test'\]"):
        ArrowReader(tmp_path, classes=["train"])
    for classes in ("train", [], ["a", "a"], True):
        with pytest.raises((TypeError, ValueError), match="classes must"):
            ArrowReader(tmp_path, classes=classes)


def test_what_is_left_out_is_named(tmp_path):
    lay_out(tmp_path, "cat/a.png", "dog/b.png", "preview.png")
    with pytest.warns(UserWarning, match=r"beside the folders.*preview\.png"):
        assert len(labelled(tmp_path)) == 2
    (tmp_path / "preview.png").rename(tmp_path / "cat/c.raw")
    with pytest.warns(UserWarning, match=r"Ignored 1 files.*c\.raw"):
        assert len(labelled(tmp_path)) == 2


def test_metadata_adds_columns_but_other_tables_are_the_data(tmp_path):
    lay_out(tmp_path, "cat/a.png", "dog/b.png")
    (tmp_path / "metadata.csv").write_text("file_name,caption\ndog/b.png,barks\n./cat\\a.png,purrs\n")
    assert ArrowReader(tmp_path, format="csv").peek().schema.names == ["file_name", "caption"]
    rows = rows_of(ArrowReader(tmp_path))
    assert [(row["image"]["bytes"], row["label"], row["caption"]) for row in rows] == [
        (grey(0), 0, "purrs"),
        (grey(1), 1, "barks"),
    ]
    chosen = ArrowReader(tmp_path, format="imagefolder", columns=["caption"], filter=pc.field("label") == 1)
    assert rows_of(chosen) == [{"caption": "barks"}]
    (tmp_path / "metadata.csv").write_text("id,caption\nb,barks\n")
    assert rows_of(ArrowReader(tmp_path)) == [{"id": "b", "caption": "barks"}]


def describe(root, *rows):
    (root / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))


def test_more_columns_that_name_files(tmp_path):
    lay_out(tmp_path, "photos/a.png", "photos/b.png", "masks/a.png", "views/0.png", "views/1.png")
    first = {"mask_file_name": "masks/a.png", "view_file_names": ["views/1.png", "views/0.png"]}
    describe(
        tmp_path,
        {"file_name": "photos/b.png", "old_file_name": "IMG_2.png"},
        {"file_name": "photos/a.png", "old_file_name": "IMG_1.png", **first},
    )
    reader = ArrowReader(tmp_path)
    assert reader.schema.names == ["image", "mask", "view", "old_file_name"]
    a, b = rows_of(reader)
    assert [file["bytes"] for file in (a["image"], a["mask"], *a["view"])] == [grey(0), grey(2), grey(4), grey(3)]
    assert (b["image"]["bytes"], b["mask"], b["view"]) == (grey(1), None, None)
    assert reader.take([1, 0]).to_pylist() == [b, a]
    decoded = rows_of(reader.arrow_decode())[0]
    assert (np.shape(decoded["mask"]), np.shape(decoded["view"])) == ((3, 4, 6), (2, 3, 4, 6))
    describe(tmp_path, *({"a_file_name": "photos/a.png", "b_file_name": f"views/{n}.png"} for n in (0, 9)))
    with pytest.raises(FileNotFoundError, match=r"row 1 names 'views/9\.png'"):
        ArrowReader(tmp_path)


def test_pairs_have_the_rows_and_columns_of_datasets(tmp_path, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)  # Else it reports each load to a server.
    root = lay_out(tmp_path / "pairs", "in/0.png", "in/1.png", "out/0.png", "out/1.png")
    describe(root, *({"in_file_name": f"in/{n}.png", "out_file_name": f"out/{n}.png", "n": n} for n in (1, 0)))
    theirs = datasets.load_dataset("imagefolder", data_dir=str(root), cache_dir=str(tmp_path / "cache"))["train"]
    ours = datasets.Dataset(pa.concat_tables(ArrowReader(root)))
    assert ours.features == theirs.features
    assert [(row["n"], row["in"].tobytes(), row["out"].tobytes()) for row in ours] == [
        (row["n"], row["in"].tobytes(), row["out"].tobytes()) for row in theirs
    ]


def test_metadata_for_each_split_or_for_all(tmp_path):
    lay_out(tmp_path, "train/a.png", "train/b.png", "test/c.png")
    lines = [
        {"file_name": name, "label": label, "box": [1, 2]} for name, label in zip(["b.png", "a.png", "a.png"], "xyz")
    ]
    (tmp_path / "train/metadata.jsonl").write_text("\n".join(map(json.dumps, lines)))
    (tmp_path / "test/metadata.jsonl").write_text('{"file_name": "c.png", "label": "w"}')
    options = {"format": "imagefolder", "split": "train"}
    assert labelled(tmp_path, **options) == [("a.png", "y"), ("a.png", "z"), ("b.png", "x")]
    for path in tmp_path.glob("*/metadata.jsonl"):
        path.unlink()
    table = pa.table({"file_name": ["test/c.png", "train/b.png", "train/a.png"], "label": [5, 6, 7]})
    pq.write_table(table, tmp_path / "metadata.parquet")
    assert labelled(tmp_path, **options) == [("a.png", 7), ("b.png", 6)]


def test_a_readme_says_which_images_make_a_split(tmp_path):
    lay_out(tmp_path, "fit/a.png", "later/b.png", "figure.png")
    describe(tmp_path / "fit", {"file_name": "a.png", "label": "x"})
    files = [{"split": "train", "path": "fit/**"}, {"split": "test", "path": "later/**"}]
    (tmp_path / "README.md").write_text(f"---\nconfigs: {json.dumps([{'data_files': files}])}\n---\n")
    assert labelled(tmp_path, split="train") == [("a.png", "x")]
    assert [name for name, _ in labelled(tmp_path, split="test")] == ["b.png"]


def test_metadata_that_does_not_fit(tmp_path):
    lay_out(tmp_path, "images/a.png", "images/b.png")
    metadata = tmp_path / "metadata.csv"
    metadata.write_text("file_name,n\nimages/a.png,1\n../outside.png,2\n")
    with pytest.raises(FileNotFoundError, match=r"metadata\.csv, row 1 names '\.\./outside\.png'.*on_bad_file"):
        ArrowReader(tmp_path, format="imagefolder")
    with pytest.warns(UserWarning, match="Skipped 1 rows"), pytest.warns(UserWarning, match=r"b\.png, so their"):
        reader = ArrowReader(tmp_path, format="imagefolder", on_bad_file="skip", columns=["n"])
    assert rows_of(reader) == [{"n": 1}, {"n": None}]
    assert len(reader.skipped) == 1
    metadata.write_text("name,n\nimages/a.png,1\n")
    with pytest.raises(ValueError, match=r"metadata\.csv needs a column 'file_name'"):
        ArrowReader(tmp_path, format="imagefolder")


def test_errors_name_the_file(tmp_path):
    lay_out(tmp_path, "cat/a.png", "dog/b.png")
    (tmp_path / "dog/b.png").write_bytes(b"")
    reader = ArrowReader(tmp_path)
    with pytest.raises(ValueError, match=r"dog/b\.png"):
        rows_of(reader.arrow_decode())
    (tmp_path / "dog/b.png").write_bytes(grey(1))
    with pytest.raises(OSError, match=r"dog/b\.png has changed"):
        rows_of(reader)
    (tmp_path / "dog/b.png").unlink()
    with pytest.raises(OSError, match=r"dog/b\.png has been removed"):
        rows_of(reader)
    with pytest.raises(FileNotFoundError, match="no audio files"):
        ArrowReader(tmp_path, format="audiofolder")
    pq.write_table(pa.table({"x": [1]}), tmp_path / "x.parquet")
    with pytest.raises(ValueError, match="can't mix"):
        ArrowReader([tmp_path / "x.parquet", tmp_path / "cat"])


def test_names_that_are_not_utf8(tmp_path):
    lay_out(tmp_path, os.fsdecode(b"caf\xe9/\xff.png"), "tea/a.png")
    assert labelled(tmp_path) == [("\\xff.png", 0), ("a.png", 1)]


def test_a_state_resumes_in_a_moved_folder_on_other_workers(tmp_path):
    def loader(root, workers):
        pipe = ArrowReader(root).arrow_shuffle(32).arrow_decode().arrow_batch(8).arrow_to_tensor()
        return ArrowLoader(pickle.loads(pickle.dumps(pipe)), num_workers=workers)

    first = loader(lay_out(tmp_path / "a", *(f"{number // 20}/{number}.png" for number in range(100))), 0)
    batches = iter(first)
    seen = [next(batches) for _ in range(5)]
    second = loader((tmp_path / "a").rename(tmp_path / "b"), 2)
    second.load_state_dict(first.state_dict())
    seen += list(second)
    pairs = [pair for batch in seen for pair in zip(batch["image"][:, 0, 0, 0].tolist(), batch["label"].tolist())]
    assert sorted(pairs) == [(number, number // 20) for number in range(100)]
    (tmp_path / "b/0/0.png").rename(tmp_path / "b/1/0.png")
    with pytest.raises(ValueError, match="state"):
        loader(tmp_path / "b", 0).load_state_dict(first.state_dict())


def test_a_remote_folder():
    with S3Server() as server:
        server.put("pets/cat/a.png", grey(0))
        server.put("pets/dog/b.png", grey(1))
        server.put("pets/metadata.csv", b"file_name,n\ncat/a.png,3\ndog/b.png,4\n")
        rows = rows_of(ArrowReader("s3://bucket/pets", format="imagefolder", storage_options=server.options))
    assert [(row["image"]["bytes"], row["label"], row["n"]) for row in rows] == [(grey(0), 0, 3), (grey(1), 1, 4)]


def test_a_lone_json_file_is_read_with_a_word_of_the_images(tmp_path):
    (lay_out(tmp_path, "cat/a.png", "dog/b.png") / "boxes.json").write_text('[{"mean": 3}]')
    with pytest.warns(UserWarning, match=r'Only .*boxes\.json is read.*format="imagefolder"'):
        assert rows_of(ArrowReader(tmp_path)) == [{"mean": 3}]


def test_a_table_of_labels_beside_the_folders_of_the_splits(tmp_path):
    (lay_out(tmp_path, "train/a.png", "test/b.png") / "labels.csv").write_text("id,age\na,3\n")
    with pytest.raises(ValueError, match=r'labels\.csv.*format="imagefolder".*leave split= out'):
        ArrowReader(tmp_path, split="train")
    with pytest.warns(UserWarning, match=r"labels\.csv"):
        assert len(ArrowReader(tmp_path, split="train", format="imagefolder")) == 1
    (tmp_path / "labels.csv").rename(tmp_path / "train.csv")
    assert rows_of(ArrowReader(tmp_path, split="train")) == [{"id": "a", "age": 3}]


def test_splits_whose_word_begins_at_a_capital(tmp_path):
    for folder in "imgTrain/cat", "imgTrain/dog", "imgTest/dog":
        (tmp_path / folder).mkdir(parents=True)
        Image.new("RGB", (4, 4)).save(tmp_path / folder / "1.png")
    with pytest.raises(ValueError, match="split="):
        ArrowReader(tmp_path)
    assert ArrowReader(tmp_path, split="train").peek()["label"].to_pylist() == [0, 1]
    for reader in ArrowReader(tmp_path, split="test"), ArrowReader(tmp_path / "imgTest"):
        assert reader.peek()["label"].to_pylist() == [1]


def test_images_that_cant_be_decoded_are_not_passed_over(tmp_path):
    lay_out(tmp_path, "cat/a.png", "dog/b.JPG", "dog/c.HEIC")
    with pytest.raises(ValueError, match=r"1 images of a kind .*c\.HEIC.*glob FOLDER/\*\*/\*\.\{JPG,png\}"):
        ArrowReader(tmp_path)
    assert labelled(f"{tmp_path}/**/*.{{JPG,png}}") == [("a.png", 0), ("b.JPG", 1)]
