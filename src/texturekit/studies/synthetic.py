"""Synthetic textures, flawed parts and scans of lesions, for the demo, the examples and the tests."""

from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np

from texturekit.io.labels.class_names import write_class_names

Pattern = Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]
"""Values at the coordinates u and v, in which a texture's elements are about one unit across."""

FLAWS = ("blot", "blur", "crack", "foreign", "scratch", "stain")

_VOXEL_MM = (1, 1, 2)  # x, y, z. As in most CT scans, the slices are thicker than the pixels are wide.


def _noise(u: np.ndarray, v: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    lattice = rng.standard_normal((128, 128)).astype(np.float32)
    # OpenCV 4 rounds places to a 32nd of a pixel, and OpenCV 5 does not. Rounded here, both draw the same image.
    u, v = ((np.rint(32 * places) / 32).astype(np.float32) for places in (u, v))
    return cv2.remap(lattice, u, v, cv2.INTER_CUBIC, borderMode=cv2.BORDER_WRAP)


def _weave(u: np.ndarray, v: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.sin(np.pi * u + 0.4 * _noise(u / 3, v / 3, rng)) * np.sin(np.pi * v)


def _veins(u: np.ndarray, v: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.minimum(np.abs(_noise(u / 2.5, v / 2.5, rng)), 0.5)


PATTERNS: dict[str, Pattern] = {
    "fibres": lambda u, v, rng: _noise(u * 1.5, v / 8, rng),
    "grains": lambda u, v, rng: np.tanh(3 * _noise(u, v, rng)),
    "pores": lambda u, v, rng: -np.maximum(_noise(u, v, rng), 0.9),
    "ripples": lambda u, v, rng: np.sin(np.pi * u + 1.5 * _noise(u / 4, v / 4, rng)),
    "veins": _veins,
    "weave": _weave,
}


def texture(name: str, shape: tuple[int, int], rng: np.random.Generator, size: float | None = None) -> np.ndarray:
    """Draw an 8-bit texture at a random angle and light. Its elements are `size` pixels wide; by default, 3 to 6."""
    y, x = np.indices(shape)
    angle = rng.uniform(0, np.pi)
    size = size or rng.uniform(3, 6)
    u = (x * np.cos(angle) + y * np.sin(angle)) / size
    v = (y * np.cos(angle) - x * np.sin(angle)) / size
    values = PATTERNS[name](u, v, rng)
    values = (values - values.mean()) / (values.std() or 1) + rng.uniform(0.1, 0.4) * rng.standard_normal(shape)
    light = rng.uniform(80, 150) * (1 + rng.uniform(-0.3, 0.3) * (x / shape[1] - 0.5))
    return np.clip(light * (1 + rng.uniform(0.12, 0.25) * values), 0, 255).astype(np.uint8)


def examples(names: Sequence[str], per_class: int, side: int = 48) -> tuple[list[np.ndarray], list[str]]:
    """Return images of the named patterns, and their labels. They are the same at every call."""
    rng = np.random.default_rng(0)
    labels = [name for name in names for _ in range(per_class)]
    return [texture(name, (side, side), rng) for name in labels], labels


def write_set(folder: Path, per_class: int, rng: np.random.Generator, side: int = 96) -> None:
    """Write a subfolder of PNG files for each class."""
    for name in PATTERNS:
        for number in range(1, per_class + 1):
            _write_png(folder / name / f"{name}_{number:02}.png", texture(name, (side, side), rng))


def write_grains(folder: Path, rng: np.random.Generator, count: int = 60, side: int = 96) -> None:
    """Write images of grains, and a manifest `labels.csv` with the `size` of each one's grains in pixels."""
    lines = ["path,size"]
    for number, size in enumerate(rng.uniform(2, 9, count).round(2), 1):
        _write_png(folder / f"sand_{number:02}.png", texture("grains", (side, side), rng, size))
        lines.append(f"sand_{number:02}.png,{size}")
    (folder / "labels.csv").write_text("\n".join(lines) + "\n")


def write_scene(folder: Path, rng: np.random.Generator, shape: tuple[int, int] = (480, 640)) -> None:
    """Write an image of four textures, label images of its regions and of a stroke in each, and the classes' names."""
    names = ("weave", "pores", "fibres", "veins")
    y, x = np.indices(shape)
    middles = np.array([(0.25, 0.2), (0.3, 0.72), (0.78, 0.3), (0.8, 0.8)]) * shape
    bent_y = y + 25 * np.sin(x / 55)
    bent_x = x + 25 * np.sin(y / 70)
    region = np.argmin([np.hypot(bent_y - row, bent_x - column) for row, column in middles], axis=0)
    painted = np.zeros(shape, np.uint8)
    for number, (row, column) in enumerate(middles, 1):
        painted[(abs(y - row - 30 * np.sin((x - column) / 25)) < 3) & (abs(x - column) < 90)] = number
    scene = np.choose(region, [texture(name, shape, rng) for name in names])
    for name, image in (("scene", scene), ("regions", region + 1), ("painted", painted)):
        _write_png(folder / f"{name}.png", image)
    write_class_names(folder, dict(enumerate(names, 1)))


def _write_png(path: Path, image: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(".png", image.astype(np.uint8))[1].tobytes())


def good_part(rng: np.random.Generator, shape: tuple[int, int] = (128, 128)) -> np.ndarray:
    """Draw an 8-bit image of a brushed surface, under a light that varies."""
    streaks = cv2.GaussianBlur(rng.standard_normal(shape), (0, 0), sigmaX=4, sigmaY=0.7)
    light = rng.uniform(100, 150) * (1 + rng.uniform(-0.2, 0.2) * np.linspace(-0.5, 0.5, shape[1]))
    return np.clip(light * (1 + 0.8 * streaks + 0.02 * rng.standard_normal(shape)), 0, 255).astype(np.uint8)


def paste_flaw(image: np.ndarray, kind: str, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return a copy of an 8-bit grey or RGB image with one of `FLAWS`, and the flaw's mask.

    These flaws share no code with those that a detector paints for its own training, though some are of like kinds.
    """
    height, width = image.shape[:2]
    side = min(height, width)
    centre = rng.uniform(0.2, 0.8, 2) * (width, height)
    mask = np.zeros((height, width), np.uint8)
    if kind in ("crack", "scratch"):
        headings = rng.uniform(0, 2 * np.pi) + np.cumsum(rng.normal(0, 0.4 if kind == "crack" else 0.03, 20))
        steps = np.stack([np.cos(headings), np.sin(headings)], axis=1) * side * rng.uniform(0.01, 0.025)
        cv2.polylines(mask, [(centre + steps.cumsum(axis=0)).astype(np.int32)], False, 1, int(rng.integers(2, 5)))
    else:
        radius = side * (rng.uniform(0.02, 0.05) if kind == "blot" else rng.uniform(0.06, 0.14))
        cv2.ellipse(mask, (centre.tolist(), (2.6 * radius, 1.6 * radius), rng.uniform(0, 180)), 1, cv2.FILLED)
    pixels = np.atleast_3d(image).astype(np.float32)
    opacity = cv2.GaussianBlur(mask.astype(np.float32), (0, 0), 0.8)[..., None]
    flawed = pixels + opacity * (_filling(pixels, kind, rng) - pixels)
    return np.clip(flawed, 0, 255).round().astype(np.uint8).reshape(image.shape), mask > 0


def _filling(pixels: np.ndarray, kind: str, rng: np.random.Generator) -> np.ndarray:
    mean = pixels.mean(axis=(0, 1))
    if kind == "blot":
        return 0.1 * pixels + 0.25 * mean
    if kind == "blur":
        return np.atleast_3d(cv2.GaussianBlur(pixels, (0, 0), 2.5))
    if kind == "crack":
        return 0.2 * pixels
    if kind == "scratch":
        return 0.2 * pixels + 1.5 * mean
    if kind == "stain":
        return pixels * (np.array([0.95, 0.8, 0.6]) if len(mean) == 3 else 0.6)
    y, x = np.indices(pixels.shape[:2]) * 2 * np.pi / rng.uniform(5, 12)
    return mean + 2 * pixels.std() * (np.sin(x) * np.sin(y))[..., None]  # a foreign mesh, of the same contrast


def write_parts(folder: Path, rng: np.random.Generator, n_good: int = 40, n_each: int = 4) -> None:
    """Write a set in MVTec AD's layout: `n_good` images to learn, half as many to test, and `n_each` of three flaws."""
    for side, count in (("train", n_good), ("test", n_good // 2)):
        for number in range(count):
            _write_png(folder / side / "good" / f"{number:03}.png", good_part(rng))
    for kind in ("blot", "crack", "scratch"):
        for number in range(n_each):
            image, mask = paste_flaw(good_part(rng), kind, rng)
            _write_png(folder / "test" / kind / f"{number:03}.png", image)
            _write_png(folder / "ground_truth" / kind / f"{number:03}_mask.png", mask * np.uint8(255))


def write_cohort(folder: Path, rng: np.random.Generator, n_patients: int = 40) -> None:
    """Write two CT-like volumes for each patient, a mask of each one's lesion, and a manifest `cases.csv`.

    Malignant lesions tend to be larger and more mottled than benign ones. Neither alone separates the two kinds.
    """
    import tifffile

    size_x, size_y, size_z = _VOXEL_MM
    resolution = (1 / size_x, 1 / size_y)
    metadata = {"axes": "ZYX", "spacing": size_z, "unit": "mm"}
    for name in ("scans", "masks"):
        (folder / name).mkdir(parents=True)
    lines = ["path,mask,label,patient"]
    for number in range(1, n_patients + 1):
        malignant = number % 5 in (0, 2)
        radius_mm = rng.normal(10.5 if malignant else 9.5, 1.2)
        mottle = rng.normal(26 if malignant else 15, 5)
        for visit in "ab":
            name = f"p{number:02}{visit}.tif"
            scan, mask = _lesion(radius_mm, mottle, rng)
            tifffile.imwrite(folder / "scans" / name, scan, imagej=True, resolution=resolution, metadata=metadata)
            tifffile.imwrite(folder / "masks" / name, mask, imagej=True, resolution=resolution, metadata=metadata)
            lines.append(f"scans/{name},masks/{name},{'malignant' if malignant else 'benign'},p{number:02}")
    (folder / "cases.csv").write_text("\n".join(lines) + "\n")


def _lesion(radius_mm: float, mottle: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Draw a noisy scan of one lumpy lesion, and its mask. `mottle` is the standard deviation of its patches."""
    z, y, x = np.ogrid[-16 : 16 : _VOXEL_MM[2], -18 : 18 : _VOXEL_MM[1], -18 : 18 : _VOXEL_MM[0]]
    distance = np.sqrt(x**2 + y**2 + z**2)
    mask = distance < radius_mm * (1 + 0.12 * _smooth_noise(distance.shape, 4, rng))
    inside = 90 + mottle * _smooth_noise(distance.shape, 1.5, rng)
    scan = np.where(mask, inside, 20) + 12 * rng.standard_normal(distance.shape)
    return scan.round().astype(np.int16), mask.astype(np.uint8)


def _smooth_noise(shape: tuple[int, ...], sigma_mm: float, rng: np.random.Generator) -> np.ndarray:
    """Return a volume of Gaussian-blurred noise with a standard deviation of 1."""
    w = np.fft.fftfreq(shape[0], _VOXEL_MM[2])[:, None, None]
    v = np.fft.fftfreq(shape[1], _VOXEL_MM[1])[:, None]
    u = np.fft.rfftfreq(shape[2], _VOXEL_MM[0])
    blur = np.exp(-2 * (np.pi * sigma_mm) ** 2 * (u**2 + v**2 + w**2))
    noise = np.fft.irfftn(blur * np.fft.rfftn(rng.standard_normal(shape)), shape, axes=(0, 1, 2))
    return (noise - noise.mean()) / noise.std()
