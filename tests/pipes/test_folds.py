"""Splits by group, and folds."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from view_helpers import FORMATS, column, in_epoch, resized, stored

from arrowpipes import ArrowReader, NestedEncoder, Source

ROWS = 300
PATIENTS = np.random.RandomState(0).randint(0, 40, ROWS)
TABLE = pa.table({"id": range(ROWS), "patient": [f"patient number {each}" if each else None for each in PATIENTS]})


@pytest.fixture(scope="module", params=FORMATS)
def data(request, tmp_path_factory):
    return stored(tmp_path_factory.mktemp("folds"), TABLE, request.param)


def check_pair(training, validation, rows, by=None):
    assert (len(training), len(validation)) == (len(column(training)), len(column(validation)))
    assert sorted(column(training) + column(validation)) == list(rows)
    assert not by or not set(column(training, by)) & set(column(validation, by))


def test_a_group_is_on_one_side_which_is_near_its_share(data):
    training, validation = ArrowReader(data).arrow_shuffle(30).arrow_split(0.25, by="patient")
    check_pair(training, validation, range(ROWS), "patient")
    assert abs(len(validation) - 75) <= 8
    assert sorted(in_epoch(validation, 5)) == column(ArrowReader(TABLE).arrow_split(0.25, by="patient")[1])
    assert set(column(ArrowReader(data).arrow_split(0.25, by="patient", seed=1)[1])) != set(column(validation))


@pytest.mark.parametrize("by", [None, "patient"])
@pytest.mark.parametrize("k", [2, 7])
def test_each_row_is_validated_in_one_fold(data, k, by):
    folds = ArrowReader(data, filter=pc.field("id") >= 10).arrow_folds(k, by=by)
    assert len(folds) == k
    for training, validation in folds:
        check_pair(training, validation, range(10, ROWS), by)
        assert abs(len(validation) - 290 / k) <= (14 if by else 2)
    assert sorted(each for _, validation in folds for each in column(validation)) == list(range(10, ROWS))


def test_as_many_folds_as_groups_leaves_one_out_each():
    table = pa.table({"id": range(100), "site": [0] * 97 + [1, 2, 3]})
    folds = ArrowReader(table).arrow_folds(4, by="site")
    assert sorted(sorted(set(column(validation, "site"))) for _, validation in folds) == [[0], [1], [2], [3]]
    with pytest.raises(ValueError, match="at least 5 groups, one for each part, but there are 4"):
        ArrowReader(table).arrow_folds(5, by="site")


def test_among_many_groups_new_rows_move_none():
    def held_out(rows):
        table = pa.Table.from_batches(pa.table({"user": np.arange(rows) // 2}).to_batches(3000))
        return set(column(ArrowReader(table).arrow_split(0.2, by="user")[1], "user"))

    before, after = held_out(20_000), held_out(30_000)
    assert before == {user for user in after if user < 10_000}
    assert 1800 < len(before) < 2200


@pytest.mark.parametrize(
    "kind",
    [pa.int16(), pa.float64(), pa.large_string(), pa.string_view(), pa.decimal128(22), pa.timestamp("s"), "encoded"],
    ids=str,
)
def test_groups_of_any_scalar_type(kind):
    values = pa.array(PATIENTS)
    values = values.cast(pa.string()).dictionary_encode() if kind == "encoded" else values.cast(kind)
    check_pair(*ArrowReader(pa.table({"id": range(ROWS), "g": values})).arrow_split(0.3, by="g"), range(ROWS), "g")


def test_a_group_stays_together_across_the_pipes_of_a_mix(data):
    other = ArrowReader(pa.table({"id": range(ROWS, 2 * ROWS), "who": TABLE["patient"]})).arrow_rename(who="patient")
    mix = ArrowReader(data).arrow_mux(other, stopping_strategy="all_exhausted_without_replacement")
    check_pair(*mix.arrow_split(0.3, by="patient"), range(2 * ROWS), "patient")


def test_groups_that_a_function_makes(data):
    pipe = ArrowReader(data).arrow_map(lambda rows: rows.append_column("ward", pc.divide(rows["id"], 25)))
    check_pair(*pipe.arrow_split(0.5, by="ward"), range(ROWS), "ward")


class Noting(Source):
    def __init__(self):
        super().__init__(pa.schema({"id": pa.int64(), "user": pa.int64()}), [5000] * 4, fingerprint="1", row_bytes=16)
        self.values_read = []

    def read(self, block, rows, columns):
        self.values_read += [(name, len(rows)) for name in columns]
        return dict.fromkeys(columns, block * 5000 + rows)


@pytest.mark.parametrize(
    ("build", "scans"),
    [
        (lambda reader: reader.arrow_split(), 0),
        (lambda reader: reader.arrow_folds(5), 0),
        (lambda reader: reader.arrow_split(by="user"), 1),
        (lambda reader: reader.arrow_folds(20, by="user"), 1),
        (lambda reader: reader.arrow_sample("user"), 1),
        (lambda reader: reader.arrow_sample("balanced", by="user"), 1),
    ],
)
def test_building_takes_at_most_one_scan_of_the_one_column(build, scans):
    build(ArrowReader(source := Noting()))
    assert source.values_read == [("user", 5000)] * 4 * scans


def test_folds_of_a_stream():
    folds = NestedEncoder(lambda: ({"id": each} for each in range(30))).arrow_folds(3)
    assert sorted(each for _, validation in folds for each in column(validation)) == list(range(30))
    with pytest.raises(ValueError, match="rows that can be counted"):
        NestedEncoder(lambda: ({"id": each} for each in range(30))).arrow_folds(3, by="id")


def test_a_fold_resumes_on_more_ranks(data):
    def build(reader):
        return reader.arrow_folds(3, by="patient")[1][0].arrow_shuffle(20).arrow_batch(9)

    assert sorted(column(resized(build(ArrowReader(data)), [(2, 3), (3, None)]))) == sorted(
        column(build(ArrowReader(data)))
    )
