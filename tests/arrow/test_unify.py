import json

import pyarrow as pa
import pytest

from arrowpipes._arrow.unify import conform, unify

WORDS = pa.array(["a", None]).dictionary_encode()
TENSOR = pa.fixed_shape_tensor(pa.int8(), [1])


def schemas(*kinds):
    return [(f"file{i}", pa.schema({"c": kind})) for i, kind in enumerate(kinds)]


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (pa.array([-1], pa.int8()), pa.array([255], pa.uint8()), pa.int16()),
        (pa.array([2**31 - 1], pa.int32()), pa.array([0.5], pa.float32()), pa.float64()),
        (pa.array(["a"]), pa.array(["b"], pa.string_view()), pa.large_string()),
        (WORDS, pa.array(["b"]), pa.string()),
        (
            WORDS,
            pa.DictionaryArray.from_arrays(pa.array([0], pa.uint32()), pa.array(["b"], pa.string_view())),
            pa.dictionary(pa.int64(), pa.large_string()),
        ),
        (pa.array([None]), WORDS, WORDS.type),
        (pa.array([1], pa.timestamp("s")), pa.array([1], pa.timestamp("us")), pa.timestamp("us")),
        (pa.array([[]]), pa.array([[[1]]]), pa.list_(pa.list_(pa.int64()))),
        (pa.array([[None]]), pa.array([[{"k": 1}]]), pa.list_(pa.struct({"k": pa.int64()}))),
        (pa.array([[1]], pa.list_(pa.int8(), 1)), pa.array([[1, 300]]), pa.list_(pa.int64())),
        (pa.array([[1]], pa.large_list(pa.int8())), pa.array([[0.5]]), pa.large_list(pa.float64())),
        (pa.array([[1]], TENSOR.storage_type), pa.array([[2]], TENSOR), TENSOR),
        (
            pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int8())),
            pa.array([[("k", 300)]], pa.map_(pa.string(), pa.int16())),
            pa.map_(pa.string(), pa.int16()),
        ),
    ],
)
def test_types_widen_and_values_stay(a, b, expected):
    for pair in ((a, b), (b, a)):
        schema = unify(schemas(*(array.type for array in pair)), "")
        assert schema.field("c").type == expected
        for array in pair:
            assert conform(pa.record_batch({"c": array}), schema)["c"].to_pylist() == array.to_pylist()


def test_fields_are_matched_by_name_inside_lists():
    a, b = (
        pa.array([[{"p": 1, "q": 2}]]),
        pa.array([[{"r": 0, "q": 0, "p": 0}], None, [{"r": 3, "q": 4, "p": 5}, None]]),
    )
    schema = unify(schemas(a.type, b.type), "")
    assert conform(pa.record_batch({"c": a}), schema)["c"].to_pylist() == [[{"p": 1, "q": 2, "r": None}]]
    assert conform(pa.record_batch({"c": b[1:]}), schema)["c"].to_pylist() == b[1:].to_pylist()


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (pa.int64(), pa.uint64()),
        (pa.bool_(), pa.int8()),
        (pa.string(), pa.binary()),
        (pa.timestamp("s"), pa.timestamp("s", "UTC")),
        (pa.list_(pa.int8()), pa.int8()),
        (pa.struct({"k": pa.int8()}), pa.struct({"k": pa.string()})),
        (TENSOR, pa.fixed_shape_tensor(pa.int8(), [1, 1])),
    ],
)
def test_a_conflict_names_the_two_at_odds(a, b):
    with pytest.raises(ValueError, match=r"'c' is .* in file1 but .* in file2.* Try this\."):
        unify(schemas(pa.null(), a, b), "Try this.")


def test_a_missing_column_becomes_nullable():
    strict = pa.schema([pa.field("a", pa.int8(), False), pa.field("b", pa.int8(), False)])
    assert [field.nullable for field in unify([("1", strict), ("2", strict.remove(1))], "")] == [False, True]


def test_a_cast_that_would_change_a_value_raises():
    with pytest.raises(ValueError, match="'c' cannot go from int64 to double"):
        conform(pa.record_batch({"c": [2**53 + 1]}), pa.schema({"c": pa.float64()}))


def test_features_merge_and_classes_are_joined():
    def labelled(column, names):
        features = {column: {"_type": "ClassLabel", "names": names}}
        return column, pa.schema({column: pa.int64()}, {"huggingface": json.dumps({"info": {"features": features}})})

    merged = unify([labelled("a", ["fox"]), labelled("b", ["yak"]), labelled("a", ["dog", "cat"])], "")
    features = json.loads(merged.metadata[b"huggingface"])["info"]["features"]
    assert {name: each["names"] for name, each in features.items()} == {"a": ["dog", "cat", "fox"], "b": ["yak"]}
