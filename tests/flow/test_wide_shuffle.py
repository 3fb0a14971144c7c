"""How widely a window draws, what stays of the first order, and that memory changes no row."""

import gc
import json
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from order_helpers import in_order_1
from parquet_helpers import PLAIN
from sources_helpers import write
from stage_helpers import in_lanes, values

from arrowpipes import ArrowLoader, ArrowMultiplexer, ArrowReader
from arrowpipes._arrow.digests import digest
from arrowpipes._flow.nodes.scan import Scan
from arrowpipes._formats.parquet.footer import decoding_pool
from arrowpipes._migrate.states import ORDERS
from arrowpipes._plan.order import Order
from arrowpipes._sources import holding
from arrowpipes._storage.cache import spill

GOLDEN = Path(__file__).parents[1] / "golden"


def files(sizes):
    """Each is its number over and over."""
    return pa.array([number.to_bytes(4, "little") * (size // 4) for number, size in enumerate(sizes)])


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    """1,000 sorted classes of large plain values, in more row groups than are held whole."""
    table = pa.table({"image": files([4400] * 4000), "label": np.arange(4000) // 4, "id": np.arange(4000)})
    return write(tmp_path_factory.mktemp("images") / "a.parquet", table, group=100, data_page_size=50_000, **PLAIN)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    table = {"label": np.arange(40_000) // 40, "id": np.arange(40_000)}
    return write(tmp_path_factory.mktemp("small") / "a.parquet", table, group=40)


def classes_in_a_batch(pipe):
    batches = list(pipe.arrow_batch(256))
    assert sorted(values(batches)) == list(range(sum(map(len, batches))))
    return np.mean([len(set(batch["label"].to_pylist())) for batch in batches[:-1]])


def test_sorted_row_groups_of_small_rows_mix(small):
    assert classes_in_a_batch(ArrowReader(small).arrow_shuffle(2400)) > 200
    assert classes_in_a_batch(in_order_1(ArrowReader(small).arrow_shuffle(2400))) < 100


def test_sorted_images_are_read_by_the_row(images):
    pipe = ArrowReader(images).arrow_shuffle(1500)
    assert classes_in_a_batch(ArrowReader(images).arrow_shuffle(3000)) > 200
    assert pa.concat_tables(pipe).sort_by("id") == pq.read_table(images)
    assert sorted(row for lane in in_lanes(pipe, 3) for row in lane) == list(range(4000))


@pytest.mark.parametrize("data", ["images", "small"])
def test_a_wide_shuffle_resumes_exactly(request, data):
    def loader():
        return ArrowLoader(ArrowReader(request.getfixturevalue(data)).arrow_shuffle(1500).arrow_batch(700))

    first, second = loader(), loader()
    batches = iter(first)
    for _ in range(3):
        next(batches)
    second.load_state_dict(first.state_dict())
    assert values(second) == values(batches)


@pytest.mark.parametrize(("group", "buffer"), [(500, 100), (50, 4000), (50, 3000)])
def test_the_order_stays_where_the_old_cap_did_not_limit_it(tmp_path, group, buffer):
    reader = ArrowReader(write(tmp_path / "a.parquet", {"id": range(4000)}, group=group))
    assert values(reader.arrow_shuffle(buffer)) == values(in_order_1(reader.arrow_shuffle(buffer)))


@pytest.mark.parametrize(("labels", "warns"), [(np.arange(8000) // 8, True), (np.arange(8000) % 1000, False)])
def test_sorted_data_that_stays_poorly_mixed_is_warned_of(tmp_path, labels, warns):
    reader = ArrowReader(write(tmp_path / "a.parquet", {"id": np.arange(8000), "label": labels}, group=200))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        reader.arrow_shuffle(100)
    assert ["sorted by 'label'" in str(each.message) for each in caught] == [True] * warns


CLASSES = np.arange(80_000) // 800
CHANCE = np.random.default_rng(0)
GROUPED = {
    "ascending": CLASSES,
    "far apart": 1000 * CLASSES,
    "in no order": CHANCE.permutation(100)[CLASSES],
    "names": np.char.zfill(CLASSES.astype(str), 3),
    "names in natural order": np.char.add("c", CLASSES.astype(str)),
}
MIXED = {
    "shuffled": CHANCE.permutation(1000 * CLASSES),
    "mostly zero": np.where(CHANCE.random(80_000) < 0.002, CHANCE.integers(0, 10**6, 80_000), 0),
    "mostly zero, signed": np.where(CHANCE.random(80_000) < 0.002, CHANCE.integers(-999, 999, 80_000), 0),
    "mostly null": pa.array(CHANCE.integers(0, 10**6, 80_000), mask=CHANCE.random(80_000) > 0.002),
    "ids": np.arange(80_000) * 7,
}


def labelled(folder, labels):
    """Too large to be held whole."""
    vectors = pa.FixedSizeListArray.from_arrays(np.zeros(80_000 * 128, np.float32), 128)
    return ArrowReader(write(folder / "a.parquet", {"id": range(80_000), "x": vectors, "label": labels}, group=10_000))


@pytest.mark.parametrize("layout", GROUPED)
def test_classes_that_lie_together_are_counted_and_the_default_mixes_them(tmp_path, layout):
    reader = labelled(tmp_path, GROUPED[layout])
    with pytest.warns(UserWarning, match=r"by 'label', which has about 10\d values"):
        assert classes_in_a_batch(reader.arrow_shuffle(1000)) < 20
    assert classes_in_a_batch(reader.arrow_shuffle()) > 80  # A global shuffle gives 92.


@pytest.mark.parametrize("layout", MIXED)
def test_columns_that_are_small_for_other_reasons_are_not_warned_of(tmp_path, layout):
    reader = labelled(tmp_path, MIXED[layout])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        reader.arrow_shuffle(1000)
    assert not caught


@pytest.fixture(scope="module")
def lopsided(tmp_path_factory):
    """Short rows come before long ones."""
    table = {"text": files([8] * 2000 + [4000] * 2000), "id": np.arange(4000)}
    return write(tmp_path_factory.mktemp("lopsided") / "a.parquet", table, group=100, use_dictionary=False)


@pytest.mark.parametrize("mapped", [False, True])
def test_a_buffer_in_bytes_goes_by_all_rows_and_not_the_first(lopsided, mapped):
    pipe = ArrowReader(lopsided).arrow_map(lambda table: table) if mapped else ArrowReader(lopsided)
    assert 400 < pipe.arrow_shuffle(buffer_bytes=1 << 20)._program.node.size < 1000
    assert in_order_1(pipe.arrow_shuffle(buffer_bytes=1 << 20))._program.node.size > 40_000


def test_the_sources_of_a_mix_share_one_budget(tmp_path):
    table = {"x": pa.FixedSizeListArray.from_arrays(np.zeros(4000 * 256, np.float32), 256)}
    scan = ArrowReader(write(tmp_path / "a.parquet", table, group=500))._program.node
    assert scan.plan_for(100, Order(), sharing=3).keep_whole and scan.plan_for(100, ORDERS[1], sharing=100).keep_whole
    assert not scan.plan_for(100, Order(), sharing=100).keep_whole


@pytest.fixture
def spilled(monkeypatch):
    """Leaves no memory for open blocks or for excess, and lists the rows of each batch that goes to disk."""
    rows, move = [], holding.spilled

    def noting(batch):
        if (moved := move(batch)) is not None:
            rows.append(len(moved))
        return moved

    def begin():
        for name in ("OPEN_BLOCKS", "EXCESS_AHEAD", "EXCESS", "LEAST_WORK", "DISK_RESERVE"):
            monkeypatch.setattr(f"arrowpipes._util.budgets.{name}", 0)
        monkeypatch.setattr(spill, "_rest_until", 0.0)
        monkeypatch.setattr(holding, "spilled", noting)
        return rows

    return begin


CHAINS = {
    "shuffled": lambda path: in_order_1(ArrowReader(path).arrow_shuffle(300)),
    "mixed": lambda path: in_order_1(ArrowMultiplexer(ArrowReader(path), ArrowReader(path)).arrow_shuffle(600)),
    "in order": ArrowReader,
}


@pytest.mark.parametrize("room", [True, False])
@pytest.mark.parametrize("name", CHAINS)
def test_what_does_not_fit_goes_to_disk_and_the_rows_stay(lopsided, spilled, monkeypatch, name, room):
    monkeypatch.setattr("arrowpipes._flow.nodes.scan._SMALL_BLOCK_BYTES", 0)
    monkeypatch.setattr("arrowpipes._flow.nodes.scan._MOST_TOGETHER", 1)
    expected, rows = pa.concat_tables(CHAINS[name](lopsided)), spilled()
    monkeypatch.setenv("ARROWPIPES_CACHE_BYTES", str(room << 30))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert pa.concat_tables(CHAINS[name](lopsided)) == expected
    assert ["cannot be moved to disk" in str(each.message) for each in caught] == [True] * (not room)
    assert not room or sum(rows) >= 2000


def test_a_block_with_huge_pages_is_decoded_at_once_and_its_decoder_let_go(tmp_path, monkeypatch):
    table = pa.table({"image": files([20_000] * 1700), "id": np.arange(1700)})
    path, most = write(tmp_path / "a.parquet", table, group=425), 0
    pipe = ArrowReader(path).arrow_shuffle(100).arrow_batch(100)
    monkeypatch.setattr("arrowpipes._flow.nodes.scan._MOST_TOGETHER", 1)
    before, batches = holding.open_blocks.total, []
    for batch in pipe:
        batches.append(batch)
        most = max(most, holding.open_blocks.total - before)
    assert pa.concat_tables(batches).sort_by("id") == table
    assert table.nbytes <= most < 1.5 * table.nbytes and holding.open_blocks.total <= before


def test_the_decoder_of_many_columns_is_weighed_by_what_it_holds(tmp_path, monkeypatch):
    monkeypatch.setattr("arrowpipes._util.native.core", None)  # whose memory no pool counts
    table = {f"c{at}": np.random.default_rng(at).random(2000, np.float32) for at in range(600)}
    source = ArrowReader(write(tmp_path / "a.parquet", table, group=2000))._program.node.source
    pools = {pool.backend_name: pool for pool in (pa.default_memory_pool(), decoding_pool())}.values()
    gc.collect()
    before, cursor = sum(pool.bytes_allocated() for pool in pools), source.open(0)
    cursor.read(0, 1)
    assert 0.5 < cursor.held_bytes / (sum(pool.bytes_allocated() for pool in pools) - before) < 2


@pytest.mark.parametrize("data", ["plain", "V1"])
def test_views_of_pages_reach_neither_a_function_nor_a_batch(tmp_path, data):
    table = pa.table({"x": pa.FixedSizeListArray.from_arrays(np.arange(34 << 18, dtype=np.float32), 1024)})
    options = PLAIN if data == "plain" else {"use_dictionary": False, "data_page_version": "1.0"}
    reader = ArrowReader(path := write(tmp_path / "a.parquet", table, group=256, **options))

    def checked(rows):
        assert all(chunk.values.buffers()[1].address % 4 == 0 for chunk in rows["x"].chunks)
        return rows

    for pipe in (reader, reader.arrow_map(checked)):
        found = [batch["x"].neg_() for batch in pipe.arrow_shuffle(600).arrow_batch(64).arrow_to_tensor()]
        assert (np.sort(-np.concatenate(found).ravel()) == np.arange(34 << 18)).all()
    if data != "plain":
        return  # Its pages are decoded, so rows that have been read don't depend on the file.
    batches = iter(reader.arrow_shuffle(600).arrow_batch(64))
    next(batches)
    with open(path, "r+b") as file:
        file.write(b"PAR1")
    with pytest.raises(OSError, match=r"a\.parquet has changed"):
        list(batches)


def plans(images, small, lopsided):
    """Each new kind of plan. They go by sizes that are far from any threshold, so any writer's files will do."""
    pipes = {
        "by the row": ArrowReader(images, lanes=3).arrow_shuffle(600),
        "wide": ArrowReader(small, lanes=2).arrow_shuffle(1000, seed=1),
        "misjudged": ArrowReader(lopsided).arrow_shuffle(900),
        "shared": ArrowMultiplexer(*[ArrowReader(lopsided) for _ in range(3)]).arrow_shuffle(900),
    }
    found = {name: digest(values(pipe.arrow_batch(500))) for name, pipe in pipes.items()}
    source = ArrowReader(small)._program.node.source
    for row_bytes, open_bytes, window, sharing in (
        np.array(np.meshgrid([8, 3000, 70_000], [1000, 2 << 20], [100, 10_000], [1, 100])).T.reshape(-1, 4).tolist()
    ):
        source.row_bytes, source.open_bytes = row_bytes, open_bytes
        found[f"{row_bytes} {open_bytes} {window} {sharing}"] = (
            Scan(source).plan_for(window, Order(), sharing).open_blocks
        )
    return found


def test_order_2_is_unchanged(images, small, lopsided):
    assert plans(images, small, lopsided) == json.loads((GOLDEN / "order-v2-plans.json").read_text())
