"""From categories to ids."""

import json
from collections import Counter
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from stage_helpers import values, with_workers

from arrowpipes import ArrowLoader, ArrowReader
from arrowpipes._columns.features import categories, counting, stack

GOLDEN = Path(__file__).resolve().parents[1] / "golden" / "ids-v1.json"
WORDS = ["a", None, "", "a long word, über 16 bytes", "a", "b"]


def ids(column, **options):
    pipe = ArrowReader(pa.table({"c": column})).arrow_ids("c", **options)
    assert pipe.peek().schema == pipe.schema
    return values(pipe, "c")


def by_the_definition(value, buckets):
    def mix(word):
        word %= 2**64
        word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        word = (word ^ word >> 27) * 0x94D049BB133111EB % 2**64
        return word ^ word >> 31

    golden = 0x9E3779B97F4A7C15
    if value is None:
        return 0
    if isinstance(value, int):
        return 1 + mix(value + golden) % (buckets - 1)
    data = value.encode() if isinstance(value, str) else value
    words = [int.from_bytes(data[at : at + 8], "little") for at in range(0, len(data), 8)]
    total = sum(mix(word + (number + 1) * golden) for number, word in enumerate(words))
    return 1 + mix(len(data) + total) % (buckets - 1)


@pytest.mark.usefixtures("both_ways")
def test_the_hash_is_the_released_one():
    cases = json.loads(GOLDEN.read_text("utf-8"))
    assert len(cases) == 6
    for case in cases:
        assert ids(case["values"], buckets=case["buckets"]) == case["ids"]


@given(st.lists(st.none() | st.binary(max_size=8), min_size=2) | st.lists(st.binary(max_size=40), min_size=2))
@pytest.mark.usefixtures("both_ways")
def test_the_hash_is_as_defined(column):
    assert ids(pa.array(column, pa.binary())[1:], buckets=2**63) == [by_the_definition(v, 2**63) for v in column[1:]]


@pytest.mark.parametrize("form", ["{:08x}", "user-{}-of-the-shop", None])
def test_like_values_spread_as_random_ones_do(form):
    column = [form.format(n) if form else n << 20 for n in range(50_000)]
    found = np.bincount(ids(column, buckets=1025), minlength=1025)
    chi_square = ((found[1:] - 50_000 / 1024) ** 2).sum() / (50_000 / 1024)
    assert found[0] == 0 and len(found) == 1025 and 850 < chi_square < 1200
    assert len(set(ids(column, buckets=2**63))) == len(column)


@pytest.mark.parametrize("options", [{"buckets": 1000}, {"vocabulary": ["b", "", "a", "z"]}])
@pytest.mark.usefixtures("both_ways")
def test_a_strings_id_does_not_depend_on_its_type_or_file(tmp_path, options):
    expected = [by_the_definition(word, 1000) for word in WORDS] if "buckets" in options else [3, 0, 2, 0, 3, 1]
    plain = pa.array(WORDS)
    forms = [plain.cast(kind) for kind in (pa.string(), pa.large_string(), pa.string_view(), pa.binary())]
    forms += [plain.dictionary_encode(), plain.dictionary_encode("encode"), pc.run_end_encode(plain)]
    forms.append(pa.chunked_array([plain[:2].dictionary_encode(), plain[2:].dictionary_encode()]))
    for form in forms:
        assert ids(form, **options) == expected
    for use_dictionary in True, False:
        path = tmp_path / f"{use_dictionary}.parquet"
        pq.write_table(pa.table({"c": plain}), path, row_group_size=4, use_dictionary=use_dictionary)
        assert values(ArrowReader(path).arrow_ids("c", **options), "c") == expected


@pytest.mark.parametrize("options", [{"buckets": 1000}, {"vocabulary": [7, 1]}])
def test_a_numbers_id_does_not_depend_on_its_type(options):
    numbers = [1, None, 0, 7]
    expected = [by_the_definition(n, 1000) for n in numbers] if "buckets" in options else [2, 0, 0, 1]
    forms = [pa.array(numbers, kind) for kind in (pa.int8(), pa.uint64(), pa.float32())]
    forms += [[1.0, np.nan, -0.0, 7.0], pa.array(numbers).dictionary_encode(), [n and Decimal(n) for n in numbers]]
    for form in forms:
        assert ids(form, **options) == expected
    assert ids([True, None, False], **options) == expected[:3]
    assert ids([None], **options) == [0]


@pytest.mark.parametrize("make", [pa.list_, pa.large_list, pa.list_view, lambda item: pa.list_(item, 2)])
def test_lists_keep_their_shape(make):
    column = pa.array([["z", "z"], ["a", None], None, ["q", "b"]], make(pa.string()))[1:]
    assert ids(column, vocabulary=["b", "a"]) == [[2, 0], None, [0, 1]]
    nested = pa.ListArray.from_arrays([0, 2, 3], column)
    assert ids(nested, vocabulary=["b", "a"]) == [[[2, 0], None], [[0, 1]]]
    assert ArrowReader(pa.table({"c": nested})).vocabulary("c") == {"c": ["a", "b", "q"]}


def test_a_dictionary_is_hashed_once_however_many_rows_use_it(monkeypatch):
    hashed, hash_bytes = [], categories.hash_bytes
    monkeypatch.setattr(categories, "hash_bytes", lambda array: hashed.append(len(array)) or hash_bytes(array))
    monkeypatch.setattr("arrowpipes._runtime.host.Topology.threads", 0)
    column = pa.DictionaryArray.from_arrays(np.arange(200_000) % 3, pa.array(["x" * 100_000, "y", "z"]))
    pipe = ArrowReader(pa.table({"c": column})).arrow_shuffle().arrow_ids("c", buckets=2**40)
    assert set(Counter(values(pipe, "c")).values()) == {66_666, 66_667}
    assert hashed == [3]


def test_a_whole_job_with_vocabularies_and_hashes(tmp_path, monkeypatch):
    monkeypatch.setattr(counting, "_LEAST_MERGED", 10)
    rng = np.random.default_rng(0)
    shops = [None if n == 3 else f"shop {n}" for n in rng.zipf(1.5, 5000) % 90]
    table = pa.table({"id": range(5000), "shop": shops, "user": [f"u{n}" for n in rng.integers(0, 900, 5000)]})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=400)
    reader = ArrowReader(tmp_path / "a.parquet", rank=0, world_size=1).arrow_shuffle(1000)

    counted = Counter(filter(None, shops))
    expected = sorted((shop for shop in counted if counted[shop] >= 8), key=lambda shop: (-counted[shop], shop))
    vocabulary = reader.vocabulary("shop", min_count=8)
    assert vocabulary == {"shop": expected} and len(expected) < len(counted)
    on_a_rank = ArrowReader(table, rank=1, world_size=2).arrow_map(lambda t: t).arrow_batch(300).arrow_to_tensor()
    assert on_a_rank.vocabulary(["shop"], max_size=5) == {"shop": expected[:5]}

    pipe = reader.arrow_ids(["shop", "user"], vocabulary=vocabulary, buckets=50).arrow_stack("x", ["shop", "user"])
    batches = with_workers(pipe.arrow_batch(64).arrow_to_tensor())
    numbers, matrix = (torch.cat([batch[name] for batch in batches]) for name in ("id", "x"))
    assert matrix[numbers.argsort()].tolist() == [
        [expected.index(row["shop"]) + 1 if row["shop"] in expected else 0, by_the_definition(row["user"], 50)]
        for row in table.to_pylist()
    ]


def test_a_value_with_anothers_hash_is_still_unknown(monkeypatch):
    monkeypatch.setattr(categories, "hash_bytes", lambda array: pc.binary_length(array).to_numpy().astype(np.uint64))
    assert ids(["b", "a", "cc"], vocabulary=["a", "cc"]) == [0, 1, 2]


def test_a_state_knows_the_vocabulary():
    def loader(*vocabulary):
        return ArrowLoader(ArrowReader(pa.table({"c": WORDS})).arrow_ids("c", vocabulary=vocabulary).arrow_batch(2))

    loader("a", "b").load_state_dict(loader("a", "b").state_dict())
    with pytest.raises(ValueError, match="arrow_ids"):
        loader("b", "a").load_state_dict(loader("a", "b").state_dict())


def test_what_is_refused():
    for column, options, error, message in [
        (["a"], {}, ValueError, "no ids for column 'c'"),
        (["a"], {"buckets": 1}, ValueError, "buckets"),
        (["a"], {"buckets": 9, "vocabulary": ["a"]}, ValueError, "columns that have no vocabulary"),
        (["a"], {"vocabulary": ["a", "b", "a"]}, ValueError, "holds 'a' twice"),
        (["a"], {"vocabulary": ["a", None]}, ValueError, "holds a null"),
        (["a"], {"vocabulary": {"c": {"a": 1}}}, TypeError, "must be a list"),
        ([1], {"vocabulary": ["1"]}, TypeError, "vocabulary holds strings"),
        ([[1.0], [2.0, 2.5]], {"buckets": 9}, ValueError, r"holds 2\.5 at .*row 1"),
        ([{"a": 1}], {"buckets": 9}, TypeError, "needs strings, bytes or whole numbers"),
        (pa.DictionaryArray.from_arrays([0, 5], ["a"], safe=False), {"buckets": 9}, ValueError, "damaged"),
    ]:
        with pytest.raises(error, match=message):
            ids(column, **options)
    with pytest.raises(ValueError, match="endless"):
        ArrowReader(pa.table({"c": ["a"]})).arrow_repeat().vocabulary("c")


@pytest.mark.parametrize("buckets", [2**31, 2**31 + 1, 2**40])
@pytest.mark.parametrize("use_dictionary", [True, ["b", "c"]])
@pytest.mark.usefixtures("both_ways")
def test_ids_go_straight_into_their_matrix(tmp_path, monkeypatch, use_dictionary, buckets):
    """The stack has another order than the ids, and slices of the row group begin inside a byte of the null mask."""
    monkeypatch.setattr(stack, "_TURNED", 1000)
    rng, count = np.random.default_rng(0), 2 * 4999
    words = {name: [f"{name}{n}" if n else None for n in rng.integers(0, 300, count)] for name in "ab"}
    table = pa.table({"id": range(count), **words, "c": pa.nulls(count, pa.string())})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=4999, use_dictionary=use_dictionary)
    vocabulary = {"b": [f"b{n}" for n in range(1, 100)]}
    numbered = ArrowReader(tmp_path / "a.parquet").arrow_shuffle(1500)
    numbered = numbered.arrow_ids(["a", "b", "c"], vocabulary=vocabulary, buckets=buckets)
    expected = [[row["b"], row["c"], row["a"]] for row in pa.concat_tables(numbered).sort_by("id").to_pylist()]
    assert [row[2] for row in expected] == [by_the_definition(word, buckets) for word in words["a"]]

    if buckets <= 2**31:  # no column of int64 is made, to be stacked
        monkeypatch.setattr("arrowpipes._columns.features.ids.Numberer.compute", None)
    found = pa.concat_tables(numbered.arrow_stack("x", ["b", "c", "a"])).sort_by("id")
    assert found.column_names == ["id", "x"] and found["x"].to_pylist() == expected


@pytest.mark.parametrize("words", [["ab", "cd", "ef"], ["a", "", "bc"], ["a", "bcd"], ["", ""], ["é", "ñ"]], ids=str)
@pytest.mark.usefixtures("both_ways")
def test_ids_that_the_decoder_makes_serve_take_and_select_too(tmp_path, monkeypatch, words):
    monkeypatch.setattr("arrowpipes._util.budgets.MEMORY_CACHE", 1000)  # so that take keeps copies on disk
    column = [*words, None] * 3000
    pq.write_table(pa.table({"id": range(len(column)), "c": column}), tmp_path / "a.parquet")
    for buckets in 50, 1000:
        pipe = ArrowReader(tmp_path / "a.parquet").arrow_ids("c", buckets=buckets)
        expected = [by_the_definition(word, buckets) for word in column]
        assert values(pipe, "c") == values(pipe.arrow_select("c"), "c") == expected
        assert pipe.take([5, 1, 0, 2])["c"].to_pylist() == [expected[row] for row in (5, 1, 0, 2)]


def test_numbers_and_strings_are_numbered_into_one_matrix(tmp_path):
    pq.write_table(pa.table({"a": [7, None], "b": [None, "x"]}), tmp_path / "a.parquet")
    pipe = ArrowReader(tmp_path / "a.parquet").arrow_ids(["a", "b"], buckets=99).arrow_stack("x", ["b", "a"])
    assert values(pipe, "x") == [[0, by_the_definition(7, 99)], [by_the_definition("x", 99), 0]]


@pytest.mark.filterwarnings("error")
def test_nulls_that_get_an_id_are_not_warned_of(tmp_path):
    pq.write_table(pa.table({"a": [7, None], "b": [None, "x"], "n": [1, None]}), tmp_path / "a.parquet")
    pipe = ArrowReader(tmp_path / "a.parquet").arrow_ids(["a", "b"], buckets=99).arrow_batch(2)
    assert pipe.arrow_select(["a", "b"]).arrow_to_tensor().peek()["b"][0] == 0
    with pytest.warns(UserWarning, match="'n' has nulls"):
        pipe.arrow_to_tensor()


@pytest.mark.parametrize("with_zero", ["train", "test"])
def test_a_code_has_one_id_in_the_csv_files_of_all_splits(tmp_path, with_zero):
    def first_id(source, **options):
        return ArrowReader(source, **options).arrow_ids("zip", buckets=10**6).head()["zip"][0]

    for split in ("train", "test"):
        (tmp_path / f"{split}.csv").write_text(f"zip,y\n12345,1\n{'01234' if split == with_zero else '54321'},0\n")
    for source, split in [(tmp_path, "test"), (tmp_path / "test.csv", None)]:
        with pytest.raises(ValueError, match=r"'zip' is \w+ in .*test\.csv but \w+ in .*train\.csv.*column_types"):
            first_id(source, split=split)
    as_text = {"format_options": {"column_types": {"zip": "string"}}}
    assert first_id(tmp_path, split="train", **as_text) == first_id(tmp_path, split="test", **as_text)
