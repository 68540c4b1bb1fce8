"""Training a detector on good images, and setting its threshold on the same images, each held out in turn.

Time and memory are bounded: a fixed number of patches is drawn, from a fixed number of tiles.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, zip_longest
from typing import NamedTuple, TypeVar

import numpy as np

from texturekit._core.parallel import ordered_map, serial_libraries
from texturekit.anomaly.discriminator import fit_discriminator, on_and_beside, with_flaws
from texturekit.anomaly.energies import CELL, Surface, cell_means, stretch_for
from texturekit.anomaly.feature_maps import LEAST_SIDE, N_ZONES, Cells, Extractor, token_side_for, valid_cells
from texturekit.anomaly.good_images import GoodImages, summarise
from texturekit.anomaly.memory_bank import Patches, fit_memory_bank
from texturekit.anomaly.model import KEPT_OPTIONS, DefectModel, DefectOptions
from texturekit.anomaly.scanning import DEEP_BLEND, Blend, ReadTile, Scanner, in_cells, open_for_scanning, read_tiles
from texturekit.anomaly.taught import fit_taught
from texturekit.anomaly.threshold import score_held_out
from texturekit.dataset.dataset import Dataset, is_defect_to_learn
from texturekit.dataset.running.runner import Runner
from texturekit.dataset.running.work import ArrayWork
from texturekit.features.request import checked_options
from texturekit.image.image import Image
from texturekit.io.sources import Source
from texturekit.models.model import Trained
from texturekit.models.results import noting_failures

Member = TypeVar("Member")

_BANKS = {"grain": (512, None), "pattern": (512, None), "tokens": (4096, 256)}  # patches kept, and their axes

_MOST_TILES = 400
_PATCHES = {
    "detail": 64_000,
    "grain": 16_000,
    "pattern": 16_000,
    "tokens": 32_000,
}  # of the good images, by feature map
_CROPS = 40  # random crops, over all the tiles
_CROP_SHARE = 0.1 / _CROPS  # of those numbers, from each
_SMALLEST_CROP = 2 * LEAST_SIDE
_FLAWED_COPIES = (96, 384)  # two of each tile, within these bounds

Drawn = tuple[str, np.ndarray, np.ndarray]
"""A name, and some patches' values and zones. Good patches go by their map's name; others are `flawed` or `beside`."""


def train_defects(dataset: Dataset, options: DefectOptions, runner: Runner) -> Trained:
    """Train a detector on the data's images, and say what was learnt."""
    defective = list(filter(is_defect_to_learn, dataset))
    dataset = dataset.take([row for row, source in enumerate(dataset) if not is_defect_to_learn(source)])
    request, summaries = summarise(dataset.sources, options.request, runner)
    good = GoodImages.of(dataset, summaries, request, options.seed)
    samples = good.samples
    facts = {
        "n_images": len(samples),
        "n_groups": samples.n_groups,
        "n_copies": samples.n_copies,
        "false_alarms": options.false_alarms,
    }
    skipped: list[dict[str, str]] = []
    model = fit_model(good, options, replace(runner, on_failure=noting_failures(skipped, runner.on_failure)), defective)
    n_defective = len(defective) - len(skipped)
    images = "1 good image" if len(samples) == 1 else f"{len(samples):,} good images"
    images += f" and {n_defective:,} defective" * bool(n_defective)
    summary = f"Learnt from {images}, with a threshold for {100 * options.false_alarms:g} % of false alarms"
    remark = f"\n{samples.kept_together}" if samples.group or samples.n_copies else ""
    return Trained(model, facts, summary, remark)


def fit_model(
    good: GoodImages, options: DefectOptions, runner: Runner, defective: Sequence[Source] = ()
) -> DefectModel:
    """Fit a detector and its threshold."""
    forgiving = runner
    runner = replace(runner, on_failure=None)  # every good image has been read once, so a failure now stops the job
    summaries = [image.summary for image in good.images]
    stretch = stretch_for(float(np.median([summary.contrast for summary in summaries])))
    token_side = token_side_for(float(np.mean([summary.tile_area for summary in summaries])))
    assert good.request.like is not None
    extractor = Extractor(good.request.like, stretch, options.weights, token_side)
    patches = _draw_patches(good, extractor, options.seed, runner)
    scanner, held_out = _fit_scanners(good, extractor, patches, options.seed)
    if defective:
        taught, by_fold = fit_taught(scanner, patches["detail"], defective, good.request, forgiving, options.seed)
        scanner = replace(scanner, taught=taught)
        held_out = [replace(each, taught=own) for each, own in zip(held_out, by_fold, strict=True)]
    scores = score_held_out(good, held_out, options.false_alarms, runner)
    threshold = scores.threshold(options.false_alarms)
    reading = checked_options({name: getattr(options.request, name) for name in KEPT_OPTIONS})
    return DefectModel(scanner, threshold, options.false_alarms, options.seed, reading, held_out=scores)


def _fit_scanners(
    good: GoodImages, extractor: Extractor, patches: dict[str, Patches], seed: int
) -> tuple[Scanner, list[Scanner]]:
    """Return the scanner; and for each fold, one that has learnt nothing from that fold."""
    with serial_libraries:
        discriminator, discriminators = fit_discriminator(
            patches["detail"], patches.pop("flawed"), patches.pop("beside"), seed
        )
        fitted = {
            name: fit_memory_bank(drawn, N_ZONES, *_BANKS[name]) for name, drawn in patches.items() if name in _BANKS
        }
    heights, widths = zip(*(image.summary.form.shape for image in good.images), strict=True)
    banks = {name: bank for name, (bank, _) in fitted.items()}
    scanner = Scanner(
        extractor, banks, discriminator, (max(heights), max(widths)), DEEP_BLEND if extractor.weights else Blend()
    )
    held_out = []
    for fold in range(len(discriminators)):
        banks = {name: by_fold[fold] for name, (_, by_fold) in fitted.items()}
        held_out.append(replace(scanner, banks=banks, discriminator=discriminators[fold]))
    return scanner, held_out


class _Quota(NamedTuple):
    """A tile's turn among all that are drawn from."""

    turn: int
    n_tiles: int

    def part_of(self, total: int) -> int:
        return len(range(self.turn, total, self.n_tiles))


@dataclass(frozen=True)
class _Drawing(ArrayWork):
    """Draw an image's patches. The result has the arrays NAME/values and NAME/zones for each name of `Drawn`."""

    extractor: Extractor
    seed: int

    @property
    def activity(self) -> str:
        return "Learning"

    def compute(self, source: Source, argument: tuple[dict[int, _Quota], np.ndarray | None]) -> dict[str, np.ndarray]:
        quotas, quarter = argument

        def from_tile(tile: ReadTile) -> list[Drawn]:
            quota = quotas[tile.number]
            return list(_draw(tile, quarter, quota, self.extractor, np.random.default_rng([self.seed, quota.turn])))

        parts: dict[str, list[np.ndarray]] = defaultdict(list)
        for drawn in ordered_map(from_tile, read_tiles(open_for_scanning(source, self.request), quotas)):
            for name, values, zones in drawn:
                parts[f"{name}/values"].append(values)
                parts[f"{name}/zones"].append(zones)
        return {name: np.concatenate(arrays) for name, arrays in parts.items()}

    def fingerprint(self) -> str:
        return repr((super().fingerprint(), self.extractor, self.seed))


def _draw_patches(good: GoodImages, extractor: Extractor, seed: int, runner: Runner) -> dict[str, Patches]:
    """Return the patches to learn from: of the good images, of random crops, and of copies with synthetic flaws."""
    quotas = _quotas(good, np.random.default_rng(seed))
    images = [good.images[index] for index in quotas]
    sources = [image.source for image in images]
    arguments = [(own, image.quarter) for own, image in zip(quotas.values(), images, strict=True)]
    parts: dict[str, list[Patches]] = defaultdict(list)
    for position, arrays in runner.run(_Drawing(good.request, extractor, seed), sources, arguments):
        for name in dict.fromkeys(key.partition("/")[0] for key in arrays):
            values, zones = arrays[f"{name}/values"], arrays[f"{name}/zones"]
            parts[name].append(Patches(values, np.full(len(values), images[position].fold), zones))
    return {name: Patches.joined(parts.pop(name)) for name in list(parts)}


def _quotas(good: GoodImages, rng: np.random.Generator) -> dict[int, dict[int, _Quota]]:
    """Choose the tiles, by image and number. Folds and their images take turns, so a large image crowds out none."""
    by_fold: dict[int, list[list[tuple[int, int]]]] = defaultdict(list)
    for index, image in enumerate(good.images):
        by_fold[image.fold].append([(index, int(tile)) for tile in rng.permutation(image.summary.tiles)])
    chosen = list(islice(_in_turn([list(_in_turn(images)) for images in by_fold.values()]), _MOST_TILES))
    quotas: dict[int, dict[int, _Quota]] = defaultdict(dict)
    for turn, (index, tile) in enumerate(chosen):
        quotas[index][tile] = _Quota(turn, len(chosen))
    return quotas


def _in_turn(lists: list[list[Member]]) -> Iterator[Member]:
    return (item for turn in zip_longest(*lists) for item in turn if item is not None)


def _draw(
    tile: ReadTile, quarter: np.ndarray | None, quota: _Quota, extractor: Extractor, rng: np.random.Generator
) -> Iterator[Drawn]:
    allowed = valid_cells(tile.image.shape, tile.image.valid)
    if quarter is not None:
        allowed &= quarter[in_cells(tile.place.box)]

    def good_patches(surface: Surface, cells: np.ndarray, share: float) -> Iterator[Drawn]:
        for name, feature_map in extractor.maps(surface).items():
            places = rng.permutation(np.flatnonzero(feature_map.touching(cells)))
            yield _drawn(name, feature_map, places[: round(share * _PATCHES[name])])

    surface = extractor.surface(tile.image)
    yield from good_patches(surface, allowed, 1 / quota.n_tiles)
    for _ in range(quota.part_of(_CROPS)):
        crop, cells = _random_crop(tile.image, allowed, rng)
        if cells.any():
            yield from good_patches(extractor.surface(crop), cells, _CROP_SHARE)
    for _ in range(quota.part_of(int(np.clip(2 * quota.n_tiles, *_FLAWED_COPIES)))):
        copy, marks = with_flaws(surface, rng)
        feature_map = extractor.maps(copy)["detail"]
        flawed, beside = on_and_beside(cell_means(marks), allowed, rng)
        yield _drawn("flawed", feature_map, flawed)
        yield _drawn("beside", feature_map, beside)


def _random_crop(image: Image, allowed: np.ndarray, rng: np.random.Generator) -> tuple[Image, np.ndarray]:
    """Return a random crop, half the time under an oval mask, and which of its cells may be drawn.

    Training on crops keeps a small or a masked image from being scored as an anomaly.
    """
    centre = np.unravel_index(rng.choice(np.flatnonzero(allowed)), allowed.shape)
    box = []
    for side, middle in zip(image.shape, centre, strict=True):
        length = round(np.exp(rng.uniform(np.log(min(_SMALLEST_CROP, side)), np.log(side))))
        start = np.clip(middle - length // (2 * CELL), 0, (side - length) // CELL) * CELL  # so that the cells agree
        box.append(slice(int(start), int(start) + length))
    oval = None
    if rng.random() < 0.5:
        down, across = (np.linspace(-1, 1, span.stop - span.start) for span in box)
        oval = down[:, None] ** 2 + across**2 < rng.uniform(0.6, 1.2)
    crop = image.crop(tuple(box), oval)
    cells = valid_cells(crop.shape, crop.valid)
    cells &= allowed[box[0].start // CELL :, box[1].start // CELL :][: cells.shape[0], : cells.shape[1]]
    return crop, cells


def _drawn(name: str, feature_map: Cells, places: np.ndarray) -> Drawn:
    return name, feature_map.rows[places], feature_map.zones[places]
