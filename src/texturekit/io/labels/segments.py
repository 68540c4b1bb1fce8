"""Segments of a scan, which may overlap: how their voxels are laid on an image, and 3D Slicer's layered files."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import count, product, takewhile
from typing import NamedTuple

import numpy as np

from texturekit._core.errors import InputError
from texturekit.image.grid import (
    Box,
    Gridded,
    box_shape,
    box_within,
    covering_box,
    has_own_place,
    pixel_mapping,
    take_nearest,
    transformed,
    whole_box,
    world_to_pixels,
)
from texturekit.image.image import bounding_box, check_same_shape
from texturekit.io.images.failures import decoding
from texturekit.io.images.files import file_head
from texturekit.io.labels.drawing import Outline, Tag

NEIGHBOURS = 1.9  # slice steps: there is no room for a third plane between two that are closer than this
SAME_PLANE = 0.05  # of a slice step. Files round their positions by less.
MOST_OUTSIDE = 0.5  # of a mask or a region of a scan. With more outside, the rest does not stand for the whole
_SAMPLE = 100_000  # voxels of a block: enough to tell within 1 % how many lie outside an image
_HEADER_BYTES = 2**16  # the segments' notes start well within this


class Block(NamedTuple):
    """Some marked voxels. `affine` takes a (slice, row, column, 1) of `inside` to the place of that voxel's centre."""

    inside: np.ndarray
    affine: np.ndarray

    def corners(self) -> np.ndarray:
        """Return the places of the block's eight outer corners."""
        ends = [(-0.5, length - 0.5) for length in self.inside.shape]
        return transformed(np.array(list(product(*ends))), self.affine)

    def moved(self, matrix: np.ndarray) -> "Block":
        return Block(self.inside, matrix @ self.affine)


def block_at(box: Box, inside: np.ndarray, affine: np.ndarray) -> Block:
    """Return the block of the voxels in a box of a plane or a volume, whose own affine is given."""
    shift = np.eye(4)
    shift[3 - len(box) : 3, 3] = [span.start for span in box]
    return Block(inside.reshape(-1, *inside.shape[-2:]), affine @ shift)


def cropped_blocks(inside: np.ndarray, affine: np.ndarray) -> list[Block]:
    """Return the smallest block that holds the marked voxels of a plane or a volume, or no block if there are none."""
    volume = inside.reshape(-1, *inside.shape[-2:])
    box = bounding_box(volume)
    return [] if box is None else [block_at(box, volume[box].copy(), affine)]


def block_outline(tag: Tag, blocks: Sequence[Block], shape: tuple[int, ...]) -> Outline | None:
    """Lay blocks on an image by nearest neighbour. Their places are in its pixels. Return None if they all miss it."""
    box = covering_box(np.concatenate([block.corners() for block in blocks]), shape) if blocks else None
    if box is None:
        return None
    pixels = np.zeros(box_shape(box), bool)
    for block in blocks:
        under = covering_box(block.corners(), shape)
        if under is not None:
            to_block = np.linalg.inv(block.affine)
            pixels[box_within(box, under)] |= take_nearest(block.inside, whole_box(block.inside.shape), to_block, under)
    return Outline(tag, box, {}, pixels=pixels)


def within(points: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return which (slice, row, column) points lie in a volume."""
    return np.logical_and.reduce((points >= -0.5) & (points <= np.subtract(shape, 0.5)), axis=1)


def is_scan(image: Gridded) -> bool:
    """Return whether an image is a patient's volume. One slice, or a scene on a map, may be a small part of a mask."""
    return image.grid.space == "patient" and len(image.shape) == 3


def share_outside(blocks: Iterable[Block], shape: tuple[int, ...]) -> float:
    """Return the share of the blocks' marked volume that lies outside a volume. Their places are in its voxels."""
    outside = total = 0.0
    for block in blocks:
        volume = np.count_nonzero(block.inside) * abs(np.linalg.det(block.affine))
        total += volume
        if not within(block.corners(), shape).all():
            marked = np.flatnonzero(block.inside)
            if len(marked) > _SAMPLE:
                marked = np.random.default_rng(0).choice(marked, _SAMPLE)
            voxels = np.column_stack(np.unravel_index(marked, block.inside.shape))
            outside += volume * np.mean(~within(transformed(voxels, block.affine), shape))
    return outside / total if total else 0.0


def distinct_planes(depths: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the planes' depths in rising order, and the plane of each depth. `step` is about that between slices."""
    ordered = np.sort(depths)
    planes = ordered[np.diff(ordered, prepend=-np.inf) > SAME_PLANE * step]
    return planes, np.searchsorted(planes, depths, side="right") - 1


def slab_edges(planes: np.ndarray, step: float) -> np.ndarray:
    """Return the depths between which each plane stands for the volume. Neighbours meet halfway, and gaps stay."""
    gaps = np.diff(planes)
    reach = np.where(gaps < NEIGHBOURS * step, gaps, step) / 2
    return np.column_stack([planes - [step / 2, *reach], planes + np.append(reach, step / 2)])


def slab_affine(
    corner: np.ndarray, down: np.ndarray, along: np.ndarray, normal: np.ndarray, edges: np.ndarray
) -> np.ndarray:
    """Return the affine of one slice that fills a slab. `corner` is the centre of the plane's first pixel."""
    affine = np.eye(4)
    centre = corner + normal * (edges.mean() - corner @ normal)
    affine[:3] = np.column_stack([normal * (edges[1] - edges[0]), down, along, centre])
    return affine


def patient_to_pixels(image: Gridded, frame_of_reference: str) -> np.ndarray:
    """Return the matrix from the patient's coordinates to an image's pixels. Both must be of one frame of reference."""
    if image.grid.space != "patient":
        raise InputError("it is in the patient's coordinates, and the image does not say where it lies")
    if frame_of_reference and image.grid.frame_of_reference not in ("", frame_of_reference):
        raise InputError(
            f"it was drawn on another scan: its frame of reference is {frame_of_reference}, "
            f"and the image's is {image.grid.frame_of_reference}"
        )
    return world_to_pixels(image.grid)


def named_tag(number: int, name: str) -> Tag:
    """Return the tag of a structure or a segment, which is its own class."""
    return Tag(number, name, name or str(number), (name,))


@dataclass(frozen=True)
class Segments:
    """The segments in a file, each as its blocks.

    Where the file is matched pixel for pixel, `shape` is what the image's must be, and places are indices.
    Otherwise they are in the patient's coordinates.
    """

    blocks: dict[Tag, list[Block]]
    shape: tuple[int, ...] | None = None
    frame_of_reference: str = ""
    class_fault = ""
    parts = "segments"

    @property
    def tags(self) -> list[Tag]:
        return sorted(self.blocks)

    def outlines(self, image: Gridded, tags: Sequence[Tag]) -> list[Outline]:
        if not any(self.blocks[tag] for tag in tags):
            raise InputError(
                f"its segment {tags[0].class_name!r} is empty" if len(tags) == 1 else "its segments are empty"
            )
        outlines = [block_outline(tag, self._in_pixels(image, [tag]), image.shape) for tag in tags]
        return [outline for outline in outlines if outline is not None]

    def share_outside(self, image: Gridded, tags: Sequence[Tag]) -> float:
        return share_outside(self._in_pixels(image, tags), image.shape)

    def _in_pixels(self, image: Gridded, tags: Sequence[Tag]) -> list[Block]:
        if self.shape is None:
            to_pixels = patient_to_pixels(image, self.frame_of_reference)
        else:
            check_same_shape("segmentation", self.shape, image.shape)
            to_pixels = np.eye(4)
        return [block.moved(to_pixels) for tag in tags for block in self.blocks[tag]]


def has_slicer_layers(path: str) -> bool:
    """Return whether a file is a 3D Slicer segmentation with a fourth axis, on which overlapping segments lie."""
    if not path.lower().endswith((".nrrd", ".nhdr")):
        return False
    head = file_head(path, _HEADER_BYTES)
    return b"\nSegment0_" in head and re.search(rb"\ndimension: *4", head) is not None


def open_slicer_layers(path: str, image: Gridded) -> Segments:
    """Open a layered .seg.nrrd file. Before Slicer 4.11, each segment had a layer to itself, and no label value."""
    from texturekit.io.images.volumes import header_fields, itk_grid, read_with_itk

    file, values = read_with_itk(path, "NrrdImageIO")
    if file.GetDimension() != 3:
        raise InputError("its fourth axis is not a list of layers")
    layers = values.reshape(*values.shape[:3], -1)
    notes = {key: file.GetMetaData(key) for key in file.GetMetaDataKeys()}
    keys = list(takewhile(lambda key: any(note.startswith(key) for note in notes), map("Segment{}_".format, count())))
    grid = itk_grid(file, 3, header_fields(file_head(path, _HEADER_BYTES)), stored_values=False)
    is_placed = has_own_place(grid) and image.grid.space == "patient"
    affine = np.array(image.grid.affine) @ pixel_mapping(grid, image.grid) if is_placed else np.eye(4)
    blocks = {}
    with decoding():
        labels = [int(notes.get(f"{key}LabelValue", 0)) for key in keys]
        labels_differ = min(labels) > 0 and len(set(labels)) == len(labels)
        for position, (key, label) in enumerate(zip(keys, labels, strict=True)):
            layer = layers[..., int(notes.get(f"{key}Layer", position))]
            tag = named_tag(label if labels_differ else position + 1, notes.get(f"{key}Name", ""))
            blocks[tag] = cropped_blocks(layer == label if label else layer != 0, affine)
    shape = layers.shape[1:3] if len(layers) == 1 else layers.shape[:3]
    return Segments(blocks, None if is_placed else shape)
