"""The default shuffle spreads rows after every stage and from every kind of source."""

import gzip
import io
import json
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from media_helpers import saved
from order_helpers import WELL_SPREAD, longest_absence
from PIL import Image
from sources_helpers import write
from tokenizer_helpers import small_tokenizer

from arrowpipes import ArrowMultiplexer, ArrowPipe, ArrowReader, NestedEncoder, Source, View
from arrowpipes._plan import constants

ROWS = 6000
IDS = np.arange(ROWS)
PLAIN = pa.table({"id": IDS, "size": 1 + IDS % 7, "group": IDS // 50, "part": IDS // 1000, "text": ["a b"] * ROWS})
PIXEL = saved(Image.new("L", (1, 1)))
LARGE = pc.field("size") > 1


@pytest.fixture(autouse=True)
def _as_if_large(monkeypatch):
    """The rows fill twelve windows, each of which draws on only four blocks."""
    monkeypatch.setattr(constants, "SHUFFLE_WINDOW", constants.Budget(1 << 30, 1, ROWS // 12))
    monkeypatch.setattr(constants, "POOL_BLOCKS", constants.Budget(1, 4, 4))
    monkeypatch.setattr(constants, "DECODED_BLOCKS", 4)
    monkeypatch.setattr(constants, "MAPPED_BLOCKS", 4)
    monkeypatch.setattr(constants, "WIDE_BYTES", 0)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    rows = PLAIN.append_column("run", [[[row] * (1 + row % 2) for row in range(ROWS)]])
    return write(tmp_path_factory.mktemp("rows") / "a.parquet", rows.append_column("png", [[PIXEL] * ROWS]), group=250)


class EveryOther(View):
    def count(self, block):
        return len(self.items(block, None))

    def items(self, block, rng):
        return np.array(block.rows)[::2]


def doubled(rows):
    return rows.take(np.arange(2 * len(rows)) // 2)


def packed(pipe, **options):
    return pipe.arrow_pack("run", 2, **options)


def mixed(reader, stage=lambda pipe: pipe):
    return ArrowMultiplexer(stage(reader.arrow_head(1000)), stage(reader.arrow_skip(1000)))


#: A name begins with the last stage.
STAGES = {
    "batch": lambda pipe: pipe.arrow_batch(50),
    "batch in buckets": lambda pipe: pipe.arrow_batch(2, bucket_by="size"),
    "batch under a budget": lambda pipe: pipe.arrow_batch(max_total=40, bucket_by="size"),
    "batch of a mix under a budget": lambda pipe: mixed(pipe).arrow_batch(max_total=40, bucket_by="size"),
    "batch of distinct values": lambda pipe: pipe.arrow_batch(10, unique="group"),
    "batch of one key": lambda pipe: pipe.arrow_batch(10, by="size"),
    "cache": lambda pipe: pipe.arrow_cache("cache"),
    "cache of a packer": lambda pipe: packed(pipe).arrow_cache("cache"),
    "cache of a function": lambda pipe: pipe.arrow_map(doubled, keeps_rows=False).arrow_cache("cache", key="one"),
    "crop": lambda pipe: pipe.arrow_crop("run", 1),
    "crop of a cache": lambda pipe: pipe.arrow_filter(LARGE).arrow_cache("cache").arrow_crop("run", 1),
    "decode": lambda pipe: pipe.arrow_decode({"png": "image"}),
    "drop": lambda pipe: pipe.arrow_drop("text"),
    "filter": lambda pipe: pipe.arrow_filter(lambda rows: pc.greater(rows["size"], 1)),
    "folds": lambda pipe: pipe.arrow_folds(5, by="group")[1][0],
    "head of an endless pipe": lambda pipe: pipe.arrow_repeat().arrow_head(ROWS),
    "head of a counted packer": lambda pipe: packed(pipe, counted=True).arrow_head(4000),
    "head of a sample": lambda pipe: pipe.arrow_sample("size").arrow_head(ROWS - 5),
    "ids": lambda pipe: pipe.arrow_ids("text", buckets=9),
    "join": lambda pipe: pipe.arrow_join(pa.table({"size": range(8), "more": range(8)}), "size"),
    "labels": lambda pipe: pipe.arrow_rename(run="input_ids").arrow_pack("input_ids", 2).arrow_labels(),
    "map": lambda pipe: pipe.arrow_map(doubled, keeps_rows=False),
    "mux": mixed,
    "mux with shares": lambda pipe: pipe.arrow_head(3000).arrow_mux(pipe.arrow_skip(3000), probabilities=[3, 2]),
    "mux of filters": lambda pipe: mixed(pipe, lambda part: part.arrow_filter(LARGE)),
    "mux of packers": lambda pipe: mixed(pipe, packed),
    "mux of caches": lambda pipe: mixed(pipe, lambda part: part.arrow_filter(LARGE).arrow_cache("cache")),
    "pack": lambda pipe: packed(pipe, strategy="best_fit", buffer_size=50),
    "pack that is counted": lambda pipe: packed(mixed(pipe), counted=True),
    "pad": lambda pipe: pipe.arrow_pad("run", length=2),
    "rename": lambda pipe: pipe.arrow_rename(size="length"),
    "repeat": lambda pipe: pipe.arrow_repeat(2),
    "sample": lambda pipe: pipe.arrow_sample("size"),
    "select": lambda pipe: pipe.arrow_select("id"),
    "shuffle": lambda pipe: pipe.arrow_shuffle(20),
    "skip of a shuffle": lambda pipe: pipe.arrow_shuffle(20).arrow_skip(5, allow_overlap=True),
    "split": lambda pipe: pipe.arrow_split(0.1)[0],
    "stack": lambda pipe: pipe.arrow_stack("x", ["size", "group"]),
    "take": lambda pipe: mixed(pipe).arrow_take(range(ROWS - 5)),
    "to_tensor": lambda pipe: pipe.arrow_select("id").arrow_batch(50).arrow_to_tensor(),
    "tokenize": lambda pipe: pipe.arrow_tokenize(small_tokenizer()),
    "view": lambda pipe: pipe.arrow_view(EveryOther()),
    "window": lambda pipe: pipe.arrow_window(2, by="group"),
}


def ids_in(batch):
    """A packed row or a window counts as its first row."""
    if isinstance(batch, dict):
        return batch["id"].numpy()
    column = batch[next(name for name in ("id", "run", "input_ids") if name in batch.schema.names)]
    return (column if pa.types.is_integer(column.type) else pc.list_element(column, 0)).to_numpy()


def absence(pipes):
    return longest_absence(*(list(map(ids_in, pipe)) for pipe in pipes))


def test_no_stage_is_left_out():
    public = {name.removeprefix("arrow_") for name in vars(ArrowPipe) if name.startswith("arrow_")}
    assert {name.split()[0] for name in STAGES} == public


@pytest.mark.filterwarnings("ignore:Ranks may take", "ignore:.*buffer")
@pytest.mark.parametrize("name", STAGES)
def test_after_a_stage(path, monkeypatch, tmp_path, name):
    monkeypatch.chdir(tmp_path)
    readers = [ArrowReader(path, rank=rank, world_size=2) for rank in range(2)]
    assert absence(STAGES[name](reader).arrow_shuffle() for reader in readers) <= WELL_SPREAD


class Counting(Source):
    def __init__(self):
        super().__init__(pa.schema({"x": pa.int64()}), counts=[500] * 12)

    def read(self, block, rows, columns):
        return {"x": np.arange(500)[rows]}


def csv(folder):
    pyarrow.csv.write_csv(PLAIN, folder / "a.csv")


def compressed_json(folder):
    (folder / "a.jsonl.gz").write_bytes(gzip.compress("\n".join(map(json.dumps, PLAIN.to_pylist())).encode()))


def hive(folder):
    pq.write_to_dataset(PLAIN, folder, partition_cols=["part"])


def delta(folder):
    pytest.importorskip("deltalake").write_deltalake(folder, PLAIN)


def compressed_arrow(folder):
    write(folder / "a.arrow", PLAIN, "file", 250, compression="zstd")


def images(folder):
    for row in range(ROWS):
        (folder / str(row // 1000)).mkdir(exist_ok=True)
        (folder / str(row // 1000) / f"{row}.png").write_bytes(PIXEL)


def shards(folder):
    for number, rows in enumerate(np.split(IDS, 6)):
        with tarfile.open(folder / f"{number}.tar", "w") as shard:
            for row in rows:
                member = tarfile.TarInfo(f"{row}.txt")
                member.size = 1
                shard.addfile(member, io.BytesIO(b"a"))


def dataset(folder):
    return pytest.importorskip("datasets").Dataset(PLAIN).select(IDS[::-1])


def frame(folder):
    return PLAIN.to_pandas()


def own_source(folder):
    return Counting()


@pytest.mark.filterwarnings("ignore:.*buffer")
@pytest.mark.parametrize(
    "make", [csv, compressed_json, hive, delta, compressed_arrow, images, shards, dataset, frame, own_source]
)
def test_from_a_source(tmp_path, make):
    source = make(tmp_path)
    reader = ArrowReader(tmp_path if source is None else source, row_index="n")

    def measured(buffer):
        return longest_absence([batch["n"].to_numpy() for batch in reader.arrow_shuffle(buffer)])

    assert measured(None) <= WELL_SPREAD < measured(200) / 2


def test_from_a_list():
    assert absence([NestedEncoder(PLAIN.select(["id"]).to_pylist()).arrow_shuffle()]) <= WELL_SPREAD
