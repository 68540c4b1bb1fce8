"""Training a detector on good images, and setting its threshold on the same images, each held out in turn."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from texturekit._core.parallel import serial_libraries
from texturekit.anomaly.discriminator import fit_discriminator, on_and_beside, with_flaws
from texturekit.anomaly.drawing import Drawing, Drawn, GoodTile, draw_patches, patches_at
from texturekit.anomaly.energies import Surface, cell_means, stretch_for
from texturekit.anomaly.feature_maps import N_ZONES, Extractor, token_side_for
from texturekit.anomaly.good_images import GoodImages, summarise
from texturekit.anomaly.memory_bank import fit_memory_bank
from texturekit.anomaly.model import KEPT_OPTIONS, DefectModel, DefectOptions
from texturekit.anomaly.scanning import DEEP_BLEND, Blend, Scanner
from texturekit.anomaly.taught import draw_flaws, fit_taught
from texturekit.anomaly.threshold import score_held_out
from texturekit.dataset.dataset import Dataset, is_defect_to_learn
from texturekit.dataset.running.runner import Runner
from texturekit.features.request import checked_options
from texturekit.io.sources import Source
from texturekit.models.model import Trained
from texturekit.models.results import noting_failures

# The number of patches that each memory bank keeps, and of their axes.
_BANKS = {"grain": (512, None), "pattern": (512, None), "tokens": (4096, 256), "coarse": (2048, 256)}

_PATCHES = {
    "detail": 64_000,
    "grain": 16_000,
    "pattern": 16_000,
    "tokens": 32_000,
    "coarse": 20_000,
}  # of the good images, by feature map
_FLAWED_COPIES = (96, 384)  # two of each tile, within these bounds


def train_defects(dataset: Dataset, options: DefectOptions, runner: Runner) -> Trained:
    """Train a detector on the data's images, and say what was learnt."""
    defective = {row: source for row, source in enumerate(dataset) if is_defect_to_learn(source)}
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
    good: GoodImages, options: DefectOptions, runner: Runner, defective: Mapping[int, Source] | None = None
) -> DefectModel:
    """Fit a detector and its threshold. The `defective` images go by their rows in the user's data."""
    forgiving = runner
    runner = replace(runner, on_failure=None)  # every good image has been read once, so a failure now stops the job
    summaries = [image.summary for image in good.images]
    stretch = stretch_for(float(np.median([summary.contrast for summary in summaries])))
    token_side = token_side_for(float(np.mean([summary.tile_area for summary in summaries])))
    assert good.request.like is not None
    extractor = Extractor(good.request.like, stretch, options.weights, token_side)
    scanner, held_out = _fit_scanners(good, extractor, runner, options.seed)
    if defective:
        flaws = draw_flaws(defective, scanner, good.request, forgiving, options.seed)
        taught, by_fold = fit_taught(flaws, good, held_out, runner, options.seed)
        scanner = replace(scanner, taught=taught)
        held_out = [replace(each, taught=own) for each, own in zip(held_out, by_fold, strict=True)]
    scores = score_held_out(good, held_out, options.false_alarms, runner)
    threshold = scores.threshold(options.false_alarms)
    reading = checked_options({name: getattr(options.request, name) for name in KEPT_OPTIONS})
    return DefectModel(scanner, threshold, options.false_alarms, options.seed, reading, held_out=scores)


def _fit_scanners(good: GoodImages, extractor: Extractor, runner: Runner, seed: int) -> tuple[Scanner, list[Scanner]]:
    """Return the scanner; and for each fold, one that has learnt nothing from that fold."""
    patches = draw_patches(good, _DrawingPatches(good.request, seed, extractor), runner)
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


@dataclass(frozen=True)
class _DrawingPatches(Drawing):
    """Draw good patches, which go by their map's name, and patches of synthetic flaws: `flawed`, and `beside` them."""

    extractor: Extractor

    @property
    def activity(self) -> str:
        return "Learning"

    def fingerprint(self) -> str:
        return repr((super().fingerprint(), self.extractor, self.seed))

    def draw(self, tile: GoodTile, rng: np.random.Generator) -> Iterator[Drawn]:
        def good_patches(surface: Surface, cells: np.ndarray, share: float) -> Iterator[Drawn]:
            for name, feature_map in self.extractor.maps(surface).items():
                places = rng.permutation(np.flatnonzero(feature_map.touching(cells)))
                yield patches_at(name, feature_map, places[: round(share * _PATCHES[name])])

        surface = self.extractor.surface(tile.image)
        yield from good_patches(surface, tile.allowed, 1 / tile.quota.n_tiles)
        for crop, cells, share in tile.crops(self.extractor, rng):
            yield from good_patches(self.extractor.surface(crop), cells, share)
        for _ in range(tile.quota.part_of(int(np.clip(2 * tile.quota.n_tiles, *_FLAWED_COPIES)))):
            copy, marks = with_flaws(surface, rng)
            feature_map = replace(self.extractor, coarse=False).maps(copy)["detail"]
            flawed, beside = on_and_beside(cell_means(marks), tile.allowed, rng)
            yield patches_at("flawed", feature_map, flawed)
            yield patches_at("beside", feature_map, beside)
