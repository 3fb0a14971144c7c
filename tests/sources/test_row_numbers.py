"""Rows have numbers: `row_index=`, `locate`, a source's `take`, and the keys that random steps draw from."""

import pickle
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from epoch_helpers import table, write
from stage_helpers import in_lanes, numbers, values

from arrowpipes import ArrowPipe, ArrowReader, NestedEncoder, Source
from arrowpipes._flow.steps.base import Step
from arrowpipes._formats.entry import BadFile
from arrowpipes._plan.split import Fold, Split
from arrowpipes._sources import taking
from arrowpipes._sources.files.source import FileSource

SIZES = [50, 0, 39, 1]


class Ids(Source):
    def __init__(self, counts=SIZES, **options):
        super().__init__(table(0).schema, counts, **options)
        self.asked = []

    def read(self, block, rows, columns):
        self.asked.append((len(rows), columns))
        return table(int(self.counts.sum())).take(rows + self.counts[:block].sum()).select(columns)


def write_arrow(path, data, rows=8):
    with pa.ipc.new_file(path, data.schema) as writer:
        writer.write_table(data, rows)


@pytest.fixture(params=["parquet", "arrow", "table", "dataset", "selected", "plugin"])
def data(request, tmp_path):
    """Ninety rows whose ids are their numbers."""
    if request.param == "parquet":
        return write(tmp_path, SIZES, group=8)
    if request.param == "arrow":
        write_arrow(tmp_path / "a.arrow", table(50))
        write_arrow(tmp_path / "b.arrow", table(40, 50))
        return tmp_path
    if request.param == "table":
        return pa.Table.from_batches(table(90).to_batches(7))
    if request.param == "plugin":
        return Ids()
    datasets = pytest.importorskip("datasets")
    if request.param == "dataset":
        return datasets.Dataset(table(90))
    return datasets.Dataset(table(90).take(np.arange(90)[::-1])).select(range(89, -1, -1))


def source_of(pipe):
    return pipe._program.node.source


def test_the_number_survives_every_stage_that_moves_rows(data):
    reader = ArrowReader(data, row_index="row", filter=pc.field("id") != 3)
    assert reader.schema.field("row").type == pa.int64()
    train, held = reader.arrow_split(0.3)
    mixed = train.arrow_shuffle(9).arrow_mux(held, stopping_strategy="all_exhausted_without_replacement")
    batches = list(mixed.arrow_batch(7))
    assert values(batches, "row") == values(batches)
    assert sorted(values(batches)) == [each for each in range(90) if each != 3]


def test_the_number_changes_no_order(tmp_path):
    folder = write(tmp_path, [300, 300], group=20)
    plain, numbered = (ArrowReader(folder, row_index=name).arrow_shuffle(buffer_bytes=4000) for name in (None, "row"))
    assert values(plain) == values(numbered, "row")


def test_locate_names_the_file_and_its_row(tmp_path):
    reader = ArrowReader(write(tmp_path, SIZES, group=8), row_index="row", filter=pc.field("id") > 40)
    found = [reader.locate(number) for number in (0, 49, 50, np.int64(88), 89)]
    assert [(path[-11:-8], row) for path, row in found] == [
        ("000", 0),
        ("000", 49),
        ("002", 0),
        ("002", 38),
        ("003", 0),
    ]
    assert ArrowReader(table(5)).locate(4) == (None, 4)
    for number in (-1, 90):
        with pytest.raises(IndexError, match="90 rows"):
            reader.locate(number)


def test_a_text_file_is_located_by_its_own_name(tmp_path):
    pyarrow.csv.write_csv(table(5).select(["id"]), tmp_path / "a.csv")
    assert ArrowReader(tmp_path).locate(3) == (str(tmp_path / "a.csv"), 3)


def test_folders_that_a_filter_rules_out_still_count(tmp_path):
    for part in range(3):
        write(tmp_path / f"part={part}", [10], first=10 * part)
    reader = ArrowReader(tmp_path, filter=pc.field("part") == 2, row_index="row")
    assert values(reader, "row") == values(reader) == list(range(20, 30))


def test_a_name_that_is_taken_is_refused():
    with pytest.raises(ValueError, match="row_index='id' names a column"):
        ArrowReader(table(3), row_index="id")
    with pytest.raises(TypeError, match="row_index must be the name"):
        ArrowReader(table(3), row_index=True)


def test_a_source_gives_any_rows(data):
    reader = ArrowReader(data, row_index="row", filter=pc.bit_wise_and(pc.field("id"), 3) != 1)
    rng = np.random.default_rng(0)
    for pipe in (ArrowReader(data), reader, *reader.arrow_split(0.3), reader.arrow_head(20)):
        whole, source = pa.concat_tables(pipe), source_of(pipe)
        for size in (0, 1, 5, 200, 5):
            wanted = rng.integers(0, len(whole), size)
            assert source.take(wanted).table() == whole.take(wanted)
            assert source.select(["id"]).take(wanted).table() == whole.select(["id"]).take(wanted)
        assert pickle.loads(pickle.dumps(source)).take(wanted).table() == whole.take(wanted)


@pytest.mark.parametrize("blocks", [0.5, 3, 100])
def test_decoded_blocks_are_kept_within_a_bound(tmp_path, monkeypatch, blocks):
    pq.write_table(pa.table({"id": np.arange(20_000)}), tmp_path / "a.parquet", row_group_size=1000)
    source, opened = source_of(ArrowReader(tmp_path)), []
    monkeypatch.setattr("arrowpipes._util.budgets.MEMORY_CACHE", int(blocks * 8000))
    for name in ("pick", "on_map"):
        monkeypatch.setattr(FileSource, name, lambda *arguments: None)
    monkeypatch.setattr(source, "open", lambda block: opened.append(block) or FileSource.open(source, block))
    for seed in range(2):
        wanted = np.random.default_rng(seed).integers(0, 20_000, 500)
        assert np.array_equal(taking.take(source, wanted).column(0), wanted)
        assert len(source.kept.entries) <= blocks
    assert len(opened) == 20 if blocks == 100 else 37 <= len(opened) <= 40


def test_more_mapped_blocks_than_may_be_kept(monkeypatch):
    monkeypatch.setattr(taking, "MOST_ENTRIES", 4)
    source, wanted = source_of(numbers(100, chunk=3)), np.arange(99, -1, -3)
    source.kept = taking.Kept(4)
    assert np.array_equal(source.take(wanted).column(0), wanted)
    assert len(source.kept.entries) <= 4


def test_a_mapped_file_that_has_changed_is_noticed(tmp_path):
    write_arrow(tmp_path / "a.arrow", table(50))
    source = source_of(ArrowReader(tmp_path))
    source.take(np.arange(3))
    write_arrow(tmp_path / "a.arrow", table(5))
    source.kept.next_check = 0
    with pytest.raises(BadFile, match="has changed"):
        source.take(np.arange(3))


@pytest.mark.parametrize("held_out", [False, True])
def test_a_part_finds_its_rows_by_arithmetic(held_out):
    shares = [Fraction(1, 10), Fraction(1, 2), Fraction(3, 7), Fraction(7, 9), Fraction(123456789, 10**9)]
    for part in [*(Split(share, 1, held_out) for share in shares), Fold(0, 2, 1, held_out), Fold(3, 5, 1, held_out)]:
        for first in (0, 10**10):
            rows = np.arange(first, first + 500)
            rows = rows[part.holds(rows)]
            items = part.count_before(rows)
            assert (np.diff(items) == 1).all()
            assert np.array_equal(part.rows_at(items), rows)
            assert np.array_equal(part.rows_at(items[::-20]), rows[::-20])


class ShowKeys(Step):
    label, needs_keys = "keys", True

    def schema(self, schema):
        return schema.append(pa.field("key", pa.uint64()))

    def apply(self, rows, key, run):
        return rows.with_columns(self.schema(rows.schema), {"key": pa.array(rows.item_keys())})


def with_keys(pipe):
    return ArrowPipe(pipe._program.then(ShowKeys()), pipe)


def same(rows):
    return rows


KEYED = {
    "shuffle": lambda a: a.arrow_shuffle(16).arrow_map(same).arrow_filter(pc.field("id") != 7).arrow_shuffle(5),
    "batch": lambda a: a.arrow_shuffle(16).arrow_batch(8).arrow_map(same),
    "repeat": lambda a: a.arrow_shuffle(16).arrow_repeat(3).arrow_shuffle(7),
    "head": lambda a: a.arrow_shuffle(16).arrow_head(20).arrow_repeat(2),
    "mix": lambda a: a.arrow_mux(a, a.arrow_head(9), stopping_strategy="all_exhausted").arrow_shuffle(9),
    "stream": lambda a: NestedEncoder(lambda: iter(table(30).to_pylist())).arrow_repeat(2).arrow_shuffle(9),
}


@pytest.mark.parametrize("name", KEYED)
def test_keys_differ_for_every_item_and_epoch_but_not_by_topology(tmp_path, name):
    plain = KEYED[name](ArrowReader(write(tmp_path, SIZES, group=8)))
    pipe = with_keys(plain)

    def pairs(lanes):
        ids, keys = (in_lanes(pipe, lanes, column) for column in ("id", "key"))
        assert ids == in_lanes(plain, lanes)
        return sorted(pair for lane in zip(ids, keys) for pair in zip(*lane))

    alone = pairs(1)
    keys = {key for _, key in alone}
    assert len(keys) == len(alone)
    if name != "mix":  # whose last pass over a source is a part, which depends on the lanes
        assert pairs(3) == alone
    pipe.set_epoch(1)
    assert not keys & set(values(pipe, "key"))


def test_rows_carry_no_keys_unless_a_step_asks():
    program = numbers(10).arrow_shuffle().arrow_batch(2)._program
    assert program.bucketed(2) is program.node


def test_a_plugin_is_asked_only_for_the_rows_and_columns_that_are_needed():
    plugin = Ids(row_bytes=30, fingerprint="ids")
    held = ArrowReader(plugin, columns=["id"]).arrow_split(0.1)[1]
    assert len(values(held)) == sum(rows for rows, _ in plugin.asked) == 9
    assert all(columns == ["id"] for _, columns in plugin.asked)


@pytest.mark.parametrize(
    ("result", "problem"),
    [
        ({"id": [1]}, "has 1 rows where 2"),
        ({"other": [1, 2]}, "lacks the column 'id'"),
        ({"id": np.array([0.5, 1])}, "'id' cannot go from double to int64"),
        ([1, 2], "a table or a dict of columns, not list"),
    ],
)
def test_what_a_plugin_returns_is_checked(result, problem):
    class Wrong(Ids):
        def read(self, block, rows, columns):
            return result

    with pytest.raises(ValueError, match=f"Wrong.read returned for Wrong, row 0 .*{problem}"):
        list(ArrowReader(Wrong([2]), columns=["id"]))


def test_a_plugin_needs_a_revision_or_a_key_to_be_cached(tmp_path):
    plugin = Ids()
    with pytest.raises(ValueError, match="needs key="):
        ArrowReader(plugin).arrow_cache(tmp_path)
    plugin.revision = "first"
    assert values(ArrowReader(plugin).arrow_cache(tmp_path)) == list(range(90))
