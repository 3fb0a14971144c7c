"""What every pipe can do: read, pickle, describe itself, fail early and leave quietly."""

import copy
import pickle
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from sources_helpers import run_python, write
from stage_helpers import numbers, values, with_workers
from torch.utils.data import IterDataPipe, get_worker_info
from torch.utils.data.datapipes.iter import IterableWrapper

import arrowpipes
from arrowpipes import ArrowBatcher, ArrowPipe, ArrowReader, ArrowShuffler

TABLE = pa.table({"id": range(600), "tokens": [[n + 1] * (n % 5) for n in range(600)]})


@pytest.fixture
def path(tmp_path):
    return write(tmp_path / "data" / "a.parquet", TABLE, group=100)


def test_every_kind_of_source(path, tmp_path):
    files = [write(tmp_path / f"{kind}.arrow", TABLE, kind, 70) for kind in ("file", "stream")]
    for source in (
        path,
        str(path),
        path.parent,
        f"{path.parent}/*.parquet",
        [path],
        *files,
        TABLE,
        *TABLE.to_batches(),
    ):
        assert pa.concat_tables(ArrowReader(source)).to_pydict() == TABLE.to_pydict()
        assert pa.concat_tables(ArrowReader(source, columns=["id"])) == TABLE.select(["id"])


def test_one_row_group_feeds_every_worker(tmp_path):
    pipe = ArrowReader(write(tmp_path / "a.parquet", TABLE))
    tables = with_workers(pipe.arrow_map(lambda t: t.append_column("worker", [[get_worker_info().id] * len(t)])))
    assert values(tables) == list(range(600)) and values(tables, "worker") == [0] * 300 + [1] * 300


def every_stage(path, cache):
    reader = ArrowReader(path, filter=pc.field("id") > 9).arrow_map(copy.copy).arrow_cache(cache, key="1")
    rows = IterableWrapper(TABLE.to_pylist()).map(dict).arrow_encode()
    pipe = reader.arrow_split()[0].arrow_mux(
        rows, ArrowReader(TABLE).arrow_head(500), probabilities=[3, 2, 1], stopping_strategy="first_exhausted"
    )
    pipe = pipe.arrow_filter(pc.field("id") != 50).arrow_shuffle(200).arrow_repeat(2).arrow_rename(tokens="ids")
    return pipe.arrow_drop("id").arrow_pack("ids", 8).arrow_batch(16).arrow_pad("ids", length=9).arrow_to_tensor()


def test_pipes_pickle_under_fork_and_spawn(path, tmp_path):
    def ids(batches):
        return [batch["ids"].tolist() for batch in batches]

    pipe = every_stage(path, tmp_path / "cache")
    pipe.set_epoch(1)
    assert ids(pipe) == ids(pickle.loads(pickle.dumps(pipe))) == ids(copy.deepcopy(pipe)) != []
    forked = ids(with_workers(pipe, multiprocessing_context="fork"))
    assert len(forked) > 10 and ids(with_workers(pipe, multiprocessing_context="spawn")) == forked


def test_every_stage_is_a_datapipe_and_a_method_of_torchs_pipes():
    others = {"ArrowLoader", "ArrowDataset", "ArrowWriter", "Profile", "Source", "Stats", "View"}
    classes = set(arrowpipes.__all__) - others
    assert all(issubclass(getattr(arrowpipes, name), IterDataPipe) for name in classes)
    assert {name for name in vars(ArrowPipe) if name.startswith("arrow_")} < set(IterDataPipe.functions)
    by_class = ArrowBatcher(ArrowShuffler(numbers(50), 10, seed=2), 4)
    assert list(by_class) == list(numbers(50).arrow_shuffle(10, seed=2).arrow_batch(4))


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda path: ArrowReader(path.with_name("b.parquet")), FileNotFoundError, r"b\.parquet"),
        (lambda path: ArrowReader(path, columns=["token"]), ValueError, "'token'.*'tokens'"),
        (lambda path: ArrowReader(path, rank=1), ValueError, "rank and world_size together"),
        (lambda path: ArrowReader(path).arrow_shuffle(0), ValueError, "buffer_size must be at least 1"),
        (lambda path: ArrowReader(path).arrow_shuffle(9, buffer_bytes=9), ValueError, "not both"),
        (lambda path: ArrowReader(path).arrow_shuffle(seed=None), TypeError, "seed must be an integer"),
        (lambda path: ArrowReader(path).arrow_batch(2.5), TypeError, "batch_size must be an integer"),
        (lambda path: ArrowReader(path).arrow_map("id"), TypeError, "needs a function"),
        (lambda path: ArrowReader(path).arrow_to_tensor().arrow_select("id"), TypeError, "before arrow_to_tensor"),
        (lambda path: ArrowReader(path).arrow_mux(numbers(1), probabilities=0.5), TypeError, "one number for each"),
        (lambda path: ArrowReader(path).arrow_mux(numbers(1), [0.5, 0.5]), TypeError, "probabilities="),
    ],
)
def test_mistakes_fail_at_construction(path, build, error, message):
    with pytest.raises(error, match=message):
        build(path)


def test_repr_shows_the_chain(path):
    pipe = ArrowReader(path).arrow_shuffle(10).arrow_batch(4).arrow_pad("tokens").arrow_to_tensor()
    assert str(pipe) == (
        "ArrowReader(<1 file, 600 rows>).arrow_shuffle(10, seed=0).arrow_batch(4).arrow_pad(['tokens'], value=0)"
        ".arrow_to_tensor()"
    )


@pytest.mark.parametrize("shuffle", [True, False])
def test_peek_gives_the_next_item_and_advances_nothing(path, shuffle):
    pipe = ArrowReader(path).arrow_shuffle().arrow_pack("tokens", 7, strategy="best_fit").arrow_batch(9)
    pipe.set_shuffle(shuffle)
    for _ in range(2):
        assert pipe.peek() == pipe.peek() == next(iter(pipe))
    with pytest.raises(ValueError, match="nothing to peek at"):
        numbers(0).peek()


def test_a_profile_names_each_stage_and_advances_nothing(path):
    def build():
        return ArrowReader(path).arrow_shuffle().arrow_map(copy.copy).arrow_batch(50).arrow_pad("tokens")

    report = (pipe := build()).profile(None)
    assert report.items == 12 and pipe.profile(3).items == 3 and list(pipe) == list(build())
    for stage in ("read", "arrow_shuffle", "arrow_map(copy)", "arrow_pad"):
        assert stage in str(report)


def test_an_ordinary_chain_warns_of_nothing(path, tmp_path):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert list(every_stage(path, tmp_path / "cache"))


LEAVER = """
import sys
from torch.utils.data import DataLoader
from arrowpipes import ArrowLoader, ArrowReader

pipe = ArrowReader(sys.argv[1]).arrow_shuffle(50_000).arrow_repeat().arrow_batch(64).arrow_to_tensor()
workers = int(sys.argv[2])
left = [iter(DataLoader(pipe, batch_size=None, num_workers=workers)), iter(ArrowLoader(pipe, num_workers=workers))]
print(*(len(next(each)["id"]) for each in left))
"""


@pytest.mark.parametrize("workers", [0, 2])
def test_a_program_that_takes_one_batch_leaves_quietly(tmp_path, workers):
    path = write(tmp_path / "a.parquet", {"id": np.arange(0, 3_000_000), "x": np.arange(0, 3_000_000)}, group=100_000)
    done = run_python(LEAVER, path, workers)
    assert (done.returncode, done.stdout, done.stderr) == (0, "64 64\n", "")
