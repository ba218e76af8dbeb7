"""Randomness as pure functions of a key, so that no NumPy or torch upgrade can change an order."""

from __future__ import annotations

import numpy as np

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_ROUNDS = 8


def _scramble(x: np.ndarray) -> np.ndarray:
    """The SplitMix64 finaliser: a bijection of uint64."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def hashes(key: int | np.ndarray, values: int | np.ndarray) -> np.ndarray:
    """A random uint64 for each non-negative value. Under one key, different values give different results."""
    keys = np.atleast_1d(np.asarray(key, np.uint64))
    return _scramble(_scramble(keys + _GOLDEN) + (np.atleast_1d(values).astype(np.uint64) + np.uint64(1)) * _GOLDEN)


def derive(*parts: int) -> int:
    """One key from several integers, such as a seed and an epoch."""
    key = 0
    for part in parts:
        key = int(hashes(key, np.array([part % 2**64], np.uint64))[0])
    return key


def uniform(keys: np.ndarray, draw: int | np.ndarray) -> np.ndarray:
    """The `draw`-th float64 in [0, 1) of each key."""
    return (hashes(keys, draw) >> np.uint64(11)) * 2.0**-53


def permute(values: np.ndarray, sizes: np.ndarray | int, keys: np.ndarray | int) -> np.ndarray:
    """Where each value goes under a random permutation of `range(size)`, chosen by its key.

    A Feistel network permutes the next power of two, and is applied again to results that fall outside the range.
    """
    result = values.astype(np.uint64)
    sizes = np.broadcast_to(np.asarray(sizes, np.uint64), result.shape)
    keys = np.broadcast_to(np.asarray(keys, np.uint64), result.shape)
    # Halves of under two bits reach few of the permutations.
    bits = np.maximum(np.frexp((sizes - np.uint64(1)).astype(np.float64))[1], 4).astype(np.uint64)
    pending = np.arange(len(result))
    while len(pending):
        result[pending] = _feistel(result[pending], bits[pending], keys[pending])
        pending = pending[result[pending] >= sizes[pending]]
    return result.astype(np.int64)


def _feistel(x: np.ndarray, bits: np.ndarray, keys: np.ndarray) -> np.ndarray:
    one = np.uint64(1)
    low_bits = bits >> one
    low_mask = (one << low_bits) - one
    high_mask = (one << (bits - low_bits)) - one
    low = x & low_mask
    high = x >> low_bits
    for _ in range(_ROUNDS // 2):
        keys = keys + _GOLDEN
        high = (high + _scramble(keys ^ low)) & high_mask
        keys = keys + _GOLDEN
        low = (low + _scramble(keys ^ high)) & low_mask
    return (high << low_bits) | low
