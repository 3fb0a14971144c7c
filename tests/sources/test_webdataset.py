"""WebDataset tar shards."""

import gzip
import io
import os
import shutil
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from forking import python
from media_helpers import recorded, saved
from pyarrow.fs import LocalFileSystem
from servers import HttpServer

from arrowpipes import ArrowLoader, ArrowReader
from arrowpipes._sources.media import shard_index, tar
from arrowpipes._storage.store import Store

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "error::UserWarning")
GOLDEN = Path(__file__).parents[1] / "golden" / "webdataset"
PNG = saved(np.full((4, 6, 3), 7, np.uint8))


def packed(members, format=tarfile.PAX_FORMAT):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w", format=format) as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size, info.mtime = len(data), 1.5
            archive.addfile(info, io.BytesIO(data))
    return file.getvalue()


def shard(path, members, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(packed(members, **options))
    return path


def numbered(numbers):
    return {name: data for n in numbers for name, data in {f"{n}.cls": b"%d" % n, f"{n}.png": PNG}.items()}


def rows_of(pipe):
    return [row for table in pipe for row in table.to_pylist()]


def test_a_column_for_each_suffix(tmp_path):
    first = {"a/1.JPG": PNG, "a/1.cls": b"3\n", "a/1.txt": "größer".encode(), "a/1.json": b"{}", "a/1.npy": b"\xff"}
    shard(tmp_path / "s-2.tar", {"__notes__/x.txt": b"", **first, "a/._1.JPG": b"x", "b.txt": b""})
    shard(tmp_path / "s-10.tar", {"c.seg.png": PNG, "c.flac": recorded(np.zeros(50))})
    reader = ArrowReader(tmp_path)
    empty = dict.fromkeys(["cls", "flac", "jpg", "json", "npy", "seg.png", "txt"])
    parts = {"cls": 3, "jpg": {"bytes": PNG, "path": "a/1.jpg"}, "json": "{}", "npy": b"\xff", "txt": "größer"}
    assert rows_of(reader)[:2] == [{"__key__": "a/1", **empty, **parts}, {"__key__": "b", **empty, "txt": ""}]
    decoded = rows_of(reader.arrow_decode(mono=True))
    assert np.shape(decoded[0]["jpg"]) == np.shape(decoded[2]["seg.png"]) == (3, 4, 6)
    assert len(decoded[2]["flac"]) == 50
    assert reader.locate(2) == (str(tmp_path / "s-10.tar"), 0)
    assert reader.take([2, 0])["__key__"].to_pylist() == ["c", "a/1"]
    assert rows_of(ArrowReader(tmp_path / "s-10.tar", columns=["__key__"])) == [{"__key__": "c"}]
    assert sorted(os.listdir(tmp_path)) == ["s-10.tar", "s-2.tar"]


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_members_lie_where_tarfile_finds_them(tmp_path, format):
    members = {"é" * 60 + "/" + "k" * 90 + ".bin": b"x" * 513, "empty.bin": b"", "zeros.bin": bytes(2048)}
    path = shard(tmp_path / "a.tar", members, format=format)
    with tarfile.open(path) as archive:
        expected = [(info.name, info.offset_data, info.size) for info in archive]
    assert list(tar.members(Store().stat(str(path)))) == expected


@pytest.mark.skipif(not shutil.which("tar"), reason="needs the program tar")
def test_what_the_tar_program_writes(tmp_path):
    (tmp_path / "in").mkdir()
    for name, data in {"1.txt": "one", "1.cls": "1", "2.cls": "2"}.items():
        (tmp_path / "in" / name).write_text(data)
    os.link(tmp_path / "in/1.txt", tmp_path / "in/2.txt")
    unsorted = ["in", "in/1.txt", "in/2.cls", "in/2.txt", "in/1.cls"]
    subprocess.run(["tar", "-cf", "a.tar", "--no-recursion", *unsorted], cwd=tmp_path, check=True)
    rows = [{"__key__": "in/1", "cls": 1, "txt": "one"}, {"__key__": "in/2", "cls": 2, "txt": "one"}]
    assert rows_of(ArrowReader(tmp_path / "a.tar")) == rows
    (tmp_path / "twice.tar").write_bytes((tmp_path / "a.tar").read_bytes() * 2)
    assert rows_of(ArrowReader(tmp_path / "twice.tar")) == rows * 2
    (tmp_path / "in/3.txt").symlink_to("1.txt")
    subprocess.run(["tar", "-cf", "b.tar", "in"], cwd=tmp_path, check=True)
    with pytest.raises(OSError, match=r"b\.tar holds in/3\.txt as a link"):
        ArrowReader(tmp_path / "b.tar")


def test_a_tar_that_is_cut_off_anywhere_is_an_error(tmp_path):
    whole = packed(numbered(range(2)))
    end = -(-len(whole.rstrip(b"\0")) // 512) * 512
    for size in range(0, end + 1, 128):
        (path := tmp_path / f"cut-{size}.tar").write_bytes(whole[:size])
        with pytest.raises(OSError, match=rf"cut-{size}\.tar is truncated"):
            ArrowReader(path, filesystem=LocalFileSystem() if size % 3 else None)


@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_damage_to_a_header_loses_no_sample_in_silence(tmp_path, format):
    whole = packed({f"{'k' * 120}{n}.cls": b"%d" % n for n in range(3)}, format)
    headers = [start for start in range(0, len(whole), 512) if whole[start + 257 : start + 262] == b"ustar"]
    assert len(headers) == 6
    for start in headers:
        for place in (0, 125, 150, 156, 300):
            damaged = bytearray(whole)
            damaged[start + place] ^= 1
            (path := tmp_path / f"{start}-{place}.tar").write_bytes(damaged)
            with pytest.raises(OSError, match=f"{path.name} is damaged"):
                ArrowReader(path, filesystem=LocalFileSystem() if place % 2 else None)


def test_bad_shards_are_named_and_can_be_skipped(tmp_path):
    whole = packed(numbered(range(3)))
    bad = {
        "flipped.tar": (whole[:2050] + b"?" + whole[2051:], "is damaged"),
        "packed.tar.gz": (gzip.compress(whole), "is compressed as a whole"),
        "pointer.tar": (b"version https://git-lfs.github.com/spec/v1\n", "is a Git LFS pointer"),
        "dotted.tar": (packed({f"a.{n}.png": b"" for n in range(300)}), "brings the number of suffixes"),
    }
    for name, (data, problem) in bad.items():
        (tmp_path / name).write_bytes(data)
        with pytest.raises(OSError, match=f"{name} {problem}.*on_bad_file"):
            ArrowReader(tmp_path / name)
    (tmp_path / "good.tar").write_bytes(whole)
    with pytest.warns(UserWarning, match="Skipped 4 of 5"):
        reader = ArrowReader(tmp_path, on_bad_file="skip")
    assert len(rows_of(reader)) == 3
    assert set(map(os.path.basename, reader.skipped)) == set(bad)
    shard(tmp_path / "good.tar", numbered(range(30)))
    with pytest.raises(OSError, match=r"good\.tar has changed"):
        rows_of(reader)


def test_bad_members_are_named(tmp_path):
    with pytest.warns(UserWarning, match="no suffix.*LICENSE"):
        reader = ArrowReader(shard(tmp_path / "a.tar", {"1.cls": b"cat", "LICENSE": b"x"}))
    with pytest.raises(ValueError, match=r"1\.cls in .*a\.tar must be a whole number"):
        rows_of(reader)
    with pytest.raises(ValueError, match=r"1\.txt in .*b\.tar must be UTF-8"):
        rows_of(ArrowReader(shard(tmp_path / "b.tar", {"1.txt": b"\xff"})))


def test_beside_data_files_and_in_splits(tmp_path):
    shard(tmp_path / "train-0.tar", numbered([1]))
    shard(tmp_path / "val-0.tar", numbered([2]))
    assert ArrowReader(tmp_path, split="val").peek()["cls"].to_pylist() == [2]
    pq.write_table(pa.table({"url": ["x"]}), tmp_path / "train-0.parquet")
    with pytest.warns(UserWarning, match=r'Ignored 2 files.*format="webdataset"'):
        assert ArrowReader(tmp_path).peek().schema.names == ["url"]
    assert ArrowReader(tmp_path, format="webdataset", split="train").peek()["cls"].to_pylist() == [1]


def test_a_list_of_the_shards_is_not_the_data(tmp_path):
    shard(tmp_path / "0.tar", numbered([1]))
    (tmp_path / "sizes.json").write_text('{"0.tar": 1}')
    with pytest.warns(UserWarning, match=r"Ignored .*sizes\.json"):
        assert ArrowReader(tmp_path).peek()["cls"].to_pylist() == [1]


def test_uneven_shards_are_dealt_evenly_and_resume_on_other_ranks(tmp_path):
    for name, numbers in {"a": range(70), "b": range(70, 75), "c": [], "d": range(75, 101)}.items():
        shard(tmp_path / f"{name}.tar", numbered(numbers))

    def loader(workers=0, **placement):
        pipe = ArrowReader(tmp_path, **placement).arrow_shuffle(20).arrow_decode().arrow_batch(4).arrow_to_tensor()
        return ArrowLoader(pipe, num_workers=workers)

    ranks = [loader(rank=rank, world_size=3) for rank in range(3)]
    assert len({len(list(rank)) for rank in ranks} | {len(ranks[0])}) == 1
    running = list(map(iter, ranks))
    seen = [next(batches) for batches in running for _ in range(3)]
    resumed = loader(workers=2)
    resumed.load_state_dict(ranks[0].state_dict())
    assert sorted(number for batch in [*seen, *resumed] for number in batch["cls"].tolist()) == list(range(101))


def test_remote_shards_are_indexed_once(tmp_path):
    shard(tmp_path / "a.tar", numbered(range(40)))
    with HttpServer(tmp_path) as server:
        url = f"{server.url}/a.tar"
        assert len(rows_of(ArrowReader(url))) == 40
        before = len(server.requests)
        program = "import sys, arrowpipes; print(len(arrowpipes.ArrowReader(sys.argv[1])))"
        assert python("-c", program, url).stdout == "40\n"
        assert len(server.requests) == before + 1


def test_the_stored_index_and_the_fingerprint_stay_as_they_are(tmp_path):
    golden = shard_index.read_index(str(GOLDEN / "index-v1.arrow"))
    fresh = shard_index.index_of(Store().stat(str(GOLDEN / "shard.tar")))
    assert fresh.keys.to_pylist() == golden.keys.to_pylist() == ["0", "1", "2"]
    np.testing.assert_equal(fresh.places, golden.places)
    assert fresh.digest == golden.digest
