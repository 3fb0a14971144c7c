"""Every number that the order of rows depends on.

A saved state names rows only through that order, so these are part of its format: never change one. A new order needs
new constants, and the old ones kept for old states. Numbers that affect only speed stay beside their code.
"""

from __future__ import annotations

from typing import NamedTuple


class Budget(NamedTuple):
    """As many rows as fit in `size` bytes, but from `least` to `most`."""

    size: int
    least: int
    most: int

    def rows(self, row_bytes: int) -> int:
        return max(self.least, min(self.most, self.size // row_bytes))


# Estimates of a row's size.
#: How many rows go through a stage, to measure what it makes of them.
MEASURED_ROWS = 32
#: The largest window of a stage while it is measured.
MEASURED_WINDOW = 8 * MEASURED_ROWS
#: How many Python rows are encoded, to measure them.
MEASURED_PYTHON_ROWS = 16
#: How many Python rows a schema is inferred from.
INFERRED_ROWS = 1000
#: The rows of a stream that are held while their schema and their number are found.
STREAM_HEAD = Budget(32 << 20, 1, INFERRED_ROWS)
#: What a Parquet page is taken to hold.
PARQUET_PAGE_BYTES = 1 << 20

# Blocks.
PYTHON_BLOCK_ROWS = 1024
#: How many blocks a lane keeps open for a shuffler.
MAPPED_BLOCKS = 512
DECODED_BLOCKS = 32
#: What half-read or kept blocks may hold, where a quarter of a window is less.
SPARE_BYTES = 64 << 20
#: A lane must decode all of a block that lies before its part, so four parts cost 2.5 times the work.
MOST_BLOCK_PARTS = 4
#: Bounds the plan's memory on thousands of lanes.
MOST_SLICES = 1 << 20
#: The blocks of a folder of images or clips, or of tar shards. They grow where there would be too many.
MEDIA_BLOCK = Budget(2 << 20, 16, 4096)
MOST_MEDIA_BLOCKS = 1 << 18

#: A decoder is slow on slices of a few small rows, so a slice has at least so many bytes, or so many rows.
LEAST_SLICE_BYTES = 64 << 10
LEAST_SLICE_ROWS = 16

# Wide plans.
#: How many places a window draws on at most, its least rows from each, and what they may hold together.
WIDE_BLOCKS = 1024
WIDE_LEAST_SLICE = 2
WIDE_BYTES = 128 << 20
#: What an open block is taken to cost beyond its values: if it is decoded whole, and if it is read in slices.
WHOLE_BLOCK_BYTES = 16 << 10
DECODER_BYTES = 128 << 10
#: What all the branches of a mix have together in place of SPARE_BYTES each.
SHARED_SPARE_BYTES = 192 << 20
#: A Parquet file is read by the row if its plain values are this large, and its other columns this small in a block.
SEEKING_ROW_BYTES = 4 << 10
SEEKING_REST_BYTES = 4 << 20
#: How many files, and how many row groups of each, are looked at to tell that and the true size of rows.
SURVEYED_FILES = 3
SURVEYED_GROUPS = 32
#: The footers' estimate of a row's size stands, unless rows are this many times as large.
MISJUDGED_FACTOR = 2

# The default shuffle.
#: The rows over all lanes that are spread together: as many as fit in so many bytes, and at most so many.
HORIZON_BYTES = 32 << 30
HORIZON_ROWS = 1 << 26
#: One row in so many is delivered as it is read.
FIRST_PASS_SHARE = 8
#: The others come in at least so many rounds for each window that was read.
ROUNDS_A_WINDOW = 4
#: How many pools have rows of the same blocks.
SPREAD_POOLS = 16
#: The most slots that a row leaves in a cache of uncounted rows.
MOST_SLOTS = 1024
#: After a resize, a lane takes each old lane's rows in so many parts, in turn with the others'.
INTERLEAVED_PARTS = 32

# Windows.
SHUFFLE_WINDOW = Budget(128 << 20, 1, 1 << 20)
#: In batches.
BUCKET_WINDOW = Budget(64 << 20, 4, 64)
#: In turns, each of which has a row for every source.
MIX_WINDOW = Budget(16 << 20, 8, 8192)
FUNCTION_WINDOW = Budget(8 << 20, 1, 1024)
EXPRESSION_WINDOW = Budget(8 << 20, 1, 65536)
DECODE_WINDOW = Budget(4 << 20, 16, 256)
PAD_WINDOW = Budget(4 << 20, 1, 65536)
FEATURE_WINDOW = Budget(8 << 20, 1, 65536)
#: For a tokenizer that works in threads, and for one that is written in Python.
TOKENIZER_WINDOW = Budget(1 << 20, 1, 4096)
PYTHON_TOKENIZER_WINDOW = Budget(1 << 20, 1, 64)
PACK_WINDOW = Budget(4 << 20, 64, 1 << 17)
#: A window's last row is padded, so a window should fill hundreds. This allows for four bytes a token.
PACK_BYTES_PER_TOKEN = 4 * 512
#: After a tokenizer, the packer's first window is halved this many times, and each next one is twice as large.
PACK_DOUBLINGS = 4
HEAD_WINDOW = Budget(8 << 20, 1, 1024)
#: From how many places a shuffled lane takes its rows of a counted head.
HEAD_RUNS = 16
#: The tables of a pipe that has no batcher.
TABLE = Budget(8 << 20, 1, 65536)

# Views.
#: A view over mapped rows cuts them into about so many blocks, of at least so many bytes.
VIEW_BLOCKS = 4096
VIEW_BLOCK_BYTES = 64 << 10
#: The rows that a step under a view gets at a time, where it has no window of its own.
VIEW_STEP = Budget(4 << 20, 1, 65536)
#: The rows of a join's other side whose values a state knows.
JOIN_SAMPLE = Budget(1 << 20, 1, 1 << 14)
#: Up to so many groups, a split counts their rows to come near its shares.
FEW_GROUPS = 4096
#: A full shuffle of up to so many rows is a plain array, and a larger one a Feistel network of so many double rounds.
LISTED_PERMUTATION = 1 << 16
PERMUTATION_ROUNDS = 3
#: The rows that a full shuffle takes at a time. Its first take is halved so many times.
FULL_SHUFFLE_TAKE = Budget(64 << 20, 1, 1 << 17)
FULL_SHUFFLE_DOUBLINGS = 5

# Pools, within which rows are packed or batched.
#: How many blocks a shuffled pool draws on.
POOL_BLOCKS = Budget(SPARE_BYTES, 4, DECODED_BLOCKS)
#: A default pool is at most this part of the rows.
LEAST_POOLS = 16
#: The least pool, in batches.
BATCH_POOL = Budget(64 << 20, 32, 256)
#: The pool where rows can't be counted.
BATCH_WINDOW = Budget(64 << 20, 256, 8192)
#: The most rows in a batch under a budget that has no cap of its own.
BUDGET_BATCH_ROWS = 1 << 20
#: The number of rows that a batch may have is rounded down to so many significant bits.
CAPACITY_BITS = 5
#: Under `unique=`, rows change batches for so many rounds, or until this share of them has moved.
EXCHANGE_ROUNDS = 16
EXCHANGED_SHARE = 0.9
#: Under `by=`, so many batches of a key go into a pool together.
BUNDLE_BATCHES = 4
#: How far back a lane looks for a batch of its own to split.
DONOR_RUN = 64

#: The blocks that a data frame or an Arrow stream is cut into.
OBJECT_BLOCK_ROWS = 65536

# Repeats and resizes.
#: Empty passes in a row: after which there may be no rows at all, and, for each lane, after which none are expected.
DOUBTFUL_PASSES = 3
HOPELESS_PASSES = 32
#: A new lane interleaves what is left of the windows of at most so many old ones.
INTERLEAVED_WINDOWS = 64
#: Rows that can't be counted are shared out by mapping their numbers to so many points.
SHARE_POINTS = 1 << 24
#: SHARE_POINTS over the golden ratio: its multiples fill every interval evenly.
SHARE_STRIDE = 10368889
