"""Joins by key."""

import pickle
import shutil

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from view_helpers import column, resized, stored

from arrowpipes import ArrowLoader, ArrowReader
from arrowpipes._columns.features.hashing import hash_integers
from arrowpipes._flow.lookup import Lookup
from arrowpipes._storage.cache import spill
from arrowpipes._util import budgets

KEYS = np.random.default_rng(0).permutation(300) * 7
ITEMS = pa.table(
    {
        "item": KEYS,
        "vector": pa.FixedSizeListArray.from_arrays(KEYS.repeat(4).astype("float32"), 4),
        "tags": [[f"t{key}"] * (key % 3) for key in KEYS],
        "shop": pa.array([f"s{key % 5}" for key in KEYS]).dictionary_encode(),
        "meta": [None if key % 4 == 0 else {"price": key / 2} for key in KEYS],
    }
)
CLICKS = pa.table({"id": range(200), "item": np.random.default_rng(1).choice(KEYS, 200)})
BY_KEY = {row["item"]: row for row in ITEMS.to_pylist()}
JOINED = [row | BY_KEY[row["item"]] for row in CLICKS.to_pylist()]


@pytest.fixture
def large(monkeypatch):
    """Makes the other side count as too large to keep in each process."""
    monkeypatch.setattr(budgets, "SMALL_STEP", 1000)


def rows(tables):
    return [row for table in tables for row in table.to_pylist()]


def looked_up(keys, their_keys, **options):
    other = pa.table({"key": their_keys, "row": range(len(their_keys))})
    return column(ArrowReader(pa.table({"key": keys})).arrow_join(other, "key", missing="null", **options), "row")


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("kind", ["table", "parquet", "arrow"])
def test_rows_keep_their_order_and_gain_columns_of_any_type(tmp_path, request, kind, is_large):
    if is_large:
        request.getfixturevalue("large")
    other = ITEMS if kind == "table" else ArrowReader(stored(tmp_path, ITEMS, kind))
    pipe = ArrowReader(CLICKS).arrow_join(other, "item")
    assert len(pipe) == 200 and rows(pipe) == rows(pickle.loads(pickle.dumps(pipe))) == JOINED
    assert pipe.take([150, 3, 3]).to_pylist() == [JOINED[each] for each in (150, 3, 3)]
    batches = resized(pipe.arrow_shuffle().arrow_batch(16), [(2, 2), (3, None)])
    assert sorted(rows(batches), key=lambda row: row["id"]) == JOINED


def test_two_columns_and_missing_keys_come_out_as_in_pyarrow():
    rng = np.random.default_rng(0)
    pairs = rng.permutation(4000)[:3000]
    other = pa.table({"a": pairs // 80, "b": list(map(str, pairs % 80)), "value": pairs})
    a = pa.array(rng.integers(50, size=2000), mask=rng.random(2000) < 0.1)
    table = pa.table({"id": range(2000), "a": a, "b": list(map(str, rng.integers(80, size=2000)))})
    joined = pa.concat_tables(ArrowReader(table).arrow_join(other, ["a", "b"], missing="null"))
    assert joined == table.join(other, ["a", "b"]).sort_by("id") and joined["value"].null_count > 400


def test_keys_are_compared_by_value_whatever_their_types():
    assert looked_up(pa.array([2**40 + 1, 1, -1]), pa.array([-1, 1], pa.int32())) == [None, 1, 0]
    assert looked_up(pa.array([2**64 - 1, 5], pa.uint64()), [5, -1]) == [None, 0]
    assert looked_up([2.0, 2.5, float("nan"), None], [np.float64(2.5).view("int64"), 2]) == [1, None, None, None]
    assert looked_up([0.5, float("nan")], [float("nan"), float("nan"), 0.5]) == [2, None]
    assert looked_up([None, 0], [None, None, 0]) == [None, 2]
    assert looked_up([1], pa.array([], pa.int64())) == [None]
    words = pa.array(["b", None, "c", "a"])
    forms = [words.dictionary_encode(), words.dictionary_encode("encode"), pc.run_end_encode(words)]
    for form in [*forms, words.cast(pa.large_string()), words.cast(pa.string_view()), words.cast(pa.binary())]:
        assert looked_up(form, ["a", "b"]) == [1, None, None, 0]
        assert looked_up(["a", None, "z"], form) == [3, None, None]


def test_keys_with_one_hash_are_told_apart():
    first = np.arange(5)
    second = (np.uint64(7) - hash_integers(first)).view(np.int64)  # so that all five pairs have one code
    keys = pa.table({"a": first, "b": second})
    pipe = ArrowReader(keys).arrow_join(keys.append_column("value", [first])[:4], ["a", "b"], missing="null")
    assert column(pipe, "value") == [0, 1, 2, 3, None]
    with pytest.raises(ValueError, match=r"a=0, .* comes twice"):
        ArrowReader(keys).arrow_join(keys.append_column("value", [first]).take([0, 1, 2, 0]), ["a", "b"])


def test_class_labels_are_matched_and_carried_by_name():
    def data(columns, **classes):
        features = datasets.Features({name: datasets.ClassLabel(names=names) for name, names in classes.items()})
        return datasets.Dataset.from_dict(columns, features)

    photos = data({"label": [0, 1, 2, -1]}, label=["cat", "eel", "dog"])
    facts = data({"label": [0, 1], "sound": [1, 0]}, label=["dog", "cat"], sound=["meow", "woof"])
    pipe = ArrowReader(photos).arrow_join(facts, "label", columns={"sound": "says"}, missing="null")
    assert pipe.peek().to_pydict() == {"label": [0, 1, 2, -1], "says": [0, None, 1, None]}
    features = datasets.Features.from_arrow_schema(pipe.schema)
    assert (features["label"].names, features["says"].names) == (["cat", "eel", "dog"], ["meow", "woof"])


def test_names_may_differ_and_the_other_side_may_have_stages():
    other = ArrowReader(ITEMS, filter=pc.field("item") >= 0).arrow_rename(item="sku").arrow_shuffle().arrow_batch(5)
    pipe = ArrowReader(CLICKS).arrow_batch(64).arrow_join(other, {"item": "sku"}, columns={"tags": "words"})
    assert rows(pipe) == [{"id": row["id"], "item": row["item"], "words": row["tags"]} for row in JOINED]


def test_a_column_that_may_be_null_is_of_one_kind_in_all_batches():
    other = pa.table({"key": [1, 2], "count": [5, 6], "size": [7, None], "vector": ITEMS["vector"][:2]})
    reader = ArrowReader(pa.table({"key": [1, 2, 3]}))
    with pytest.warns(UserWarning, match="'size' has nulls"):
        batches = reader.arrow_head(2).arrow_join(other, "key").arrow_batch(1).arrow_to_tensor()
    assert [(type(batch["count"]), batch["size"]) for batch in batches] == [(torch.Tensor, [7]), (torch.Tensor, [None])]
    pipe = reader.arrow_join(other, "key", columns=["count", "vector"], missing="null").arrow_batch(1)
    with pytest.warns(UserWarning, match="'count' has nulls"):
        batches = list(pipe.arrow_to_tensor())
    assert [batch["count"] for batch in batches] == [[5], [6], [None]] and batches[2]["vector"].isnan().all()
    assert [batch["count"].item() for batch in pipe.arrow_to_tensor(fill_null=0)] == [5, 6, 0]


def test_a_consumer_cannot_write_to_the_other_side():
    pipe = ArrowReader(ITEMS.select(["item"])).arrow_join(ITEMS, "item", columns="vector").arrow_batch(300)
    pipe.arrow_to_tensor().peek()["vector"].zero_()
    assert column(pipe, "vector") == [[key] * 4 for key in KEYS]


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_share_the_index_and_the_rows(large, monkeypatch, tmp_path, start):
    made, make = [], Lookup._make_index
    monkeypatch.setattr(Lookup, "_make_index", lambda self: made.append(1) or make(self))
    items = pq.read_table(stored(tmp_path, ITEMS.rename_columns({"shop": start})))  # no other test has left its index
    pipe, other_rank = (ArrowReader(CLICKS).arrow_join(items, "item", columns=["vector", start]) for _ in range(2))
    assert len(made) == 1 and rows(other_rank) == rows(pipe)
    # A spawned worker is sent no table, so it can only get these rows from the shared files.
    sent, getstate = [], Lookup.__getstate__
    monkeypatch.setattr(Lookup, "__getstate__", lambda self: sent.append(getstate(self)) or sent[-1])
    batches = list(ArrowLoader(pipe.arrow_batch(50).arrow_to_tensor(), num_workers=1, multiprocessing_context=start))
    assert torch.cat([batch["vector"][:, 0] for batch in batches]).tolist() == CLICKS["item"].to_pylist()
    assert start == "fork" or sent[-1]["_sources"] is None


@pytest.mark.parametrize("kind", ["table", "parquet"])
def test_a_full_disk_changes_no_row(large, monkeypatch, tmp_path, kind):
    monkeypatch.setenv("ARROWPIPES_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(budgets, "DISK_RESERVE", 1 << 60)
    monkeypatch.setattr(spill, "_rest_until", 0.0)
    with pytest.warns(RuntimeWarning, match="is full"):
        pipe = ArrowReader(CLICKS).arrow_join(ITEMS if kind == "table" else stored(tmp_path / "items", ITEMS), "item")
    assert rows(pipe) == JOINED


def test_a_folder_of_images_is_joined_by_a_key_that_a_function_makes(tmp_path):
    for number, name in enumerate(["cat", "dog"]):
        (tmp_path / name).mkdir()
        Image.new("L", (2, 2), number + 5).save(tmp_path / name / "0.png")
    pipe = ArrowReader(CLICKS[:4]).arrow_map(lambda table: {"label": pc.bit_wise_and(table["id"], 1)})
    batch = pipe.arrow_join(tmp_path, "label").arrow_decode().arrow_batch(4).arrow_to_tensor().peek()
    assert batch["image"].flatten(1)[:, 0].tolist() == [5, 6, 5, 6]


def test_the_other_side_is_part_of_a_state_and_of_a_cache(tmp_path):
    def pipe(name):
        return ArrowReader(CLICKS).arrow_join(tmp_path / name, "item", columns="vector")

    pq.write_table(ITEMS, tmp_path / "a.parquet")
    shutil.copy(tmp_path / "a.parquet", tmp_path / "moved.parquet")
    state = ArrowLoader(pipe("a.parquet")).state_dict()
    ArrowLoader(pipe("moved.parquet")).load_state_dict(state)
    assert column(pipe("a.parquet").arrow_cache(tmp_path / "cache"), "vector") == column(
        [pa.Table.from_pylist(JOINED)], "vector"
    )

    order = np.arange(300)
    order[[41, 42]] = 42, 41
    pq.write_table(ITEMS.set_column(1, "vector", ITEMS["vector"].take(order)), tmp_path / "a.parquet")
    with pytest.raises(ValueError, match="arrow_join"):
        ArrowLoader(pipe("a.parquet")).load_state_dict(state)
    assert rows(pipe("a.parquet").arrow_cache(tmp_path / "cache")) == rows(pipe("a.parquet"))


def test_a_cache_sees_a_change_that_a_state_does_not_sample(tmp_path):
    def cached(price):
        other = pa.table({"key": range(100), "meta": [{"price": price if n == 10 else 0} for n in range(100)]})
        return ArrowReader(pa.table({"key": [10]})).arrow_join(other, "key").arrow_cache(tmp_path)

    assert [column(cached(price), "meta") for price in (1, 2)] == [[{"price": 1}], [{"price": 2}]]
    with pytest.raises(ValueError, match="needs key="):
        ArrowReader(CLICKS).arrow_join(ArrowReader(ITEMS).arrow_map(lambda table: table), "item").arrow_cache(tmp_path)


def test_errors_name_the_key_and_its_rows(tmp_path):
    clicks = stored(tmp_path / "clicks", {"item": [0, 7, 8, None]}, files=2)
    with pytest.raises(ValueError, match=r"no row for item=8, the key at .*1\.parquet, row 0"):
        list(ArrowReader(clicks).arrow_join(ITEMS, "item"))
    with pytest.raises(ValueError, match="no row for item=None"):
        ArrowReader(clicks).arrow_join(ITEMS, "item").take([3])
    twice = stored(tmp_path / "twice", {"item": [5, 6, 7, 6], "x": range(4)}, files=2)
    with pytest.raises(ValueError, match=r"item=6 comes twice: at .*0\.parquet, row 1 and at .*1\.parquet, row 1"):
        ArrowReader(CLICKS).arrow_join(twice, "item")


@pytest.mark.parametrize(
    ("other", "options", "error", "message"),
    [
        (ITEMS, {"on": "id"}, ValueError, "on the other side.*'id'"),
        (ITEMS, {"on": {"sku": "item"}}, ValueError, "'sku'"),
        (ITEMS, {"on": {"id": "tags"}}, TypeError, "on= needs numbers, times or strings"),
        (pa.table({"item": ["1"], "x": [1]}), {}, TypeError, "can't compare 'item', which is int64"),
        (ITEMS, {"columns": {"shop": "id"}}, ValueError, "two columns named 'id'"),
        (ITEMS, {"columns": "shops"}, ValueError, "'shops'.*'shop'"),
        (ITEMS.select(["item"]), {}, ValueError, "nothing to add"),
        (ITEMS, {"missing": "drop"}, ValueError, "'raise', 'null'"),
        (ArrowReader(ITEMS).arrow_filter(pc.field("item") > 0), {}, ValueError, "other side .* can be counted"),
        (ArrowReader(ITEMS).arrow_sample("item"), {}, ValueError, "change with each epoch"),
        (ArrowReader(ITEMS).arrow_crop("tags", 1), {}, ValueError, "draws at random"),
    ],
)
def test_mistakes_fail_when_the_pipe_is_built(other, options, error, message):
    with pytest.raises(error, match=message):
        ArrowReader(CLICKS).arrow_join(other, **{"on": "item"} | options)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        # The second key of each side is one that the other's type would round or wrap to a key that is there.
        (pa.array([10**9, 1, 0], pa.timestamp("ns")), pa.array([1, 2**55, 0], pa.timestamp("s"))),
        (pa.array([1000, 1, 0], pa.timestamp("us", "UTC")), pa.array([1, 2**61, 0], pa.timestamp("ms", "Asia/Tokyo"))),
        (pa.array([1000, 1, 0], pa.duration("ms")), pa.array([1, 2**61, 0], pa.duration("s"))),
        (pa.array([10**6, 1, 0], pa.time64("us")), pa.array([1, 2, 0], pa.time32("s"))),
        (pa.array([86_400_000, -86_400_000, 0], pa.date64()), pa.array([1, 2, 0], pa.date32())),
        (pa.array(["1", "0.01", "0"]).cast(pa.decimal128(3, 2)), pa.array(["1", "99", "0"]).cast(pa.decimal128(9, 1))),
        (pa.array(["1", "256", "0"]).cast(pa.decimal128(38, 0)), pa.array([1, 2, 0], pa.int8())),
        (pa.array(["1", "0.5", "0"]).cast(pa.decimal128(2, 1)), pa.array([1, 2**62, 0]).dictionary_encode()),
    ],
    ids=lambda keys: str(keys.type),
)
def test_keys_in_other_units_match_where_they_are_equal(one, other):
    for keys, theirs in [(one, other), (other, one)]:
        side = pa.table({"key": theirs, "row": [0, 1, 2]})
        pipe = ArrowReader(pa.table({"key": keys})).arrow_join(side, "key", missing="null")
        assert pa.concat_tables(pipe)["row"].to_pylist() == [0, None, 2]
        assert pipe.schema.field("key").type == keys.type


@pytest.mark.parametrize("kind", [pa.timestamp("s", "UTC"), pa.date32(), pa.duration("s"), pa.int64()], ids=str)
def test_a_local_time_matches_no_other_kind_of_time(kind):
    rows = ArrowReader(pa.table({"key": pa.array([0], pa.timestamp("s"))}))
    with pytest.raises(TypeError, match="can't compare 'key'"):
        rows.arrow_join(pa.table({"key": pa.array([0], kind), "row": [0]}), "key")
