"""IBSI 2's filters, straight from their definitions: dense kernels, and every one of their rotations."""

from functools import reduce

import numpy as np
import pywt
from scipy import signal

from texturekit.image.filters.spec import LAWS_KERNELS

MODES = {"mirror": "symmetric", "zero": "constant", "nearest": "edge", "periodic": "wrap"}


def response(pixels, view, spacing):
    pixels = pixels.astype(float)
    if view.planar and pixels.ndim == 3:
        return np.stack([response(plane, view, spacing[1:]) for plane in pixels])
    return {"mean": mean, "log": log, "laws": laws, "gabor": gabor, "wavelet": wavelet, "simoncelli": simoncelli}[
        view.kind
    ](pixels, view, spacing)


def convolved(pixels, kernel, padding):
    padded = np.pad(pixels, [(n // 2, n // 2) for n in kernel.shape], MODES[padding])
    return signal.fftconvolve(padded, kernel, "valid")


def rotations(kernel):
    """Each of the six faces on top, and four turns of each."""
    if kernel.ndim == 2:
        return [np.rot90(kernel, turns) for turns in range(4)]
    faces = [np.rot90(kernel, turns, (0, 1)) for turns in range(4)] + [np.rot90(kernel, t, (0, 2)) for t in (1, 3)]
    return [np.rot90(face, turns, (1, 2)) for face in faces for turns in range(4)]


def turned_responses(pixels, view, taps_in_xyz_order):
    kernel = reduce(np.multiply.outer, taps_in_xyz_order).T
    return [convolved(pixels, one, view.padding) for one in (rotations(kernel) if view.invariant else [kernel])]


def window_mean(pixels, size, padding):
    return convolved(pixels, np.full((size,) * pixels.ndim, 1 / size**pixels.ndim), padding)


def mean(pixels, view, spacing):
    return window_mean(pixels, view.size, view.padding)


def log(pixels, view, spacing):
    radii = [int(view.truncate * view.sigma / side + 0.5) for side in spacing]
    places = np.ix_(*(np.arange(-radius, radius + 1) * side for radius, side in zip(radii, spacing, strict=True)))
    square = sum(place**2 for place in places) / view.sigma**2
    gaussian = np.exp(-square / 2)
    kernel = (square - pixels.ndim) * gaussian / gaussian.sum() * (min(spacing) / view.sigma) ** 2
    return convolved(pixels, kernel, view.padding)


def laws(pixels, view, spacing):
    taps = [LAWS_KERNELS[name] / np.linalg.norm(LAWS_KERNELS[name]) for name in view.names]
    strongest = np.max(turned_responses(pixels, view, taps), axis=0)
    return strongest if view.energy is None else window_mean(np.abs(strongest), 2 * view.energy + 1, view.padding)


def wavelet(pixels, view, spacing):
    bank = pywt.Wavelet(view.name)

    def taps(letter):
        levels = [bank.dec_lo] * (view.level - 1) + [bank.dec_lo if letter == "L" else bank.dec_hi]
        spread = [np.append(np.kron(one, np.eye(2**level)[0]), 0) for level, one in enumerate(levels)]
        return reduce(np.convolve, spread)

    return np.mean(turned_responses(pixels, view, [taps(letter) for letter in view.band]), axis=0)


def gabor(pixels, view, spacing):
    if pixels.ndim == 3:
        planes = []
        for axis in range(3) if view.planes else [0]:
            slices = [gabor(plane, view, np.delete(spacing, axis)) for plane in np.moveaxis(pixels, axis, 0)]
            planes.append(np.stack(slices, axis))
        return np.mean(planes, axis=0)
    radii = [int(5 * view.sigma / min(view.gamma, 1) / side + 0.5) for side in spacing]
    y, x = np.ix_(*(np.arange(-radius, radius + 1) * side for radius, side in zip(radii, spacing, strict=True)))
    moduli = []
    for angle in [view.angle] if view.step is None else np.arange(0, 360, view.step):
        turned = (x + 1j * y) * np.exp(-1j * np.radians(angle))
        envelope = np.exp(-(turned.real**2 + view.gamma**2 * turned.imag**2) / (2 * view.sigma**2))
        kernel = envelope * np.exp(2j * np.pi * turned.real / view.wavelength)
        moduli.append(np.abs(convolved(pixels, kernel, view.padding)))
    return np.mean(moduli, axis=0)


def simoncelli(pixels, view, spacing):
    """With periodic padding."""
    axes = [np.linspace(-np.pi, np.pi, length) if length > 1 else np.zeros(1) for length in pixels.shape]
    frequency = np.fft.ifftshift(np.sqrt(sum(axis**2 for axis in np.ix_(*axes))))
    top = np.pi / 2 ** (view.level - 1)
    in_band = (frequency >= top / 4) & (frequency <= top)
    gain = np.zeros(pixels.shape)
    gain[in_band] = np.cos(np.pi / 2 * np.log2(2 * frequency[in_band] / top))
    return np.fft.ifftn(np.fft.fftn(pixels - pixels.mean()) * gain).real
