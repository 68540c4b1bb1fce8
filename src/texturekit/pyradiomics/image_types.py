"""Pyradiomics' filtered images, computed only for the mask's box."""

import math
from collections.abc import Iterator

import numpy as np

from texturekit.image.grid import Box, box_within, widened_box
from texturekit.pyradiomics.laplacian import laplacian_of_gaussian
from texturekit.pyradiomics.parameters import ImageType
from texturekit.pyradiomics.scans import Scan, simple_itk
from texturekit.pyradiomics.wavelets import wavelet_bands


def filtered_boxes(image_type: ImageType, scan: Scan, box: Box) -> Iterator[np.ndarray | None]:
    """Yield the box of each image, in the order of `ImageType.prefixes`. None is an image that pyradiomics skips."""
    name, setting = image_type
    if name == "Original":
        yield scan.voxels[box]
    elif name == "LoG":
        yield from (laplacian_of_gaussian(scan, box, sigma) for sigma in setting.sigma)
    elif name == "Wavelet":
        yield from wavelet_bands(scan.voxels, box, setting)
    elif name == "Gradient":
        yield _gradient(scan, box, setting.gradientUseSpacing)
    else:
        greatest = max(float(scan.voxels.max()), -float(scan.voxels.min()))
        yield _rescaled(name, scan.voxels[box].astype(np.float64), greatest) if greatest else None


def _rescaled(name: str, values: np.ndarray, greatest: float) -> np.ndarray:
    """Apply a curve that is scaled to keep the image's greatest magnitude."""
    if name == "Square":
        return (1 / math.sqrt(greatest) * values) ** 2
    if name == "SquareRoot":
        return np.sign(values) * np.sqrt(np.abs(values) * greatest)
    if name == "Logarithm":
        return np.sign(values) * np.log(np.abs(values) + 1) * (greatest / np.log(greatest + 1))
    return np.exp(np.log(greatest) / greatest * values)


def _gradient(scan: Scan, box: Box, use_spacing: bool) -> np.ndarray:
    magnitude = simple_itk().GradientMagnitudeImageFilter()
    magnitude.SetUseImageSpacing(use_spacing)
    around = widened_box(box, scan.voxels.shape, 1)
    return scan.cropped(around).filtered(magnitude)[box_within(around, box)]
