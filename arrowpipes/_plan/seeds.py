"""Randomness as a pure function of a key, the same under every NumPy version."""

from __future__ import annotations

import hashlib

import numpy as np

Key = tuple[int | str, ...]


def entropy(key: Key) -> int:
    """128 random bits. Hashing keeps (1, 0), (0, 1) and (1,) unrelated."""
    text = "/".join(map(str, key))
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=16).digest(), "little")


def permutation(count: int, key: Key) -> np.ndarray:
    # NumPy freezes RandomState's algorithms and PCG64's bits, but not Generator's algorithms.
    return np.random.RandomState(np.random.PCG64(entropy(key))).permutation(count).astype(np.int64, copy=False)


def generator(key: Key) -> np.random.Generator:
    return np.random.Generator(np.random.PCG64(entropy(key)))


def scramble(numbers: np.ndarray, key: Key) -> np.ndarray:
    """A 64-bit hash of each number (the SplitMix64 finaliser)."""
    bits = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(entropy(key) >> 64)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
