"""The locations of instances on their slides."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from milcore.linalg import AnyArray, FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class Slide:
    """The instances of one bag that lie on one slide. Unknown values are None.

    Attributes:
        indices: The index of each instance within its bag.
        instance_names: The name of each instance.
        coords: The top left corner of each patch, of shape (n_instances, 2).
        patch_size: The side length of a patch, in the unit of `coords`.
        size: The width and height of the slide, in the unit of `coords`.
    """

    name: str
    indices: IntArray
    instance_names: AnyArray
    coords: FloatArray | None = None
    patch_size: float | None = None
    size: tuple[float, float] | None = None


@dataclass(frozen=True, eq=False)
class Slides:
    """The slide and the coordinates of every row of some bags.

    Attributes:
        coords: The top left corner of each row's patch, of shape (n_rows, 2); NaN if unknown.
        index: For each row, the index of its slide in `names`. None if each bag is one slide.
        names: The name of each slide.
        patch_sizes: For each slide, the side length of a patch in the unit of `coords`, or NaN.
        sizes: For each slide, its width and height in the unit of `coords`, or NaN.
        instances: The name of each row. The default is its 1-based index within its bag.
        noun: What the values of `instances` are, such as "line".
    """

    coords: FloatArray | None = None
    index: IntArray | None = None
    names: Sequence[str] = ()
    patch_sizes: FloatArray | None = None
    sizes: FloatArray | None = None
    instances: AnyArray | None = None
    noun: str = "instance"

    def iter_bag_slides(self, bag_name: object, row_start: int, row_count: int) -> Iterator[Slide]:
        """Yield the slides of the bag that has `row_count` rows from `row_start`."""
        rows = slice(row_start, row_start + row_count)
        instance_names = np.arange(1, row_count + 1)
        if self.instances is not None:
            instance_names = np.asarray(self.instances[rows])
        if self.index is None:
            indices = np.arange(row_count)
            yield Slide(str(bag_name), indices, instance_names, self._get_coords(rows, indices))
            return
        slide_indices = np.asarray(self.index[rows])
        for slide_index in dict.fromkeys(slide_indices.tolist()):
            indices = np.flatnonzero(slide_indices == slide_index)
            yield Slide(
                name=str(self.names[slide_index]),
                indices=indices,
                instance_names=instance_names[indices],
                coords=self._get_coords(rows, indices),
                patch_size=self._get_patch_size(slide_index),
                size=self._get_size(slide_index),
            )

    def _get_coords(self, rows: slice, indices: IntArray) -> FloatArray | None:
        if self.coords is None:
            return None
        coords = np.asarray(self.coords[rows])[indices, :2]
        return coords if np.isfinite(coords).all() else None

    def _get_patch_size(self, slide_index: int) -> float | None:
        if self.patch_sizes is None or not np.isfinite(self.patch_sizes[slide_index]):
            return None
        return float(self.patch_sizes[slide_index])

    def _get_size(self, slide_index: int) -> tuple[float, float] | None:
        if self.sizes is None or not np.isfinite(self.sizes[slide_index]).all():
            return None
        width, height = self.sizes[slide_index]
        return float(width), float(height)
