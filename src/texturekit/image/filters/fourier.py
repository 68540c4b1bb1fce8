"""The filters that are applied through the Fourier transform: Gabor's and Simoncelli's."""

import numpy as np
from scipy import fft

from texturekit.image.filters.padding import read_padded
from texturekit.image.filters.spec import Gabor, Simoncelli
from texturekit.image.grid import Box, box_shape, whole_box


def gabor_response(volume: np.ndarray, gabor: Gabor, spacing: tuple[float, ...], box: Box) -> np.ndarray:
    radii = gabor.radii(3, spacing)
    response = np.zeros(box_shape(box))
    orders = [(0, 1, 2), (1, 0, 2), (2, 0, 1)] if gabor.planes else [(0, 1, 2)]
    for order in orders:
        margins = [0 if axis == order[0] else radius for axis, radius in enumerate(radii)]
        block = read_padded(volume, box, margins, gabor.padding).transpose(order)
        ry, rx = radii[order[1]], radii[order[2]]
        y = np.arange(-ry, ry + 1)[:, None] * spacing[order[1]]
        x = np.arange(-rx, rx + 1) * spacing[order[2]]
        spectrum = fft.fft2(block)
        for angle in np.radians(gabor.angles):
            along = x * np.cos(angle) + y * np.sin(angle)
            across = y * np.cos(angle) - x * np.sin(angle)
            envelope = -(along**2 + (gabor.gamma * across) ** 2) / (2 * gabor.sigma**2)
            kernel = np.exp(envelope + 2j * np.pi * along / gabor.wavelength)
            filtered = fft.ifft2(spectrum * fft.fft2(kernel, block.shape[1:]))
            response.transpose(order)[...] += np.abs(filtered[:, 2 * ry :, 2 * rx :])
    return response / (len(orders) * len(gabor.angles))


def simoncelli_response(volume: np.ndarray, simoncelli: Simoncelli, n_axes: int, box: Box) -> np.ndarray:
    margin = 0 if simoncelli.padding == "periodic" else 2 ** (simoncelli.level + 2)
    margins = (0,) * (3 - n_axes) + (margin,) * n_axes
    block = read_padded(volume, whole_box(volume.shape), margins, simoncelli.padding)
    axes = range(3 - n_axes, 3)
    grids = [fft.ifftshift(np.linspace(-1, 1, n)) for n in block.shape[-n_axes:]]
    radius = np.sqrt(sum(grid**2 for grid in np.ix_(*grids))) * 2**simoncelli.level
    gain = np.cos(np.pi / 2 * np.log2(np.clip(radius, 0.5, 2)))
    filtered = fft.ifftn(fft.fftn(block, axes=axes) * gain, axes=axes).real
    return filtered[tuple(slice(s.start + m, s.stop + m) for s, m in zip(box, margins, strict=True))].copy()
