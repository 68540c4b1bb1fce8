"""The layers of one image: its pixels, the strokes, and the segmentation over them."""

from typing import Any

import numpy as np
from napari.utils.colormaps import DirectLabelColormap

from texturekit.image.grid import Box, overlap, whole_box
from texturekit.io.rasters import Raster
from texturekit.report.figures import class_colours
from texturekit.segment.model import picture_of
from texturekit.segment.painter.previews import Preview
from texturekit.segment.painter.session import LARGEST_NUMBER
from texturekit.segment.sparse_labels import SparseLabels
from texturekit.viewer.arrays import LONGEST_WHOLE, editable_part, image_levels, label_levels, one_band

COLOURS = dict(enumerate(class_colours(LARGEST_NUMBER), 1))
"""The red, green and blue of each class's number."""

_BAND_COLOURS = ("red", "green", "blue", "magenta", "yellow", "cyan")  # further bands are not shown
_VISIBLE_BANDS = 3  # the colours of more add up to white
_SHOWN_PERCENTILES = (0.1, 99.9)


def add_image(viewer: Any, raster: Raster) -> list[Any]:
    """Add a layer for a grey or RGB image, or one for each of the first bands."""
    levels = image_levels(raster)
    picture = picture_of(raster)
    valid = picture.pixels if picture.valid is None else picture.pixels[picture.valid]

    def add(arrays: list[Any], values: np.ndarray, **style: Any) -> Any:
        is_pyramid = len(arrays) > 1
        return viewer.add_image(
            arrays if is_pyramid else arrays[0],
            multiscale=is_pyramid,
            scale=raster.grid.spacing,
            contrast_limits=_contrast(values),
            **style,
        )

    if raster.channels.kind != "bands":
        return [add(levels, valid, name="image", rgb=raster.channels.kind == "rgb")]
    layers = []
    for band, (number, colour) in enumerate(zip(raster.channels.numbers, _BAND_COLOURS, strict=False)):
        arrays = [one_band(level, band) for level in levels]
        style = {"colormap": colour, "blending": "additive", "rgb": False, "visible": band < _VISIBLE_BANDS}
        layers.append(add(arrays, valid[..., band], name=f"band {number}", **style))
    return layers


def add_placeholder(viewer: Any) -> Any:
    """Add a blank layer, so that the viewer is not empty between images, or at one that cannot be read."""
    return viewer.add_image(np.zeros((2, 2), np.uint8), name="no image")


def _contrast(values: np.ndarray) -> tuple[float, float]:
    if values.dtype == np.uint8 or not values.size:
        return 0, 255
    low, high = np.percentile(values.astype(float), _SHOWN_PERCENTILES).tolist()
    return low, high if high > low else low + 1


class PaintLayers:
    """The strokes and the segmentation, placed like the layer `image`.

    napari holds all of a layer that can be painted. So of a large image, `strokes` covers only a part about the view,
    and `overview` takes its place when the view is wider.
    """

    def __init__(self, viewer: Any, image: Any, labels: SparseLabels) -> None:
        self._viewer = viewer
        self._image = image
        self._labels = labels
        self._part = self._part_about((slice(0, 0),) * len(labels.shape))
        self.previewed: Box | None = None
        place = {name: getattr(image, name) for name in ("scale", "translate", "rotate", "shear", "affine", "units")}
        blank = np.zeros((1,) * len(labels.shape), np.uint8)
        self.classes = viewer.add_labels(blank, name="segmentation", opacity=0.35, colormap=_colormap(), **place)
        self.classes.editable = False
        self.doubt = viewer.add_image(
            blank.astype(np.float32),
            name="uncertainty",
            contrast_limits=(0, 1),
            blending="additive",
            visible=False,
            **place,
        )
        style = {"opacity": 1, **place}
        self.overview = None
        if self._part != whole_box(labels.shape):
            self.overview = viewer.add_labels(label_levels(labels), name="all strokes", colormap=_colormap(), **style)
        part = editable_part(labels, self._part)
        self.strokes = viewer.add_labels(part, name="strokes", colormap=_colormap(), **style)

    @property
    def all(self) -> list[Any]:
        return [layer for layer in (self.classes, self.doubt, self.overview, self.strokes) if layer is not None]

    def visible_box(self) -> Box | None:
        """Return the pixels in view. None if the view is not of a flat image or of one of a volume's slices."""
        dims = self._viewer.dims
        if sorted(dims.displayed) != [dims.ndim - 2, dims.ndim - 1]:
            return None
        image = self._image
        first, last = image.corner_pixels[:, -2:]
        factors = image.downsample_factors[image.data_level][-2:]
        flat = tuple(map(slice, (first * factors).astype(int).tolist(), ((last + 1) * factors).astype(int).tolist()))
        if len(self._labels.shape) == 2:
            return flat
        depth = int(np.clip(np.round(image.world_to_data(dims.point)[0]), 0, self._labels.shape[0] - 1))
        return (slice(depth, depth + 1), *flat)

    def follow(self, box: Box | None) -> None:
        """Make a box paintable. With None, a large image shows all its strokes, and cannot be painted."""
        if self.overview is None:
            return
        self.overview.visible = box is None
        self.strokes.visible = box is not None
        if box is not None and overlap(box, self._part) != box:
            self._part = self._part_about(box)
            mode = self.strokes.mode
            self.strokes.editable = False  # this empties the undo history, whose places are those of the last part
            self._place(self.strokes, editable_part(self._labels, self._part), self._part)
            self.strokes.editable = True
            self.strokes.mode = mode

    def show(self, preview: Preview) -> None:
        self._show(preview.numbers, preview.doubt, preview.box)
        self.previewed = preview.box

    def clear(self) -> None:
        if self.previewed is not None:
            blank = np.zeros((1,) * len(self.previewed), np.uint8)
            self._show(blank, blank.astype(np.float32), self.previewed)
            self.previewed = None

    def _show(self, numbers: np.ndarray, doubt: np.ndarray, box: Box) -> None:
        self._place(self.classes, numbers, box)
        self._place(self.doubt, doubt, box)
        self.classes.editable = False

    def _place(self, layer: Any, values: Any, box: Box) -> None:
        image = self._image
        offset = image.rotate @ _shear_matrix(image.shear, len(box)) @ (image.scale * [span.start for span in box])
        layer.data = values
        if not np.array_equal(layer.translate, image.translate + offset):
            layer.translate = image.translate + offset

    def _part_about(self, box: Box) -> Box:
        shape = self._labels.shape
        flat = []
        for span, length in zip(box[-2:], shape[-2:], strict=True):
            start = max(min((span.start + span.stop - LONGEST_WHOLE) // 2, length - LONGEST_WHOLE), 0)
            flat.append(slice(start, min(start + LONGEST_WHOLE, length)))
        return (*whole_box(shape[:-2]), *flat)


def _shear_matrix(shear: np.ndarray, axes: int) -> np.ndarray:
    """Return the matrix of a layer's shear, which napari may give as only its upper triangle."""
    if shear.ndim == 2:
        return shear
    matrix = np.eye(axes)
    matrix[np.triu_indices(axes, 1)] = shear
    return matrix


def _colormap() -> DirectLabelColormap:
    colours: dict[int | None, np.ndarray] = {number: np.append(colour, 1) for number, colour in COLOURS.items()}
    return DirectLabelColormap(color_dict=colours | dict.fromkeys((None, 0), np.zeros(4)))
