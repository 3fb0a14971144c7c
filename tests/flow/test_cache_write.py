"""`arrow_cache` and `write` in a chain."""

import threading
import time

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from sources_helpers import write
from stage_helpers import numbers, values, with_workers

from arrowpipes import ArrowReader, NestedEncoder
from arrowpipes._sources.files.source import FileSource

ID = pc.field("id")


@pytest.fixture
def path(tmp_path):
    return write(
        tmp_path / "a.parquet", {"id": range(1000), "ids": [[n + 1] * (n % 4) for n in range(1000)]}, group=100
    )


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


def plus(amount):
    return lambda table: {"id": pc.add(table["id"], amount)}


CHAINS = {
    "reader": lambda pipe: pipe,
    "map": lambda pipe: pipe.arrow_map(plus(5)),
    "pad": lambda pipe: pipe.arrow_pad("ids", length=4),
    "split": lambda pipe: pipe.arrow_split(0.3)[0],
    "filter": lambda pipe: pipe.arrow_filter((ID > 350) & (ID != 500)),
    "pack": lambda pipe: pipe.arrow_pack("ids", 10).arrow_rename(ids="id"),
}


@pytest.mark.parametrize("name", CHAINS)
def test_workers_fill_a_cache_that_spares_later_epochs_and_runs_all_reading(path, cache, monkeypatch, name):
    def build():
        return CHAINS[name](ArrowReader(path)).arrow_cache(cache, key="1").arrow_shuffle(200).arrow_batch(32)

    first, later, expected = with_workers(build()), build(), values(CHAINS[name](ArrowReader(path)))
    for method in ("open", "stream_together"):
        monkeypatch.setattr(FileSource, method, None)
    assert with_workers(later) == first
    assert sorted(values(first)) == sorted(values(later)) == sorted(expected)
    assert values(later) != values(later) and first[0].schema == later.schema


def test_a_cache_keeps_len(path, cache):
    assert len(ArrowReader(path).arrow_map(plus(1)).arrow_cache(cache, key="1").arrow_batch(300)) == 4


@pytest.mark.parametrize("name", ["reader", "map", "filter"])
def test_a_changed_file_is_noticed(tmp_path, cache, name):
    for ids in ([400, 600, 900], [400, 700, 900]):
        pipe = CHAINS[name](ArrowReader(write(tmp_path / "a.parquet", {"id": ids})))
        assert values(pipe.arrow_cache(cache, key="1")) == values(pipe)


def test_a_changed_chain_is_noticed(path, cache):
    reader, many = ArrowReader(path), list(range(0, 1000, 2))
    for pipe in (
        reader,
        ArrowReader(path, columns=["id"]),
        *(ArrowReader(path, filter=wanted) for wanted in (ID != 1, ID != 2)),
        *(reader.arrow_filter(wanted) for wanted in (ID != 1, ID != 2)),
        *(reader.arrow_filter(ID.isin([*many[:250], odd, *many[250:]])) for odd in (501, 503)),
        *(reader.arrow_pad("ids", length=4, value=value) for value in (0, -1)),
        *(reader.arrow_split(seed=seed)[1] for seed in (0, 1)),
        *(reader.arrow_map(plus(0), schema=pa.schema({"id": kind}), keeps_rows=False) for kind in ("int16", "int64")),
    ):
        assert pa.concat_tables(pipe.arrow_cache(cache, key="1")) == pa.concat_tables(pipe), pipe


def test_a_function_or_python_rows_need_a_key_and_a_new_one_starts_afresh(path, cache):
    for pipe in (ArrowReader(path).arrow_map(plus(1)), NestedEncoder([{"id": 1}]).arrow_head(1)):
        with pytest.raises(ValueError, match="needs key="):
            pipe.arrow_cache(cache)

    def first(amount, key):
        pipe = ArrowReader(path).arrow_map(plus(amount)).arrow_cache(cache, key=key)
        return values(pipe)[0], values(pipe.arrow_select("id").arrow_cache(cache))[0]

    assert [first(1, "v1"), first(2, "v1"), first(2, "v2")] == [(1, 1), (1, 1), (2, 2)]


def test_a_cached_function_is_not_called_from_several_threads(path, cache, monkeypatch):
    monkeypatch.setattr("arrowpipes._util.threads.usable_cpus", lambda: 4)
    busy = threading.Lock()

    def alone(table):
        assert busy.acquire(blocking=False)
        time.sleep(0.01)
        busy.release()
        return table

    assert values(ArrowReader(path).arrow_map(alone).arrow_cache(cache, key="1")) == list(range(1000))


@pytest.mark.parametrize("name", ["reader", "filter"])
def test_writing_to_a_tensor_leaves_the_cache_as_it_was(path, cache, name):
    pipe = CHAINS[name](ArrowReader(path)).arrow_cache(cache).arrow_batch(50)
    for _ in range(2):
        for batch in pipe.arrow_to_tensor():
            batch["id"].zero_()
    assert values(pipe) == values(CHAINS[name](ArrowReader(path)))


def test_a_cache_stays_under_its_limit(tmp_path, cache):
    reader = ArrowReader(write(tmp_path / "a.parquet", {"id": np.arange(100_000)}, group=5000))
    pipe = reader.arrow_cache(cache, max_bytes=300_000)
    assert values(pipe) == values(pipe) == list(range(100_000))
    assert 150_000 < sum(file.stat().st_size for file in cache.rglob("*") if file.is_file()) <= 300_000


def test_a_cache_must_follow_one_reader(cache):
    for pipe in (numbers(5).arrow_shuffle(), numbers(5).arrow_repeat(2), numbers(5).arrow_mux(numbers(5))):
        with pytest.raises(ValueError, match="must come before any shuffle"):
            pipe.arrow_cache(cache)


@pytest.mark.parametrize("kind", ["parquet", "arrow"])
@pytest.mark.parametrize("name", ["reader", "map", "pad", "filter", "pack"])
def test_what_is_written_reads_back(path, tmp_path, name, kind):
    pipe, progress = CHAINS[name](ArrowReader(path)).arrow_shuffle(300), []
    paths = pipe.write(tmp_path / "out", format=kind, shard_bytes=3000, on_progress=progress.append)
    written = pa.concat_tables(ArrowReader(tmp_path / "out"))
    assert len(paths) > 1 and written.to_pydict() == pa.concat_tables(pipe).to_pydict()
    assert sum(progress) == len(written)


def test_a_write_holds_the_rows_of_all_ranks(path, tmp_path):
    pipe = ArrowReader(path, rank=1, world_size=2, lanes=4).arrow_batch(64).arrow_to_tensor()
    (shard,) = pipe.write(tmp_path / "out", rows_per_group=250)
    assert pq.read_table(shard)["id"].to_pylist() == list(range(1000)) and pq.read_metadata(shard).num_row_groups == 4


def test_a_function_whose_later_results_are_narrower_can_be_written(tmp_path):
    def words(table):
        return {"id": [["a"] if n < 1000 else [] for n in table["id"].to_pylist()]}

    numbers(200_000).arrow_map(words).write(tmp_path / "out")
    assert values(ArrowReader(tmp_path / "out")) == [["a"]] * 1000 + [[]] * 199_000


@pytest.mark.parametrize(
    ("late", "message"),
    [
        ({"id": 0.5}, "'id' is int64 in the first rows, but double"),
        ({"id": 1, "new": 1}, "'new' is missing in the first"),
    ],
)
def test_later_results_that_are_wider_are_not_cut_down(tmp_path, cache, late, message):
    def drifting(table):
        return table if table["id"][0].as_py() < 1000 else {name: [each] * len(table) for name, each in late.items()}

    pipe = numbers(3000).arrow_map(drifting)
    for use in (
        lambda: pipe.write(tmp_path / "out"),
        lambda: list(pipe.arrow_cache(cache, key="1")),
        lambda: list(pipe.arrow_mux(numbers(3000))),
    ):
        with pytest.raises(ValueError, match=f"{message}.*Pass schema="):
            use()


def test_a_write_replaces_data_only_when_asked_and_only_when_whole(tmp_path):
    def failing(table):
        if table["id"][0].as_py() > 100_000:
            raise KeyError("late")
        return table

    out = tmp_path / "out"
    numbers(5).write(out)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        numbers(6).write(out)
    with pytest.raises(KeyError):
        numbers(200_000).arrow_map(failing).write(out, overwrite=True, shard_bytes=100_000)
    with pytest.raises(ValueError, match="endless"):
        numbers(6).arrow_repeat().write(out, overwrite=True)
    ArrowReader(out).arrow_map(plus(1)).write(out, overwrite=True)
    assert values(ArrowReader(out)) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("format", ["arrow", "parquet"])
def test_empty_lists_whose_values_have_no_offsets_are_written(tmp_path, format):
    nothing = pa.Array.from_buffers(pa.binary(), 0, [None, None, pa.py_buffer(b"")])
    lists = pa.Array.from_buffers(pa.list_(pa.binary()), 2, [None, pa.py_buffer(bytes(12))], children=[nothing])
    paths = ArrowReader(pa.table({"x": lists})).write(tmp_path / "out", format=format)
    assert values(ArrowReader(paths), "x") == [[], []]


@pytest.mark.parametrize("filtered", [False, True])
def test_tokens_are_cached(tmp_path, cache, filtered):
    tokenizers = pytest.importorskip("tokenizers")
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(n): n for n in range(300)}, "0"))
    path = write(tmp_path / "a.parquet", {"id": range(300), "text": list(map(str, range(300)))}, group=100)
    pipe = ArrowReader(path).arrow_filter(ID >= 0) if filtered else ArrowReader(path)
    pipe = pipe.arrow_tokenize(tokenizer).arrow_cache(cache)
    assert values(pipe, "input_ids") == values(pipe, "input_ids") == [[n] for n in range(300)]
    assert len(list(cache.rglob("*.block"))) == 3
