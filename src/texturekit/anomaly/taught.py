"""Learn from the user's defective images, with the network that classifies painted pixels.

Its score is added to those that need only good images, so a flaw of a kind that it never saw is still found.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from texturekit._core.columns import listed
from texturekit._core.errors import InputError
from texturekit._core.parallel import serial_libraries
from texturekit.anomaly.discriminator import Discriminator, Layers, fit_discriminator, on_and_beside
from texturekit.anomaly.energies import CELL, cell_means
from texturekit.anomaly.memory_bank import Patches
from texturekit.anomaly.scanning import ReadTile, Scanner, in_cells, open_for_scanning, read_tiles
from texturekit.dataset.running.runner import Runner, source_name
from texturekit.dataset.running.work import ArrayWork
from texturekit.features.request import Request
from texturekit.image.image import Image
from texturekit.io.labels.masks import Mask
from texturekit.io.rasters import Raster
from texturekit.io.sources import Source
from texturekit.learn.network import Network, Schedule

log = logging.getLogger("texturekit")

_MOST_IMAGES = 400
_MOST_TILES = 2  # of one image
_MIRRORS = ((), (0,), (1,), (0, 1))  # the axes that each view flips
_GUESSED_CELLS = 8  # with no mask, the flaw is taken to be so many of the hottest cells
_NOISE = 0.7  # in standard deviations; a few flaws would otherwise be learnt by heart
_FLAWED_SHARE = 0.2  # of each batch
_SCHEDULE = Schedule(steps=1000, rate=0.01, decay=0.2)


@dataclass(frozen=True)
class _DrawingFlaws(ArrayWork):
    """Draw the patches that are `flawed` from a defective image, and those `beside` them where a mask tells."""

    scanner: Scanner
    seed: int

    @property
    def activity(self) -> str:
        return "Learning defects"

    def fingerprint(self) -> str:
        return repr((super().fingerprint(), self.scanner.fingerprint(), self.seed))

    def compute(self, source: Source, argument: None) -> dict[str, np.ndarray]:
        raster = open_for_scanning(source, self.request)
        mask = None if source.defect_mask is None else Mask(source.defect_mask, raster)
        masked = [] if mask is None else _masked_tiles(raster, mask)
        marked = masked or self._hottest(raster)
        extractor = self.scanner.extractor
        rng = np.random.default_rng(self.seed)
        found: dict[str, list[np.ndarray]] = {"flawed": [], "beside": []}
        for tile, marks in marked:
            for axes in _MIRRORS:
                detail = extractor.maps(extractor.surface(_mirrored(tile.image, axes)))["detail"]
                flawed, beside = on_and_beside(cell_means(np.flip(marks, axes).astype(np.float32)), detail.valid, rng)
                found["flawed"].append(detail.rows[flawed])
                found["beside"].append(detail.rows[beside if masked else beside[:0]])
        drawn = {name: np.concatenate(rows) for name, rows in found.items()}
        return drawn | {"has_empty_mask": np.array(mask is not None and not masked)}

    def _hottest(self, raster: Raster) -> list[tuple[ReadTile, np.ndarray]]:
        """Return the tile in which the detector finds most wrong, with marks on the hottest cells in it."""
        anomalies = self.scanner.scan(raster)
        heat = np.where(anomalies.valid, anomalies.cells, 0)
        tile = max(read_tiles(raster), key=lambda tile: heat[in_cells(tile.place.core)].max())
        own = heat[in_cells(tile.place.box)]
        is_hot = own >= np.sort(own, axis=None)[-min(_GUESSED_CELLS, own.size)]
        rows, columns = (np.arange(side) // CELL for side in tile.image.shape)
        return [(tile, is_hot[rows][:, columns])]


def _masked_tiles(raster: Raster, mask: Mask) -> list[tuple[ReadTile, np.ndarray]]:
    """Return the first tiles that hold some of the mask, each with its marks."""
    marked = []
    for tile in read_tiles(raster):
        marks = mask.read(tile.place.box)
        if (marks if tile.image.valid is None else marks & tile.image.valid)[tile.place.inner].any():
            marked.append((tile, marks))
        if len(marked) == _MOST_TILES:
            break
    return marked


def _mirrored(image: Image, axes: tuple[int, ...]) -> Image:
    valid = None if image.valid is None else np.flip(image.valid, axes).copy()
    return Image(np.flip(image.pixels, axes).copy(), valid, image.channels)


def fit_taught(
    scanner: Scanner, good: Patches, defective: Sequence[Source], request: Request, runner: Runner, seed: int
) -> tuple[Discriminator, list[Discriminator]]:
    """Fit a discriminator of real flaws; and for each fold of the good images, one that has not learnt that fold."""
    if len(defective) > _MOST_IMAGES:
        log.warning("a random %d of the %s defective images are learnt", _MOST_IMAGES, f"{len(defective):,}")
    chosen = np.sort(np.random.default_rng(seed).permutation(len(defective))[:_MOST_IMAGES])
    sources = [defective[row] for row in chosen]
    drawn = dict(runner.run(_DrawingFlaws(request, scanner, seed), sources))
    if empty := [source_name(sources[row], int(chosen[row])) for row, own in drawn.items() if own["has_empty_mask"]]:
        log.warning("these defective images have an empty mask, and are learnt as if they had none: %s", listed(empty))

    def patches(name: str) -> Patches:
        values = np.concatenate([good.values[:0], *(own[name] for own in drawn.values())])
        in_no_fold = np.full(len(values), -1)
        return Patches(values, in_no_fold, in_no_fold)

    flawed = patches("flawed")
    if not len(flawed.values):
        raise InputError("no flaw of the defective images is large enough to learn; check their masks, or remove them")
    with serial_libraries:
        return fit_discriminator(good, flawed, patches("beside"), seed, _learn)


def _learn(X: np.ndarray, is_flawed: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> Layers:
    codes = is_flawed[rows].astype(np.int64)
    shares = (np.array([1 - _FLAWED_SHARE, _FLAWED_SHARE]) / np.bincount(codes))[codes]
    gains = np.ones(X.shape[1])
    seed = int(rng.integers(2**32))
    network = Network.fit(
        X[rows], codes, 2, gains=gains, noise=_NOISE * gains, shares=shares, schedule=_SCHEDULE, seed=seed
    )
    votes = network.outer[1] - network.outer[0]
    return Layers(network.inner.T, network.inner_bias, votes, np.diff(network.outer_bias))
