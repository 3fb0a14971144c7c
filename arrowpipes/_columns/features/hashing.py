"""The hash behind `arrow_ids`. Trained models depend on it, so it is a stored format (version 1) and never changes.

All arithmetic is modulo 2**64. `mix` is the finalizer of SplitMix64, and GOLDEN is that generator's increment.

    hash(integer) = mix(integer + GOLDEN)
    hash(bytes)   = mix(length + sum(mix(word[k] + (k + 1) * GOLDEN) for each k))

A string is its UTF-8 bytes. Its words are little-endian groups of eight bytes, the last filled up with zeros. The words
are summed, not chained, so that NumPy can hash all the words of a column at once.
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from ..._arrow import kinds
from ..._plan.ranges import expand, offsets_of
from ..._plan.seeds import GOLDEN, split_mix
from ..._util import native

#: For each number of bytes up to eight, the mask that keeps so many.
_MASKS = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)


def hash_integers(integers: np.ndarray) -> np.ndarray:
    return split_mix(integers.astype(np.uint64) + GOLDEN)


def hash_bytes(array: pa.Array) -> np.ndarray:
    """For strings or binaries that have offsets. A null's hash means nothing."""
    data = array.buffers()[2]
    if native.core:
        hashes = np.empty(len(array), np.uint64)
        if not native.core.hash_bytes(kinds.offsets(array), data or b"", hashes):
            raise kinds.Damaged
        return hashes
    start, length = kinds.extents(array)
    kinds.check_extents(start, length, 0 if data is None else data.size)
    if not length.any():
        return split_mix(length.astype(np.uint64))
    low, high = int(start[0]), int(start[-1] + length[-1])
    padded = np.zeros(high - low + 8, np.uint8)  # so that the last word can be read whole
    padded[: high - low] = np.frombuffer(data, np.uint8, high - low, low)
    word_at: np.ndarray = np.ndarray((high - low + 1,), "<u8", padded, strides=(1,))
    start = start - low

    if length.max() <= 8:  # at most one word each
        sums = split_mix((word_at[start] & _MASKS[length]) + GOLDEN)
        sums *= length > 0
    else:
        counts = (length + 7) // 8
        number = expand(np.zeros_like(counts), counts)
        words = word_at[np.repeat(start, counts) + 8 * number]
        words &= _MASKS[np.minimum(np.repeat(length, counts) - 8 * number, 8)]
        words += (number + 1).astype(np.uint64) * GOLDEN
        running = np.zeros(len(words) + 1, np.uint64)
        np.cumsum(split_mix(words), out=running[1:])
        sums = np.diff(running[offsets_of(counts)])
    return split_mix(sums + length.astype(np.uint64))
