"""Finds near copies, such as a picture that was compressed again or resized, in about linear time.

Random projection trees bring similar thumbnails together. Two images are copies if they are much nearer to
each other than to their other neighbours, and no part of them differs by much. The first condition keeps
apart the images of a crowded kind, such as the handwritten digit 1. The second keeps apart those that differ
in a detail.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]
Floats = NDArray[np.float32]

COARSE, FINE = 8, 16  # sides of the thumbnails that find the candidates, and that confirm them
FIXED_POINT = 32  # thumbnails are kept as int16, in such parts of a grey level
TREES, LEAF = 6, 96
NEIGHBOUR = 24  # the rank of the neighbour that shows how crowded a place is, and so the most copies found
# The largest distances, as shares of that to this neighbour: of candidates, and of copies but for their blur.
CANDIDATE, ISOLATION, SHADING = 0.45, 0.3, 0.08
# The largest differences between copies, as shares of the images' standard deviation.
MEAN_DIFFERENCE, LOCAL_DIFFERENCE, COLOUR_DIFFERENCE = 0.15, 0.5, 0.2
MAX_BLUR = 0.3
LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # what JPEG keeps best
BLOCK_VALUES = 2**19


def thumbnails(images: NDArray[Any]) -> NDArray[np.int16]:
    """One row for each of some NHWC images."""
    return (
        np.rint(_shrink(_brightness(images), COARSE) * FIXED_POINT).astype(np.int16).reshape(len(images), -1)
    )


def near_copies(coarse: NDArray[np.int16], rows: Indices, load: Callable[[Indices], NDArray[Any]]) -> Indices:
    """Pairs among the rows, which are those of distinct images. `coarse` has all thumbnails."""
    pairs, crowding = _candidates(coarse, rows)
    spacing = np.sqrt(crowding.clip(0) / coarse.shape[1]) / FIXED_POINT  # in grey levels
    step, confirmed = max(1, BLOCK_VALUES // load(np.arange(1)).size), [pairs[:0]]
    for start in range(0, len(pairs), step):
        block = pairs[start : start + step]
        confirmed.append(block[_match(load(block[:, 0]), load(block[:, 1]), spacing[block].min(1))])
    return np.concatenate(confirmed)


def _candidates(coarse: NDArray[np.int16], rows: Indices) -> tuple[Indices, Floats]:
    """Pairs of rows, and each row's least squared distance to the NEIGHBOUR-th in any of its leaves."""
    count, random = len(coarse), np.random.default_rng(0)
    crowding = np.full(count, np.inf, np.float32)
    found: list[tuple[Indices, Floats]] = []
    for _ in range(TREES if len(rows) > LEAF else 1):
        for leaves in _leaves(coarse, rows, random):
            points = coarse[leaves].astype(np.float32)
            points -= points.mean(1, keepdims=True)
            squares = np.einsum("lik,lik->li", points, points)
            distances = points @ (-2 * points).transpose(0, 2, 1)
            distances += squares[:, :, None]
            distances += squares[:, None, :]
            rank = min(NEIGHBOUR, leaves.shape[1] * 2 // 3)
            reach = np.partition(distances, rank)[..., rank]
            crowding[leaves] = np.minimum(crowding[leaves], reach)
            leaf, one, other = np.nonzero(distances < CANDIDATE**2 * crowding[leaves][..., None])
            pairs = np.column_stack([leaves[leaf, one], leaves[leaf, other]])
            ascending = pairs[:, 0] < pairs[:, 1]
            found.append((pairs[ascending], distances[leaf, one, other][ascending]))
        pairs, distances = (np.concatenate(parts) for parts in zip(*found, strict=True))
        firsts = np.unique(pairs[:, 0] * count + pairs[:, 1], return_index=True)[1]
        firsts = firsts[distances[firsts] < CANDIDATE**2 * crowding[pairs[firsts]].min(1)]
        found = [(pairs[firsts], distances[firsts])]
    return found[0][0], crowding


def _leaves(coarse: NDArray[np.int16], rows: Indices, random: np.random.Generator) -> Iterator[Indices]:
    """Blocks of the leaves of one tree, each of whose levels halves the rows along a random direction."""
    count = len(rows)
    depth = max(0, math.ceil(math.log2(count / LEAF)))
    directions = random.standard_normal((depth, coarse.shape[1]), np.float32)
    projections, step = np.empty((depth, len(coarse)), np.float32), BLOCK_VALUES // 4 // coarse.shape[1]
    for start in range(0, len(coarse), step):
        projections[:, start : start + step] = directions @ coarse[start : start + step].T.astype(np.float32)
    size = math.ceil(count / 2**depth)
    rows = np.resize(rows, size << depth)[None]  # a few twice, so that all leaves are of one size
    for values in projections:
        order = np.argpartition(values[rows], rows.shape[1] // 2)
        rows = np.take_along_axis(rows, order, 1).reshape(2 * len(rows), -1)
    step = max(1, BLOCK_VALUES // 4 // size**2)
    return (rows[start : start + step] for start in range(0, len(rows), step))


def _match(one: NDArray[Any], other: NDArray[Any], spacing: Floats) -> NDArray[np.bool_]:
    first, second = (_shrink(_brightness(images), FINE) for images in (one, other))
    contrast = np.maximum(first.std((1, 2)), second.std((1, 2)))
    difference = _without_blur(first - second, (first + second) / 2)
    planes = (one.astype(np.float32) - other).transpose(0, 3, 1, 2)
    colours = np.abs(_shrink(planes.reshape(-1, *planes.shape[2:]), 2)).reshape(len(one), -1)
    distance = np.sqrt(np.square(difference).mean((1, 2)))
    shading = _shrink(difference, 4).std((1, 2))  # which neither compression nor resizing changes much
    return np.asarray(
        (distance < np.minimum(ISOLATION * spacing, MEAN_DIFFERENCE * contrast))
        & (shading < SHADING * spacing)
        & (np.abs(difference).max((1, 2)) < LOCAL_DIFFERENCE * contrast)
        & (colours.max(1) < COLOUR_DIFFERENCE * contrast)
    )


def _without_blur(difference: Floats, image: Floats) -> Floats:
    """Resizing blurs an image, which adds a multiple of its Laplacian. That part is taken out."""
    padded = np.pad(image, ((0, 0), (1, 1), (1, 1)), "edge")
    around = padded[:, :-2, 1:-1] + padded[:, 2:, 1:-1] + padded[:, 1:-1, :-2] + padded[:, 1:-1, 2:]
    laplacian = around - 4 * image
    blur = (difference * laplacian).sum((1, 2)) / (np.square(laplacian).sum((1, 2)) + 1)
    return np.asarray(difference - blur.clip(-MAX_BLUR, MAX_BLUR)[:, None, None] * laplacian)


def _brightness(images: NDArray[Any]) -> Floats:
    if (channels := images.shape[3]) == 1:
        return images[..., 0].astype(np.float32)
    weights = LUMA if channels == 3 else np.full(channels, 1 / channels, np.float32)
    return (images.reshape(-1, channels).astype(np.float32) @ weights).reshape(images.shape[:3])


def _shrink(planes: Floats, side: int) -> Floats:
    """To at most side * side values each. Unless a length is very short, it is at least halved."""
    count, height, width = planes.shape
    rows = min(side, max(height // 2, min(height, COARSE)))
    columns = min(side * side // rows if height < width // 4 else side, max(width // 2, min(width, COARSE)))
    narrow = (planes.reshape(-1, width) @ _filter(width, columns).T).reshape(count, height, columns)
    return _filter(height, rows) @ narrow


@cache
def _filter(length: int, shorter: int) -> Floats:
    """The weights of a bilinear reduction."""
    offsets = (np.arange(length) + 0.5) * shorter / length - (np.arange(shorter)[:, None] + 0.5)
    weights = np.maximum(0, 1 - np.abs(offsets))
    return np.asarray(weights / weights.sum(1, keepdims=True), np.float32)
