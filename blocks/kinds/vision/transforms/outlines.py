"""Instance masks as the edges around them, which move by a matrix and are filled once, at the final size.

A pixel belongs to a polygon if its centre does, by the even-odd rule, and to an instance if it belongs to any of
its polygons. The edges around stored pixels follow the same rule, which for them is nearest-neighbour resampling.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from blocks.core.types import Array, Floats, Ints, Run, Size
from blocks.formats.segmentations import RunLengths, Segmentation, spanned

_ROUNDING = 1e-6
# Rounding decides a tie between an edge and a pixel's centre alike all along the edge.
_DECIMALS = 4


@dataclass(frozen=True)
class Outlines:
    """Those of a batch. Its instances are numbered through its `[B, M]` places."""

    edges: Floats
    """`[E, 2, 2]`: two ends, each as (x, y) from -1 to 1 across the image."""
    polygons: Ints
    """`[E]`: the polygon of each edge."""
    owners: Ints
    """`[P]`: the instance of each polygon."""
    is_whole: Array
    """`[P]`: whether no frame has cut it."""
    places: Size

    @classmethod
    def of(cls, masks: Iterable[tuple[int, Segmentation]], places: Size, units: Array) -> Self:
        """From numbered instances, whose polygons count `[B, 2]` units along the width and the height."""
        drawn, stored = [], []
        for instance, mask in masks:
            if isinstance(mask, RunLengths):
                stored.append((instance, _edges_around(mask)))
            else:
                drawn.append((instance, mask))
        vertices = np.concatenate([np.zeros((0, 2)), *(mask for _, mask in drawn)])
        instances = np.array([instance for instance, _ in drawn], np.int64)
        instances = instances.repeat([len(mask) for _, mask in drawn])
        vertices /= units[instances // places[1]]
        is_gap = np.isnan(vertices[:, 0])
        starts = np.flatnonzero(~(is_gap[:-1] | is_gap[1:]))
        edges = [np.stack([vertices[starts], vertices[starts + 1]], axis=1), *(own for _, own in stored)]
        further = (np.full(len(own), number) for number, (_, own) in enumerate(stored, is_gap.sum()))
        owners = np.append(instances[is_gap], np.array([instance for instance, _ in stored], np.int64))
        polygons = np.concatenate([is_gap.cumsum()[starts], *further])
        return cls(np.concatenate(edges) * 2 - 1, polygons, owners, np.ones(len(owners), bool), places)

    @classmethod
    def joined(cls, parts: Sequence["Outlines"]) -> Self:
        """Of batches with the same number of places for each sample."""
        most, counts = parts[0].places[1], np.array([part.places[0] for part in parts])
        polygons = np.cumsum([0, *(len(part.owners) for part in parts)])
        return cls(
            np.concatenate([part.edges for part in parts]),
            np.concatenate([part.polygons + first for part, first in zip(parts, polygons, strict=False)]),
            np.concatenate(
                [
                    part.owners + first * most
                    for part, first in zip(parts, counts.cumsum() - counts, strict=True)
                ]
            ),
            np.concatenate([part.is_whole for part in parts]),
            (int(counts.sum()), most),
        )

    def rearranged(self, sources: Ints) -> Self:
        """`sources` has, for each new place, the instance that takes it, or -1."""
        owners = _destinations(sources, self.places)[self.owners]
        kept = owners >= 0
        edges = kept[self.polygons]
        polygons = (kept.cumsum() - 1)[self.polygons[edges]]
        return type(self)(self.edges[edges], polygons, owners[kept], self.is_whole[kept], sources.shape)

    def moved(self, matrices: Floats) -> Self:
        """As `Coordinates.moved`. What lay outside the frame does not come back over the padding."""
        inside = self._clipped()
        forward = np.linalg.inv(matrices)[inside.owners[inside.polygons] // self.places[1], None]
        x, y = inside.edges[..., :1], inside.edges[..., 1:]
        # Products and sums, so that two edges which share a vertex still do to the last bit.
        mapped = x * forward[..., 0] + y * forward[..., 1] + forward[..., 2]
        return replace(inside, edges=mapped[..., :2] / mapped[..., 2:].clip(min=1e-3))

    def _cuts(self) -> Array:
        """`[P]`: which polygons reach beyond the frame."""
        is_cut = np.zeros(len(self.owners), bool)
        is_cut[self.polygons[np.flatnonzero(abs(self.edges) > 1 + _ROUNDING) // 4]] = True
        return is_cut

    def _clipped(self) -> Self:
        """What lies outside the frame is laid along it, where it encloses nothing."""
        if not (is_cut := self._cuts()).any():
            return self
        edges, polygons = self.edges, self.polygons
        for axis, side in ((0, -1), (0, 1), (1, -1), (1, 1)):
            before, after = (edges[:, end, axis] - side for end in (0, 1))
            crossing = np.flatnonzero(before * after < 0)
            halves = edges[crossing]
            share = before[crossing] / (before[crossing] - after[crossing])
            halves[:, 0] += share[:, None] * (halves[:, 1] - halves[:, 0])
            halves[:, 0, axis] = side
            edges, polygons = np.concatenate([edges, halves]), np.append(polygons, polygons[crossing])
            edges[crossing, 1] = halves[:, 0]
        return replace(self, edges=edges.clip(-1, 1), polygons=polygons, is_whole=self.is_whole & ~is_cut)

    def scanned(self, size: Size) -> "Spans":
        """The pixels inside, on images of `size`."""
        height, width = size
        # Counted from the centre of the first pixel.
        x, y = (np.round((self.edges[..., n] + 1) * size[1 - n] / 2 - 0.5, _DECIMALS).T for n in (0, 1))
        tops, bottoms = (
            np.ceil(end(*y)).clip(0, height).astype(np.int64) for end in (np.minimum, np.maximum)
        )
        slopes = (x[1] - x[0]) / np.where(tops < bottoms, y[1] - y[0], 1)
        edges, rows = spanned(tops, bottoms)
        crossings = np.ceil(x[0][edges] + (rows - y[0][edges]) * slopes[edges]).clip(0, width)
        # Along a row of one polygon, the crossings lead in and out by turns.
        keys = np.sort((self.polygons[edges] * height + rows) * (width + 1) + crossings.astype(np.int64))
        starts, lengths = keys[::2], keys[1::2] - keys[::2]
        lines, lefts = np.divmod(starts[lengths > 0], width + 1)
        polygons, rows = np.divmod(lines, height)
        spans = np.stack([self.owners[polygons], rows, lefts, lefts + lengths[lengths > 0]])
        return Spans(
            np.concatenate([spans, self._specks(spans[0], x[0], y[0], size)], axis=1), self.places, size
        )

    def _specks(self, filled: Ints, x: Floats, y: Floats, size: Size) -> Ints:
        """One pixel for each instance that is wholly in view, but too small or thin to cover any pixel's centre."""
        is_lost = np.bincount(filled, minlength=self.places[0] * self.places[1])[self.owners] == 0
        if is_lost.any():
            is_lost &= self.is_whole & ~self._cuts()
        edges = np.flatnonzero(is_lost[self.polygons])
        instances, first = np.unique(self.owners[self.polygons[edges]], return_index=True)
        rows, lefts = (
            np.rint(each[edges[first]]).clip(0, side - 1).astype(np.int64)
            for each, side in zip((y, x), size, strict=True)
        )
        return np.stack([instances, rows, lefts, lefts + 1])


@dataclass(frozen=True)
class Spans:
    """The masks of a batch, row by row."""

    spans: Ints
    """`[4, S]`: the instance, the row, the first column and the end of each. They may overlap."""
    places: Size
    size: Size

    def bounds(self) -> Ints:
        """`[B, M, 4]` xyxy in pixels. Those of an empty mask end before they start."""
        instances, rows, lefts, rights = self.spans
        bounds = np.tile([[self.size[1]], [self.size[0]], [0], [0]], self.places[0] * self.places[1])
        ends = (np.minimum, lefts), (np.minimum, rows), (np.maximum, rights), (np.maximum, rows + 1)
        for side, (pick, values) in zip(bounds, ends, strict=True):
            pick.at(side, instances, values)
        return bounds.T.reshape(*self.places, 4)

    def rearranged(self, sources: Ints) -> "Spans":
        spans = np.concatenate([_destinations(sources, self.places)[self.spans[:1]], self.spans[1:]])
        return Spans(spans[:, spans[0] >= 0], sources.shape, self.size)

    def filled(self, run: Run) -> Array:
        """bool `[B, M, H, W]`."""
        instances, rows, lefts, rights = self.spans
        height, width = self.size
        # Fresh zeros cost nothing until they are touched, and most places of a batch are padding.
        masks = np.zeros((*self.places, height, width), bool)
        lines = (instances * height + rows) * width
        order = np.argsort(lines + lefts, kind="stable")
        stops = np.maximum.accumulate((lines + rights)[order])
        starts = np.maximum((lines + lefts)[order], np.append(0, stops[:-1])[: len(stops)])
        changes = np.stack([starts, stops], axis=1).ravel()
        lengths, is_on = np.diff(changes), np.tile([True, False], len(starts))
        firsts = (2 * np.flatnonzero(np.diff(instances[order], prepend=-1, append=-1))).tolist()
        flat = masks.reshape(-1)

        def fill(instance: int) -> None:
            first, last = firsts[instance], firsts[instance + 1] - 1
            flat[changes[first] : changes[last]] = is_on[first:last].repeat(lengths[first:last])

        run(fill, max(len(firsts) - 1, 0))
        return masks


def _destinations(sources: Ints, places: Size) -> Ints:
    """For each of the old `places`, the new one, or -1."""
    taken = np.flatnonzero(sources >= 0)
    destinations = np.full(places[0] * places[1], -1)
    destinations[sources.ravel()[taken]] = taken
    return destinations


def _edges_around(mask: RunLengths) -> Floats:
    """As fractions of the width and the height, in a time that does not grow with the area."""
    (height, width), (columns, tops, bottoms) = mask.size, mask.columns()
    x, y = np.tile(columns, 2), np.concatenate([tops, bottoms])
    across = np.stack([x, y, x + 1, y], axis=1)
    # Between two columns, an edge runs wherever just one of them is on.
    keys = np.sort(np.concatenate([x, x + 1]) * (height + 1) + np.tile(y, 2)).reshape(-1, 2)
    down = np.stack(np.divmod(keys[keys[:, 0] < keys[:, 1]], height + 1), axis=2)
    edges: Floats = np.concatenate([across.reshape(-1, 2, 2), down]) / (width, height)
    return edges
