"""fuzz_core.py LIBRARY SECONDS [SEED]

Feeds damaged input to a build of the native core that has AddressSanitizer and UBSan, which end the process at any read
or write outside a buffer. `make fuzz` builds and runs it.
"""

import importlib.util
import io
import random
import sys
import tempfile
import time
import zlib
from collections import Counter
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

ROWS = 1500
CODECS = {"none": 0, "snappy": 1, "zstd": 6}
SHAPE = {1: int, 2: [{4: bytes, 5: int}], 4: [{1: [{3: {2: [int], 12: {5: bytes, 7: bool}}}], 2: slice}], 6: bytes}


def columns():
    rng = np.random.default_rng(0)
    skewed, offsets = rng.zipf(1.3, ROWS) % 900, np.cumsum([0, *rng.integers(1, 30, ROWS // 10)], dtype=np.int32)
    yield pa.array(skewed), 8
    yield pa.array(skewed.astype(np.int32) // 300, mask=rng.random(ROWS) < 0.2), 4
    yield pa.array(rng.random(ROWS), mask=np.arange(ROWS) // 200 % 2 == 0), 8
    yield pa.array(["x" * (n % 40) + str(n) for n in skewed], mask=rng.random(ROWS) < 0.1), 4
    yield pa.ListArray.from_arrays(offsets, rng.integers(0, 500, offsets[-1], np.int32)), 4
    yield pa.ListArray.from_arrays(offsets, rng.integers(0, 9, offsets[-1]).astype(np.float16)), 2


def samples():
    """A file's bytes, where its page headers and levels lie, its rows, and the arguments of its decoder."""
    for (column, width), codec, version, dictionary in product(columns(), CODECS, ["1.0", "2.0"], [True, False]):
        options = {"data_page_size": 1500, "write_batch_size": 100, "write_page_checksum": codec == "zstd"}
        options |= {"compression": codec, "data_page_version": version, "use_dictionary": dictionary}
        pq.write_table(pa.table({"x": column}), file := io.BytesIO(), **options)
        metadata = pq.read_metadata(file)
        chunk, leaf, data = metadata.row_group(0).column(0), metadata.schema.column(0), file.getvalue()
        stop = 4 + chunk.total_compressed_size
        headers = [at for at in range(4, stop) if data[at : at + 3] in (b"\x15\0\x15", b"\x15\4\x15", b"\x15\6\x15")]
        kind = width, leaf.max_definition_level, leaf.max_repetition_level, leaf.physical_type == "BYTE_ARRAY"
        yield data, headers, len(column), [4, stop, chunk.num_values, CODECS[codec], *kind]


def damaged(data, places, chance):
    data = bytearray(data)
    for _ in range(chance.choice([0, 1, 1, 1, 2, 5, 30])):
        at = chance.choice([chance.randrange(len(data)), chance.choice(places) + chance.randrange(90)]) % len(data)
        data[at] = chance.choice([data[at] ^ 1 << chance.randrange(8), chance.randrange(256), 0, 0x7F, 0x80, 0xFF])
    return bytes(data[: chance.randrange(len(data))] if chance.random() < 0.05 else data)


def exact(size):
    """Memory that ends just where the sanitizer's guard begins."""
    return np.empty(size, np.uint8) if size >= 1024 else bytearray(size)


def decompress(stored, size):
    try:
        return pa.decompress(stored, min(size, 1 << 20), "zstd")
    except OSError:
        return b""


def fuzz_column(core, sample, file, chance):
    data, headers, rows, arguments = sample
    file.seek(0)
    file.truncate()
    file.write(damaged(data, headers, chance))
    arguments, descriptor = list(arguments), file.fileno()
    if chance.random() < 0.1:  # as from a damaged footer
        at, value = chance.choice([(2, chance.randrange(9000)), (3, 1), (3, 0), (4, 8), (4, 2), (5, 1), (7, False)])
        arguments[at] = value
    *_, left, _, width, _, repeated, coded = arguments
    column = core.Column(*arguments, decompress, zlib.crc32)
    if coded:
        if (found := core.read_dictionaries((column,), descriptor, 0)) is None:
            return False
        assert core.hash_bytes(*found[1:], exact(2 * len(found[1]) - 8))
        if not core.use_tables((column,), bytes(len(found[1]) - 4)):
            return False
    while left > 0:
        count = left
        if repeated:
            if (page := column.turn(descriptor, rows)) is None:
                return False
            edges = np.frombuffer(page[0], np.int64)
            assert edges[0] >= 0 and (np.diff(edges) > 0).all() and len(edges) <= rows + 1
            count = int(edges[-1])
        left -= count
        while count:
            skip = chance.choice([0, 0, chance.randrange(count)])
            some = chance.randint(1, count - skip)
            out = exact((some * width + 7) // 8 * 8 + 8 * (some // 64 + 2) * (not repeated))
            if core.read_columns((column,), descriptor, skip, some, (out,)) is None:
                return False
            count -= skip + some
    return True


def fuzz_matrix(core, sample, file, chance):
    data, headers, rows, (*place, stored, definition, repeated, coded) = sample
    stored = 0 if coded else stored
    file.seek(0)
    file.truncate()
    file.write(damaged(data, headers, chance))
    width, descriptor, coded = chance.randint(1, 18), file.fileno(), coded or chance.random() < 0.7
    columns = tuple(core.Column(*place, 4, definition, repeated, coded, decompress, zlib.crc32) for _ in range(width))
    if coded:
        if (found := core.read_dictionaries(columns, descriptor, stored)) is None:
            return False
        entries = len(found[2]) // stored if stored else len(found[1]) // 4 - 1
        if not core.use_tables(columns, bytes(4 * entries + (chance.random() < 0.02))):
            return False
    while rows:
        skip = chance.choice([0, chance.randrange(rows)])
        some = chance.randint(1, rows - skip)
        out = exact(4 * width * some + 64 - (chance.random() < 0.02))
        if not core.read_matrix(columns, descriptor, skip, some, bytes(4 * width), out, np.zeros(width, np.int64)):
            return False
        rows -= skip + some
    return True


def fuzz_thrift(core, sample, file, chance):
    data = sample[0]
    footer = data[-8 - int.from_bytes(data[-8:-4], "little") : -8]
    return core.read_thrift(damaged(footer, [0], chance), chance.choice([0, 0, 0, -1, 9, 10**6]), SHAPE) is not None


def near(limit, chance):
    """Mostly a number below the limit."""
    if chance.random() < 0.02 or limit <= 0:
        return chance.choice([-1, limit, limit + 1, 2**63 - 1, -(2**63)])
    return chance.randrange(limit)


def fuzz_gather(core, sample, file, chance):
    width, count = chance.choice([1, 2, 3, 4, 8, 52, 700]), chance.randrange(1, 50)
    chunks = [np.frombuffer(bytearray(width * chance.randint(1, 20)), np.uint8) for _ in range(3)]
    table = np.array([[each.ctypes.data for each in chunks], [len(each) // width for each in chunks]])
    chunk = np.array([near(3, chance) for _ in range(count)])
    item = np.array([near(int(table[1, each % 3]), chance) for each in chunk.tolist()])
    if chance.random() < 0.5:
        widens = chance.random() < 0.3
        out = exact(width * (1 + widens) * (count - (chance.random() < 0.1)))
        return core.gather_items(table, width, width, chunk, item, out, widens)
    length = np.array([near(2, chance) for _ in range(count)])
    return core.gather_runs(table, width, chunk, item, length, exact(width * int(length.clip(0, 1).sum())))


def fuzz_extents(core, sample, file, chance):
    width, count = chance.choice([4, 8]), chance.randrange(1, 6)
    chunks = [
        np.array(sorted(near(50, chance) for _ in range(chance.randint(2, 9)))).astype(f"i{width}") for _ in range(3)
    ]
    table = np.array([[each.ctypes.data for each in chunks], [len(each) - 1 for each in chunks]])
    chunk = np.array([near(3, chance) for _ in range(count)])
    item = np.array([near(int(table[1, each % 3]), chance) for each in chunk.tolist()])
    limits = np.array([50, 50, near(60, chance)])
    return core.gather_extents(table, width, limits, chunk, item, exact(16 * count - 8 * (chance.random() < 0.1)))


def fuzz_bits(core, sample, file, chance):
    count = chance.randrange(1, 6)
    chunks = [np.frombuffer(bytearray(chance.randint(1, 9)), np.uint8) for _ in range(2)]
    table = np.array([[*(each.ctypes.data for each in chunks), 0], [*map(len, chunks), 0]])
    firsts, chunk, item = (
        np.array([near(limit, chance) for _ in range(size)]) for limit, size in [(9, 3), (3, count), (20, count)]
    )
    return core.gather_bits(table, firsts, chunk, item, exact(count + (chance.random() < 0.1)))


def fuzz_numbers(core, sample, file, chance):
    count = chance.randrange(40)
    numbers = np.array([near(100, chance) for _ in range(count)], np.int64)
    if chance.random() < 0.5:
        return core.shuffle_numbers(numbers, chance.randbytes(chance.randrange(300)))
    starts = np.array([near(100, chance) for _ in range(chance.randrange(9))], np.int64)
    return core.find_parts(starts, numbers, exact(16 * count + 8 * (chance.random() < 0.1)))


def fuzz_stack(core, sample, file, chance):
    rows, kind, sources = chance.randrange(1, 200), chance.choice("iqfd"), []
    for _ in range(chance.randint(1, 3)):
        own, offset = chance.choice(kind + "iqfd"), chance.randrange(20)
        size, bitmap = (offset + rows) * np.dtype(own).itemsize, chance.randbytes((offset + rows + 7) // 8)
        values = chance.choice([bytes(size), bytes(size), chance.randbytes(size), bytes(size - 1)])
        sources.append(
            (bytearray(values), chance.choice([None, bytearray(bitmap), bytearray(bitmap[1:])]), offset, own)
        )
    stride = len(sources) * np.dtype(kind).itemsize
    return core.stack_columns(tuple(sources), kind, bytes(stride), exact(rows * stride))


def fuzz_hash(core, sample, file, chance):
    size = chance.randrange(60)
    offsets = np.array([*sorted(near(size + 1, chance) for _ in range(8)), size]).astype(chance.choice(["i4", "i8"]))
    return core.hash_bytes(offsets, np.zeros(size, np.uint8), exact(64))


def fuzz_distinct(core, sample, file, chance):
    rows, values = chance.randrange(80), chance.choice([1, 2, 5, 40, 2**64])
    codes = [chance.randrange(values) for _ in range(rows * chance.randint(1, 3) + (chance.random() < 0.1))]
    size = chance.choice([1, 2, 3, 16, near(100, chance)])
    return core.place_distinct(np.array(codes, np.uint64), chance.randrange(3), size, exact(8 * rows))


def fuzz_clashes(core, sample, file, chance):
    rows, entries = chance.randrange(12), chance.randrange(20)
    sizes = entries, entries + (chance.random() < 0.1), rows, rows
    arrays = [np.array([near(rows, chance) for _ in range(size)], np.int64) for size in sizes]
    return core.mark_clashes(*arrays, np.zeros(rows, bool))


def fuzz_fit(core, sample, file, chance):
    length, count = chance.randrange(1, 40), chance.randrange(30)
    sizes = np.array(sorted((near(length + 1, chance) for _ in range(count)), reverse=chance.random() < 0.9), np.int64)
    return core.fit_rows(sizes, length, exact(8 * (count + (chance.random() < 0.1))))


def fuzz_labels(core, sample, file, chance):
    width, sizes = chance.choice([4, 4, 8, 8, 2]), [near(20, chance) for _ in range(chance.randrange(8))]
    runs = np.array([(near(22, chance), size, near(min(size, 20) + 1, chance)) for size in sizes], np.int64)
    given = [exact(width * 40 - (chance.random() < 0.03)) for _ in range(2)]
    outs = [exact(8 * (sum(size % 20 for size in sizes) + (chance.random() < 0.03))) for _ in range(3)]
    return core.label_runs(*given, width, runs, near(9, chance), *outs)


def fuzz_documents(core, sample, file, chance):
    rows, width = chance.randrange(5), chance.randrange(1, 30)
    positions = np.array([near(3, chance) for _ in range(rows * width)], np.int64)
    outs = [exact(4 * max(0, len(positions) + extra - (chance.random() < 0.05))) for extra in (0, 1)]
    return core.find_documents(positions, chance.choice([width, width, near(30, chance)]), *outs) is not None


def fuzz_resize(core, sample, file, chance):
    height, width, channels = chance.randrange(1, 50), chance.randrange(1, 50), chance.choice([1, 2, 3, 3, 3, 4])
    pixels = np.frombuffer(exact(height * width * channels), np.uint8).reshape(height, width, channels)
    pixels = pixels[chance.randrange(height) :, chance.randrange(width) :: chance.choice([1] * 20 + [-1, 2])]
    rows, columns = (sorted(chance.uniform(0, extent) for _ in range(2)) for extent in pixels.shape[:2])
    box = [columns[0], rows[0], columns[1], rows[1]] if chance.random() < 0.5 else [0, 0, *pixels.shape[1::-1]]
    if chance.random() < 0.1:
        box[chance.randrange(4)] = chance.choice([-1, 0, 1e-30, 51, 1e30, float("nan")])
    shape = chance.choice([channels] * 20 + [1]), chance.randrange(40), chance.randrange(40)
    planes = np.frombuffer(exact(shape[0] * shape[1] * shape[2]), np.uint8).reshape(shape)
    return core.resize_image(pixels, box, chance.randrange(2), chance.randrange(2), planes)


def main(library, seconds, seed="0"):
    core = importlib.util.module_from_spec(importlib.util.spec_from_file_location("_core", library))
    chance, results, all_samples = random.Random(seed), Counter(), list(samples())
    targets = (
        [fuzz_column] * 5
        + [fuzz_matrix] * 2
        + [fuzz_thrift, fuzz_gather, fuzz_numbers, fuzz_stack, fuzz_hash, fuzz_resize]
    )
    targets += [fuzz_distinct, fuzz_clashes, fuzz_fit, fuzz_labels, fuzz_documents, fuzz_extents, fuzz_bits]
    deadline = time.process_time() + float(seconds)
    with tempfile.TemporaryFile(buffering=0) as file:
        while time.process_time() < deadline:
            target = chance.choice(targets)
            results[target.__name__, bool(target(core, chance.choice(all_samples), file, chance))] += 1
    for name in dict.fromkeys(target.__name__ for target in targets):
        print(f"{name}: {results[name, True]:,} accepted, {results[name, False]:,} refused")
        assert results[name, True] and results[name, False]


if __name__ == "__main__":
    main(*sys.argv[1:])
