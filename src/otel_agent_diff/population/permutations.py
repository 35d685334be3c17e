"""Generate seeded permutations of the sides, and sum values over them.

Every sum is of integers below 2**53 in float64. It is therefore exact, and does not depend on the order in which BLAS
adds, which varies with the processor and the number of threads.
"""

from collections.abc import Iterator
from math import prod

import numpy as np
from numpy.typing import NDArray

from otel_agent_diff.population.sample import Floats, Indexes, Mask

PERMUTATION_COUNT = 1999
ASSIGNMENT_COUNT = PERMUTATION_COUNT + 1  # Assignment 0 is the observed one.

_BLOCK_SIZE = 128  # Units. A block of float64 assignments fits in a processor's cache.
_EXACT_BITS = 52


class Permutations:
    """Assignments of units to the sides. Each keeps the number of candidate units in every one of `strata`."""

    def __init__(self, strata: Indexes, is_candidate: Mask, seed: int) -> None:
        self._bits = np.empty((len(strata), ASSIGNMENT_COUNT // 8), np.uint8)
        generator = np.random.PCG64(seed)  # NumPy keeps its raw output the same in every release.
        for units, _ in _iter_groups_by_size(np.arange(len(strata)), strata):
            self._sample_strata(units, is_candidate[units], generator)

    def _sample_strata(self, units: Indexes, is_candidate: Mask, generator: np.random.PCG64) -> None:
        """Assign `units`, which has one row per stratum, by selection sampling (Knuth's Algorithm S)."""
        stratum_count, size = units.shape
        remaining = np.repeat(is_candidate.sum(axis=1, keepdims=True), ASSIGNMENT_COUNT, axis=1).astype(np.float32)
        for start in range(0, size, _BLOCK_SIZE):
            indexes = np.arange(start, min(start + _BLOCK_SIZE, size))
            draws, limit = _draw_integers(generator, (len(indexes), stratum_count, ASSIGNMENT_COUNT), size)
            draws *= ((size - indexes) / limit).astype(np.float32)[:, None, None]
            selected = np.empty(draws.shape, np.bool_)
            for draw, is_selected in zip(draws, selected, strict=True):
                remaining -= np.less(draw, remaining, out=is_selected)
            selected[:, :, 0] = is_candidate[:, indexes].T
            self._bits[units[:, indexes].T] = np.packbits(selected, axis=2)

    def sum_candidates(self, units: Indexes, values: Floats) -> Floats:
        """Return, by assignment, the sum of `values` over those of `units` that are assigned to the candidate.

        `values` is a vector, or a matrix with one row per feature.
        """
        integers, scale = _quantize(values, np.abs(values).sum(axis=-1, keepdims=True))
        sums = np.zeros((*values.shape[:-1], ASSIGNMENT_COUNT))
        for start in range(0, len(units), _BLOCK_SIZE):
            block = slice(start, start + _BLOCK_SIZE)
            sums += integers[..., block] @ self._unpack(units[block]).astype(np.float64)
        return sums / scale

    def sum_cross_pairs(self, units: Indexes, groups: Indexes, weights: Floats) -> Floats:
        """Return, by assignment, the weighted number of pairs of `units` that share a group but not a side.

        `groups` has the group index of each unit, and `weights` the weight of each group.
        """
        sizes = np.bincount(groups, minlength=len(weights))
        integers, scale = _quantize(weights, (np.abs(weights) * sizes**2).sum(keepdims=True))
        sums = np.zeros(ASSIGNMENT_COUNT)
        for members, group_indexes in _iter_groups_by_size(units, groups):
            if (size := members.shape[1]) > 1:
                counts = np.zeros((len(members), ASSIGNMENT_COUNT))
                for start in range(0, size, _BLOCK_SIZE):
                    counts += self._unpack(members[:, start : start + _BLOCK_SIZE]).sum(axis=1, dtype=np.uint8)
                sums += integers[group_indexes] @ (counts * (size - counts))
        return sums / scale

    def _unpack(self, units: Indexes) -> NDArray[np.uint8]:
        return np.unpackbits(self._bits[units], axis=-1)


def _draw_integers(generator: np.random.PCG64, shape: tuple[int, ...], size: int) -> tuple[NDArray[np.float32], int]:
    """Return uniform integers with enough bits to select from `size` units, and their exclusive upper limit."""
    if size <= _BLOCK_SIZE:
        return generator.random_raw(prod(shape) // 4).view("<u2").astype(np.float32).reshape(shape), 2**16
    integers = generator.random_raw(prod(shape) // 2).view("<i4")
    integers &= 2**24 - 1  # The precision of float32.
    return integers.astype(np.float32).reshape(shape), 2**24


def _iter_groups_by_size(items: Indexes, groups: Indexes) -> Iterator[tuple[Indexes, Indexes]]:
    """Yield blocks of equally large `groups`: a matrix with the `items` of one group per row, and the group indexes."""
    sorted_items, sizes = items[np.argsort(groups, kind="stable")], np.bincount(groups)
    starts = np.cumsum(sizes) - sizes
    for size in np.unique(sizes[sizes > 0]).tolist():
        group_indexes, step = np.flatnonzero(sizes == size), max(_BLOCK_SIZE // size, 1)
        for start in range(0, len(group_indexes), step):
            block = group_indexes[start : start + step]
            yield sorted_items[starts[block, None] + np.arange(size)], block


def _quantize(values: Floats, bounds: Floats) -> tuple[Floats, Floats]:
    """Return `values` as integers, and the power of two that scaled them so that a sum within `bounds` is exact."""
    scale = np.ldexp(1.0, np.minimum(_EXACT_BITS - np.frexp(bounds)[1], 1000))
    return np.rint(values * scale), scale
