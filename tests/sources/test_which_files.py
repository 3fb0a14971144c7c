"""Folders as people really keep them give the right rows, or a message that names the cause."""

import glob
import json
import os

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from pyarrow.fs import LocalFileSystem
from sources_helpers import read, write

from arrowpipes import ArrowReader
from arrowpipes._sources.opening import open_source

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
stores = pytest.mark.parametrize("filesystem", [None, LocalFileSystem()], ids=["local", "ranged"])


def numbered(folder, *names):
    return [write(folder / name, {"x": [number]}) for number, name in enumerate(names)]


def xs(source, **options):
    return sorted(read(source, **options)["x"].to_pylist())


@pytest.mark.parametrize(
    ("train", "held_out", "name"),
    [
        ("train_data/a.parquet", "test_data/a.parquet", "test"),
        ("train.parquet/part-0.parquet", "test.parquet/part-0.parquet", "test"),
        ("default/partial-train/0000.parquet", "default/partial-validation/0000.parquet", "validation"),
        ("train/a.parquet", "holdout/a.parquet", "holdout"),
        ("train.parquet", "held_out.parquet", "held_out"),
        ("my-train/a.parquet", "my-dev/a.parquet", "dev"),
        ("trainset/a.parquet", "evalset/a.parquet", "eval"),
        ("TrainData/a.parquet", "TestData/a.parquet", "test"),
        ("fraudTrain.parquet", "fraudTest.parquet", "test"),
        ("KDDTrain+.parquet", "KDDTest+.parquet", "test"),
        ("drugsComTrain_raw.parquet", "drugsComTest_raw.parquet", "test"),
        ("SemEvalTrain.parquet", "SemEvalDev.parquet", "dev"),
        ("SemEval_train.parquet", "SemEval_test.parquet", "test"),
        ("rows(train).parquet", "rows(test).parquet", "test"),
        ("train2017/a.parquet", "val2017/a.parquet", "val"),
        ("train_val_split_train.parquet", "train_val_split_val.parquet", "val"),
        ("train_eval_rows.parquet", "test_eval_rows.parquet", "test"),
        ("train_test_split/train.parquet", "train_test_split/test.parquet", "test"),
        ("dev/train.parquet", "dev/test.parquet", "test"),
        ("train/train.parquet", "test/train.parquet", "test"),
        ("train_data/train-00000-of-00001.parquet", "test_data/train-00000-of-00001.parquet", "test"),
    ],
)
def test_held_out_rows_stay_out(tmp_path, train, held_out, name):
    paths = numbered(tmp_path, train, held_out)
    with pytest.raises(ValueError, match=r"has the splits .*split="):
        open_source(tmp_path)
    for source in (tmp_path, paths, f"{tmp_path}/**/*.parquet"):
        assert (xs(source, split="train"), xs(source, split=name)) == ([0], [1])


def test_words_that_only_look_like_splits_are_not(tmp_path):
    numbered(tmp_path, "contest/a.parquet", "trains/values.parquet", "env=dev/latest.parquet", "env=prod/a.parquet")
    assert xs(tmp_path) == [0, 1, 2, 3]


@pytest.mark.parametrize("held_out", ["test.parquet", "rows_test.parquet", "test/0.parquet", "split=test/0.parquet"])
def test_a_held_out_split_beside_unnamed_files(tmp_path, held_out):
    numbered(tmp_path, "part-0.parquet", held_out)
    with pytest.raises(ValueError, match=r'split .test. .*\.parquet.*split="train".*split="all"'):
        open_source(tmp_path)
    assert [xs(tmp_path, split=split) for split in ("train", "test", "all")] == [[0], [1], [0, 1]]


@pytest.mark.parametrize("key", ["split", "set"])
def test_partitions_that_are_splits(tmp_path, key):
    numbered(tmp_path, f"{key}=train/day=1/train-0.parquet", f"{key}=test/day=1/test-0.parquet")
    for filter in (None, pc.field("day") == 1):
        with pytest.raises(ValueError, match=r"splits \['test', 'train'\]"):
            open_source(tmp_path, filter=filter)
    assert [xs(tmp_path, split=split) for split in ("train", "test", "all")] == [[0], [1], [0, 1]]
    assert pa.concat_tables(ArrowReader(tmp_path, filter=pc.field(key) != "test"))["x"].to_pylist() == [0]


def test_partitions_that_are_no_splits(tmp_path):
    numbered(tmp_path, "split=0/mode=train/a.parquet", "split=1/mode=bus/a.parquet")
    assert (xs(tmp_path), xs(tmp_path, split=1)) == ([0, 1], [1])


@pytest.mark.parametrize("split", [None, "train"])
def test_a_held_out_file_in_the_training_folder(tmp_path, split):
    numbered(tmp_path, "train/a.parquet", "train/test.parquet")
    with pytest.raises(ValueError, match=r"test\.parquet seems to be held out"):
        open_source(tmp_path, split=split)
    assert xs(f"{tmp_path}/train/**") == [0, 1]


@pytest.mark.parametrize(
    ("names", "split", "rows", "warning"),
    [
        (["train.parquet", "train_val.parquet", "test.parquet"], "train", [0], r"leaves out .*train_val\.parquet"),
        (["train_val.parquet", "test.parquet"], "train", [0], r"reads .*train_val\.parquet"),
        (["train/a.parquet", "train/blood_test.parquet"], "train", [0, 1], r"reads .*test\.parquet"),
        (["train/a.parquet", "train/blood_test.parquet"], None, [0, 1], r"test\.parquet may be of another split"),
        (["train.parquet", "more.parquet"], None, [0, 1], "beside files that name none"),
        (["en/train.parquet", "en/test.parquet", "de/train.parquet"], "en", [0, 1], r"\['test', 'train'\]"),
    ],
)
def test_doubtful_names_are_reported(tmp_path, names, split, rows, warning):
    numbered(tmp_path, *names)
    with pytest.warns(UserWarning, match=warning):
        assert xs(tmp_path, split=split) == rows


def test_a_partition_outweighs_the_file_name(tmp_path):
    numbered(tmp_path, "split=train/train-00000-of-00001.parquet", "split=test/train-00000-of-00001.parquet")
    assert xs(tmp_path, split="train") == [0]


def card(folder, *configs):
    folder.mkdir(exist_ok=True)
    (folder / "README.md").write_text(f"---\nlicense: mit\nconfigs: {json.dumps(configs)}\n---\n# Title\n---\n")


def config(name, **splits):
    return {"config_name": name, "data_files": [{"split": split, "path": path} for split, path in splits.items()]}


@stores
def test_a_readme_defines_configs_and_splits(tmp_path, filesystem):
    repo = tmp_path / "[repo]"
    numbered(repo, "fit/a.parquet", "fit/b.parquet", "later/a.parquet", "de/train.parquet", "de/test.parquet")
    english = config("en", train=["fit/*", "./fit/a.parquet"], test="later/**")
    others = {"config_name": "de", "data_dir": "de"}, {"config_name": 2024, "data_files": "later/*.parquet"}
    card(repo, english, *others)
    with pytest.raises(ValueError, match=r"configs \['en', 'de', '2024'\]. Choose one with config="):
        open_source(repo, split="train", filesystem=filesystem)
    chosen = {
        ("en", "train"): [0, 1],
        ("en", "test"): [2],
        ("en", "all"): [0, 1, 2],
        ("de", "test"): [4],
        (2024, None): [2],
        (2024, "train"): [2],
    }
    for (name, split), rows in chosen.items():
        assert xs(repo, config=name, split=split, filesystem=filesystem) == rows
    card(repo, {**english, "default": True}, *others)
    assert xs(repo, split="train", filesystem=filesystem) == [0, 1]
    for options, message in [({}, r"splits \['train', 'test'\]"), ({"config": "fr"}, "no config 'fr'")]:
        with pytest.raises(ValueError, match=message):
            open_source(repo, filesystem=filesystem, **options)


def test_a_repository_that_was_fetched_in_part(tmp_path):
    numbered(tmp_path, "data/train-0.parquet")
    card(tmp_path, config("default", train="data/train-*", test="data/test-*"), config("big", train="big/*"))
    assert xs(tmp_path) == [0]
    with pytest.raises(FileNotFoundError, match="data/test-"):
        open_source(tmp_path, split="test")
    with pytest.raises(ValueError, match="'big' files that are not there"):
        open_source(tmp_path, config="big")
    card(tmp_path, config("default", train="*.csv"))
    with pytest.warns(UserWarning, match="chosen by their names"):
        assert xs(tmp_path) == [0]


def test_a_config_without_a_readme_is_a_folder(tmp_path):
    numbered(tmp_path, "en/train/0000.parquet", "de/train/0000.parquet")
    (tmp_path / "README.md").write_text("---\nconfigs:\n- en\n- de\n---\n")
    assert xs(tmp_path, config="de") == [1]
    for source, name in [(tmp_path, "fr"), (tmp_path / "en", ".."), (f"{tmp_path}/*/*/*", "en")]:
        with pytest.raises(ValueError, match="config"):
            open_source(source, config=name)


@pytest.mark.parametrize(
    ("configs", "message"),
    [
        ('[{data_files: "../*.parquet"}]', "outside the repository"),
        ("[{data_dir: /etc}]", "outside the repository"),
        ("[{data_files: [{split: train}]}]", "lacks 'path'"),
        ("[{data_files: [3]}]", "a path is a int"),
        ("[{a: b", "Cannot read the configs"),
    ],
)
def test_a_bad_readme_is_named(tmp_path, configs, message):
    numbered(tmp_path, "a.parquet")
    (tmp_path / "README.md").write_text(f"---\nconfigs: {configs}\n---\n")
    with pytest.raises(ValueError, match=rf"{message}.*pass the glob"):
        open_source(tmp_path)
    assert xs(f"{tmp_path}/**") == [0]


@stores
@pytest.mark.parametrize(
    ("log", "name"),
    [("_delta_log/0.json", "Delta Lake"), ("metadata/v1.metadata.json", "Iceberg"), (".hoodie/a.commit", "Hudi")],
)
def test_a_table_above_or_below_is_refused(tmp_path, filesystem, log, name):
    numbered(tmp_path, "train/t/data/day=1/a.parquet", f"train/t/{log}", "test/a.parquet")
    for folder in ("train", "train/t/data", "train/t/data/day=1"):
        with pytest.raises(ValueError, match=rf"the {name} table .*/train/t, .*replaced rows"):
            open_source(tmp_path / folder, filesystem=filesystem)
    with pytest.raises(ValueError, match=name):
        open_source(tmp_path, split="train", filesystem=filesystem)
    with pytest.raises(ValueError, match=name):
        open_source([tmp_path / "train/t", tmp_path / "test"], filesystem=filesystem)
    assert xs(tmp_path, split="test", filesystem=filesystem) == [2]


def test_a_tables_files_are_read_when_named(tmp_path):
    path, _ = numbered(tmp_path, "a.parquet", ".hoodie/a.commit")
    with pytest.raises(ValueError, match="Hudi tables are not read"):
        open_source(tmp_path)
    for source, format in (([path], None), (f"{tmp_path}/*.parquet", "parquet")):
        with pytest.warns(UserWarning, match="Hudi table"):
            assert xs(source, format=format) == [0]


def test_a_glob_gives_no_rows_that_a_table_has_deleted(tmp_path):
    deltalake = pytest.importorskip("deltalake")
    deltalake.write_deltalake(tmp_path, pa.table({"x": [0, 1]}))
    deltalake.DeltaTable(tmp_path).delete("x = 0")
    with pytest.raises(ValueError, match=r'glob matches files of the Delta Lake table.*own folder.*format="parquet"'):
        xs(f"{tmp_path}/*.parquet")
    assert xs(tmp_path) == [1]


def test_saved_data_sets_at_any_depth(tmp_path):
    datasets = pytest.importorskip("datasets")
    splits = {name: datasets.Dataset.from_dict({"x": [value]}) for name, value in [("fit", 1), ("check", 2)]}
    datasets.DatasetDict(splits).save_to_disk(tmp_path / "deep" / "en")
    fit = datasets.load_from_disk(tmp_path / "deep" / "en")["fit"]
    fit.map(lambda row: {"x": 10})
    fit.map(lambda row: {"x": 20}, cache_file_name=str(tmp_path / "deep/en/fit/mapped.arrow"))
    assert xs(tmp_path, split="fit") == [1]
    assert xs(tmp_path / "deep" / "en", split="all") == [1, 2]
    with pytest.raises(ValueError, match=r"splits \['check', 'fit'\]"):
        open_source(tmp_path)
    with pytest.warns(UserWarning, match=r"Ignored .*cache-"):
        assert xs(f"{tmp_path}/**/fit/[cd]*.arrow") == [1]


@pytest.mark.parametrize(
    "names",
    [
        ["train-00000-of-00001.parquet", "train-00000-of-00002.parquet", "train-00001-of-00002.parquet"],
        ["train-00000-of-00001-0123456789abcdef.parquet", "train-00000-of-00001-fedcba9876543210.parquet"],
        ["c4.00000-of-00001.parquet", "c4.00001-of-00002.parquet"],
    ],
)
def test_shards_of_two_uploads(tmp_path, names):
    numbered(tmp_path, *names)
    with pytest.raises(ValueError, match=r"shards of two uploads.*glob"):
        open_source(tmp_path)
    with pytest.warns(UserWarning, match="shards of two uploads"):
        assert len(xs(f"{tmp_path}/*.parquet")) == len(names)


def test_each_shard_of_one_upload_has_its_own_fingerprint(tmp_path):
    names = ["train-00000-of-00002-0123456789abcdef.parquet", "train-00001-of-00002-fedcba9876543210.parquet"]
    numbered(tmp_path, *names, "more/train-00000-of-00001.parquet")
    assert xs(tmp_path) == [0, 1, 2]


@pytest.mark.parametrize(
    "name",
    ["a.parquet.old", "b.parquet._COPYING_", "a.parquet~", "a.parquet.1", "a.parquet.6eF5b1dA", "v.old/a.parquet"],
)
def test_leftovers_are_left_out(tmp_path, name):
    _, leftover = numbered(tmp_path, "a.parquet", name)
    for source in (tmp_path, f"{tmp_path}/**"):
        with pytest.warns(UserWarning, match="Ignored .*leftover"):
            assert xs(source) == [0]
    assert xs(leftover) == [1]


def test_unusual_endings_are_data_where_they_copy_nothing(tmp_path):
    numbered(tmp_path, "a.parquet.gzip", "b.parquet.0", "b.parquet.1", "c.old")
    assert (xs(f"{tmp_path}/*.parquet.*"), xs(f"{tmp_path}/*.old")) == ([0, 1, 2], [3])


def test_a_file_named_twice_is_read_twice_with_a_warning(tmp_path):
    data = tmp_path / "data"
    first, _ = numbered(data, "a.parquet", "b.parquet")
    os.symlink(data, tmp_path / "latest")
    for source in ([first, data], [f"{data}/a*", f"{data}/*.parquet"], [data, tmp_path / "latest/a.parquet"]):
        with pytest.warns(UserWarning, match=r"names \S*a\.parquet more than once"):
            assert xs(source) == [0, 0, 1]
    write(data / "a (1).parquet", {"x": [0]})
    with pytest.raises(ValueError, match=r"a \(1\)\.parquet may be a copy.*pass a glob"):
        xs(data)
    with pytest.warns(UserWarning, match=r"a \(1\)\.parquet may be a copy"):
        assert xs(f"{data}/*.parquet") == [0, 0, 1]


def test_a_file_that_shares_no_column(tmp_path):
    data = write(tmp_path / "rows.parquet", {"x": [1], "__index_level_0__": [0]})
    stats = write(tmp_path / "stats.parquet", {"mean": [0.5], "__index_level_0__": [0]})
    with pytest.raises(ValueError, match=r"shares no column with .*columns="):
        open_source(tmp_path)
    with pytest.warns(UserWarning, match=r"Ignored .*stats\.parquet"):
        assert xs(tmp_path, columns=["x"]) == [1]
    for source in ([data, stats], f"{tmp_path}/*"):
        with pytest.warns(UserWarning, match="shares no column"):
            assert read(source)["x"].to_pylist() == [1, None]


def test_txt_files_are_data_where_they_are_named_or_alone(tmp_path):
    for name, text in {"2.txt": "a\nb\n", "10.TXT": "c\n", "README.txt": "notes\n"}.items():
        (tmp_path / name).write_text(text)
    assert read(tmp_path)["text"].to_pylist() == ["a", "b", "c"]
    numbered(tmp_path, "a.parquet")
    with pytest.warns(UserWarning, match="Ignored 2 files"):
        assert xs(tmp_path) == [0]
    assert read(tmp_path, format="txt")["text"].to_pylist() == ["a", "b", "c"]
    for source in (tmp_path / "2.txt", f"{tmp_path}/*.txt"):
        assert read(source)["text"].to_pylist() == ["a", "b"]
    (tmp_path / "a.parquet").rename(tmp_path / "a.npy").write_bytes(b"\x93NUMPY")
    with pytest.raises(FileNotFoundError, match="pass format="):
        open_source(tmp_path)


def test_tables_in_meta_describe_the_data(tmp_path):
    write(tmp_path / "data" / "a.parquet", {"x": [1], "task": [0]})
    tasks = write(tmp_path / "meta" / "tasks.parquet", {"task": [0], "name": ["lift"]})
    (tmp_path / "meta" / "episodes.jsonl").write_text('{"episode": 0}')
    with pytest.warns(UserWarning, match=r"episodes\.jsonl"), pytest.warns(UserWarning, match=r"tasks\.parquet"):
        assert read(tmp_path).to_pylist() == [{"x": 1, "task": 0}]
    assert read(tasks)["name"].to_pylist() == ["lift"]


def test_meta_may_be_a_name_like_any_other(tmp_path):
    write(tmp_path / "apple" / "a.parquet", {"x": [1], "y": [0]})
    write(tmp_path / "meta" / "a.parquet", {"x": [2], "y": [0], "z": [0]})
    assert xs(tmp_path) == [1, 2]


@pytest.mark.parametrize("shard", ["shard.00000.mds", "shard.00000.mds.zstd", "chunk-0-0.bin"])
def test_the_index_of_another_format_is_not_the_data(tmp_path, shard):
    (tmp_path / "index.json").write_text('{"version": 2, "shards": [{"samples": 9}]}')
    (tmp_path / shard).write_bytes(b"\x09\0\0\0rows")
    with pytest.raises(ValueError, match=rf"index\.json only describes files such as .*{shard}"):
        open_source(tmp_path)


@stores
def test_brackets_in_real_names(tmp_path, filesystem):
    numbered(tmp_path, "[raw]/k=1/a1.parquet", "[raw]/k=1/a2.parquet", "[raw]/k=1/[b].parquet")
    patterns = {
        "[raw]/*/a*": [0, 1],
        "[raw]/k=1/a[2-9].parquet": [1],
        "[raw]/k=[12]/a1*": [0],
        "[raw]/*/[b].parquet": [2],
        "**/[raw]/*/a1*": [0],
        f"{glob.escape('[raw]')}/*/a1*": [0],
    }
    for pattern, rows in patterns.items():
        assert xs(f"{tmp_path}/{pattern}", filesystem=filesystem) == rows
    assert read(f"{tmp_path}/[raw]/*/a1*", filesystem=filesystem).to_pylist() == [{"x": 0, "k": 1}]
    write(tmp_path / "r" / "k=1" / "a1.parquet", {"x": [9]})
    with pytest.warns(UserWarning, match="brackets"):
        assert xs(f"{tmp_path}/[raw]/*/a*", filesystem=filesystem) == [0, 1]
    assert xs(f"{tmp_path}/[rs]/*/a*", filesystem=filesystem) == [9]


def test_brackets_in_the_working_directory(tmp_path, monkeypatch):
    numbered(tmp_path, "run [1]/a.parquet")
    monkeypatch.chdir(tmp_path / "run [1]")
    assert xs("*.parquet") == [0]


def test_a_capital_within_a_name_alone_makes_no_split(tmp_path):
    for name in "HumanEval", "WebDev", "latest", "Contest", "mbpp":
        write(tmp_path / f"{name}.parquet", {"id": [1]})
    assert len(ArrowReader(tmp_path)) == 5
