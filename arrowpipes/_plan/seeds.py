"""Randomness as a pure function of a key, the same under every NumPy version."""

from __future__ import annotations

import hashlib

import numpy as np

from .._util import native

Key = tuple[int | str, ...]
#: NumPy holds the GIL as it shuffles. For fewer numbers that takes less time than to hand it over.
_LEAST_NATIVE = 4096
_DRAWN_WORDS = 1 << 18
#: The increment of SplitMix64.
GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def entropy(key: Key) -> int:
    """128 random bits. Hashing keeps (1, 0), (0, 1) and (1,) unrelated."""
    text = "/".join(map(str, key))
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=16).digest(), "little")


def permutation(count: int, key: Key) -> np.ndarray:
    # NumPy freezes RandomState's algorithms and PCG64's bits, but not Generator's algorithms.
    bits = np.random.PCG64(entropy(key))
    if not (native.core and _LEAST_NATIVE <= count < 1 << 32):
        return np.random.RandomState(bits).permutation(count).astype(np.int64, copy=False)
    numbers = np.arange(count, dtype=np.int64)
    while count > 1:
        count = native.core.shuffle_numbers(numbers[:count], bits.random_raw(min(count, _DRAWN_WORDS) + 8))
    return numbers


def order_of(count: int, key: Key, shuffle: bool) -> np.ndarray:
    """A permutation, or unless `shuffle` the numbers in order."""
    if shuffle:
        return permutation(count, key)
    return np.arange(count)


def generator(key: Key) -> np.random.Generator:
    return np.random.Generator(np.random.PCG64(entropy(key)))


def scramble(numbers: np.ndarray, key: Key) -> np.ndarray:
    """A 64-bit hash of each number."""
    return split_mix(numbers.astype(np.uint64) * GOLDEN + np.uint64(entropy(key) >> 64))


def split_mix(words: np.ndarray) -> np.ndarray:
    """The finalizer of SplitMix64, in place. The order of rows and the ids of `arrow_ids` depend on it."""
    words ^= words >> np.uint64(30)
    words *= np.uint64(0xBF58476D1CE4E5B9)
    words ^= words >> np.uint64(27)
    words *= np.uint64(0x94D049BB133111EB)
    words ^= words >> np.uint64(31)
    return words
