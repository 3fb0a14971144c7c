"""The type table in plain Python, to compare the pipes with, and a generator of awkward Arrow arrays."""

import decimal
import math
import random

import numpy as np
import pyarrow as pa
import torch
from hypothesis import strategies as st
from pyarrow import types

LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)


def comparable(value):
    """Tensors as lists, and NaN as something that equals itself."""
    if isinstance(value, torch.Tensor):
        return comparable(list(value.unbind()) if value.is_nested else value.tolist())
    if isinstance(value, dict):
        return {key: comparable(each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return [comparable(each) for each in value]
    return "NaN" if isinstance(value, float) and math.isnan(value) else value


def rows_of(batch):
    """A batch's rows, from a dict of tensors, lists and dicts."""
    columns = [rows_of(each) if isinstance(each, dict) else comparable(each) for each in batch.values()]
    return [dict(zip(batch, row, strict=True)) for row in zip(*columns, strict=True)]


def plain_type(kind):
    while isinstance(kind, pa.BaseExtensionType) or types.is_dictionary(kind) or types.is_run_end_encoded(kind):
        kind = kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind.value_type
    return kind


def _null(kind, in_list):
    kind = plain_type(kind)
    if types.is_floating(kind):
        return "NaN"
    if types.is_struct(kind) and not in_list:
        return {field.name: _null(field.type, False) for field in kind}
    leaf = kind
    while types.is_fixed_size_list(leaf):
        leaf = plain_type(leaf.value_type)
    return [_null(kind.value_type, True)] * kind.list_size if types.is_floating(leaf) else None


def _expected(scalar, kind, in_list=False):
    while scalar is not None and isinstance(scalar, (pa.ExtensionScalar, pa.DictionaryScalar, pa.RunEndEncodedScalar)):
        scalar = scalar.value
    plain = plain_type(kind)
    if scalar is None or not scalar.is_valid:
        return _null(kind, in_list)
    if types.is_struct(plain):
        return {field.name: _expected(scalar[at], field.type) for at, field in enumerate(plain)}
    if isinstance(plain, LISTS) and not types.is_map(plain):
        return [_expected(item, plain.value_type, True) for item in scalar.values]
    return scalar.value if types.is_temporal(plain) and not types.is_interval(plain) else comparable(scalar.as_py())


def expected_rows(table):
    """What `to_pylist` gives, but with times as integers, NaN for null floats, and null structs field by field."""
    columns = [[_expected(scalar, column.type) for scalar in column] for column in table.columns]
    return [dict(zip(table.column_names, row, strict=True)) for row in zip(*columns, strict=True)]


def tensors_in(value):
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (dict, list)):
        for each in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(each)


def overwrite(item):
    for tensor in tensors_in(item):
        (tensor.values() if tensor.is_nested else tensor).fill_(1)


LEAVES = [
    *map(pa.type_for_alias, ["int8", "uint16", "int32", "int64", "uint64", "float16", "float32", "float64", "bool"]),
    *map(pa.type_for_alias, ["string", "large_string", "binary", "string_view", "binary_view", "null", "date32"]),
    pa.timestamp("ms"),
    pa.binary(3),
    pa.decimal128(5, 2),
    pa.month_day_nano_interval(),
]


_SPARSE = pa.UnionArray.from_sparse(pa.array([0, 0], pa.int8()), [pa.array([None, 1])])
#: pyarrow 21 misplaces the nulls in a slice of a sparse union, so there it has no values to compare with.
READS_SPARSE_UNIONS = _SPARSE[1:].to_pylist() == [1]


@st.composite
def arrow_types(draw, depth=3, encodings=True):
    forms = ["leaf", "list", "list", "view", "fixed", "struct", "map", "union"] + [
        "dictionary",
        "runs",
        "extension",
    ] * encodings
    form = draw(st.sampled_from(forms)) if depth else "leaf"
    if form == "leaf":
        return draw(st.sampled_from(LEAVES))
    # Arrow's own scalars don't cope with an encoding directly inside another.
    inner = draw(arrow_types(depth - 1, form not in ("dictionary", "runs", "extension")))
    second = draw(st.booleans())
    if form in ("struct", "union"):
        fields = [pa.field("a", inner), pa.field("b", draw(arrow_types(depth - 1)))]
        return (
            pa.struct(fields)
            if form == "struct"
            else pa.dense_union(fields, [5, 2])
            if second or not READS_SPARSE_UNIONS
            else pa.sparse_union(fields)
        )
    return {
        "list": lambda: pa.large_list(inner) if second else pa.list_(inner),
        "view": lambda: pa.large_list_view(inner) if second else pa.list_view(inner),
        "fixed": lambda: pa.list_(inner, draw(st.sampled_from([2, 1, 3, 0]))),
        "map": lambda: pa.map_(pa.int8(), inner),
        "dictionary": lambda: pa.dictionary(pa.uint32() if second else pa.int8(), inner),
        "runs": lambda: pa.run_end_encoded(pa.int64() if second else pa.int16(), inner),
        "extension": lambda: pa.opaque(inner, "thing", "tests"),
    }[form]()


def _leaf(kind, rng):
    number = rng.randrange(2, 100)
    if types.is_floating(kind):
        return np.dtype(kind.to_pandas_dtype()).type(number / 4)
    if types.is_boolean(kind):
        return number % 2 == 0
    if types.is_decimal(kind):
        return decimal.Decimal(number) / 4
    if types.is_interval(kind):
        return pa.MonthDayNano([1, number, 3])
    if types.is_fixed_size_binary(kind):
        return b"%03d" % number
    return number if types.is_primitive(kind) else f"é{number}" * (number % 7)


def random_array(kind, count, rng, nulls):
    """A slice, whose children are slices too, and whose nulls hide values."""
    before = rng.choice([0, 0, 1, 9])
    return _whole(kind, before + count + rng.choice([0, 2]), rng, nulls).slice(before, count)


def _whole(kind, count, rng, nulls):
    def child(kind, count):
        return random_array(kind, count, rng, nulls)

    def buffer(numbers, dtype):
        return pa.py_buffer(np.array(numbers, dtype))

    valid = np.array([rng.random() >= nulls for _ in range(count)], bool)
    bitmap = None if valid.all() else pa.py_buffer(np.packbits(valid, bitorder="little"))
    if types.is_null(kind):
        return pa.nulls(count)
    if isinstance(kind, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(kind, child(kind.storage_type, count))
    if types.is_dictionary(kind):
        size = rng.choice([1, 3, 20])
        indices = pa.array([rng.randrange(size) if there else None for there in valid], kind.index_type)
        return pa.DictionaryArray.from_arrays(indices, child(kind.value_type, size))
    if types.is_run_end_encoded(kind):
        ends = [end for end in range(1, count + 1) if end == count or rng.random() < 0.5]
        children = [pa.array(ends, kind.run_end_type), child(kind.value_type, len(ends))]
        return pa.RunEndEncodedArray.from_buffers(kind, count, [None], 0, 0, children)
    if types.is_union(kind):
        buffers = [None, buffer(rng.choices(kind.type_codes, k=count), np.int8)]
        buffers += [buffer(range(count), np.int32)] * (kind.mode == "dense")
        return pa.Array.from_buffers(kind, count, buffers, 0, children=[child(field.type, count) for field in kind])
    if types.is_struct(kind):
        return pa.Array.from_buffers(kind, count, [bitmap], children=[child(field.type, count) for field in kind])
    if types.is_fixed_size_list(kind):
        return pa.Array.from_buffers(kind, count, [bitmap], children=[child(kind.value_type, count * kind.list_size)])
    if isinstance(kind, LISTS) or types.is_map(kind):
        dtype = np.int64 if isinstance(kind, (pa.LargeListType, pa.LargeListViewType)) else np.int32
        lengths = rng.choices(rng.choice([[2], [2], [0], [0, 1, 2, 3]]), k=count)
        offsets = np.cumsum([rng.choice([0, 2]), *lengths]).tolist()
        total, buffers = offsets[-1], [bitmap, buffer(offsets, dtype)]
        if isinstance(kind, (pa.ListViewType, pa.LargeListViewType)):
            starts = rng.choice([offsets[:-1], [rng.randint(0, total - length) for length in lengths]])
            buffers = [bitmap, buffer(starts, dtype), buffer(lengths, dtype)]
        if types.is_map(kind):
            entries = [pa.array(np.arange(total).astype(np.int8)), child(kind.item_type, total)]
            values = pa.StructArray.from_arrays(entries, fields=[kind.key_field, kind.item_field])
        else:
            values = child(kind.value_type, total)
        return pa.Array.from_buffers(kind, count, buffers, children=[values])
    array = pa.array([_leaf(kind, rng) for _ in range(count)], kind)
    return pa.Array.from_buffers(kind, count, [bitmap, *array.buffers()[1:]])


@st.composite
def tables(draw):
    """Tables of a column `x` of any type and a column `id` that numbers the rows, in one to four chunks."""
    kind, rng = draw(arrow_types(draw(st.integers(0, 3)))), random.Random(draw(st.integers(0, 1000)))
    counts, nulls = draw(st.lists(st.integers(0, 12), min_size=1, max_size=4)), draw(st.sampled_from([0, 0.05, 0.3]))
    column = pa.chunked_array([random_array(kind, count, rng, nulls) for count in [counts[0] + 1, *counts[1:]]])
    return pa.table({"x": column, "id": np.arange(len(column))})
