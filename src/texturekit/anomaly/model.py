"""A trained defect detector: how to read an image, how to scan it, and where the threshold lies."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Self

import numpy as np

from texturekit._core.errors import check_whole
from texturekit._core.parallel import serial_libraries
from texturekit.anomaly.cells import N_ZONES
from texturekit.anomaly.describer import LEAST_SIDE, Describer
from texturekit.anomaly.heat import Heat, Scanner
from texturekit.anomaly.memory import Memory
from texturekit.anomaly.options import DefectOptions, checked_false_alarms
from texturekit.anomaly.spotter import Spotter
from texturekit.anomaly.surface import stretch_for
from texturekit.anomaly.survey import Survey, survey
from texturekit.anomaly.threshold import Threshold
from texturekit.anomaly.tiles import Opener
from texturekit.anomaly.tokens import LEAST_TOKEN_SIDE, token_side_for
from texturekit.anomaly.training import fit_scanners, fit_threshold
from texturekit.dataset.running.runner import Runner
from texturekit.features.options import positive
from texturekit.features.request import Request, checked_options
from texturekit.features.settings import Settings
from texturekit.io.images.reading import Reading
from texturekit.io.rasters import Raster
from texturekit.io.sources import Source
from texturekit.models.archive import Archive, channels_from_document
from texturekit.models.inputs import settings_from_document
from texturekit.models.model import Model

THRESHOLD = 1.0  # scores and heat are in units of the threshold
_READING_OPTIONS = ("band", "mask_value", "channel_axis")


@dataclass(frozen=True)
class DefectModel(Model):
    """`reading` has the options of training that say how a file is read, where they are not the defaults."""

    task: ClassVar[str] = "defects"

    scanner: Scanner
    threshold: Threshold
    false_alarms: float
    seed: int
    reading: dict[str, Any]

    @classmethod
    def fit(cls, good: Survey, options: DefectOptions) -> Self:
        looks = [piece.look for piece in good.pieces]
        stretch = stretch_for(float(np.median([look.contrast for look in looks])))
        token_side = token_side_for(float(np.mean([look.tile_area for look in looks])))
        describer = Describer(good.channels, stretch, options.weights, token_side)
        scanner, held_out = fit_scanners(good, describer, options.seed)
        threshold = fit_threshold(good, held_out, options.false_alarms)
        reading = checked_options({name: getattr(options.request, name) for name in _READING_OPTIONS})
        return cls(scanner, threshold, options.false_alarms, options.seed, reading)

    @property
    def weights(self) -> str | None:
        return self.scanner.describer.weights

    @property
    def settings(self) -> Settings:
        """The set that a user names to train this model. It knows how to fetch and to identify the network."""
        return Settings.of() if self.weights is None else Settings.of("deep", weights=self.weights)

    def opener(self, request: Request, has_masks: bool) -> Opener:
        """Reads as in training, but for what `request` sets anew. Also fetches the network, before any image fails."""
        self.settings.prepare()
        axis = self.reading.get("channel_axis") if request.channel_axis is None else request.channel_axis
        trained_value = self.reading.get("mask_value") if has_masks else None
        value = trained_value if request.mask_value is None else request.mask_value
        return Opener(Reading(channel_axis=axis, like=self.scanner.describer.channels), value)

    def heat(self, raster: Raster) -> Heat:
        """Its peak is the image's score."""
        with serial_libraries:
            heat = self.scanner.scan(raster)
        return heat._replace(cells=heat.cells / np.float32(self.threshold.for_area(heat.area)))

    def to_archive(self) -> Archive:
        describer = self.scanner.describer
        document = {
            "channels": asdict(describer.channels),
            "stretch": describer.stretch,
            "features": self.settings.to_document(),
            "weights_sha256": self.settings.fingerprint(),
            "token_side": describer.token_side,
            "largest": self.scanner.largest,
            "false_alarms": self.false_alarms,
            "seed": self.seed,
            "reading": self.reading,
        }
        steps = {**self.scanner.memories, "spotter": self.scanner.spotter, "threshold": self.threshold}
        return Archive.of(document, steps)

    @classmethod
    def from_archive(cls, archive: Archive, weights: str | None = None) -> Self:
        document = archive.document
        weights = _saved_weights(document, weights)
        describer = Describer(
            channels_from_document(document["channels"]),
            positive("stretch", document["stretch"]),
            weights,
            _checked_token_side(document["token_side"]),
        )
        height, width = (check_whole("a side", side, LEAST_SIDE) for side in document["largest"])
        widths = describer.widths()
        spotter = Spotter.from_arrays(archive.arrays["spotter"], features=widths.pop("detail"))
        memories = {
            name: Memory.from_arrays(archive.arrays[name], features=n_features, zones=N_ZONES)
            for name, n_features in widths.items()
        }
        return cls(
            Scanner(describer, memories, spotter, (height, width)),
            Threshold.from_arrays(archive.arrays["threshold"]),
            checked_false_alarms(document["false_alarms"]),
            check_whole("seed", document["seed"], 0),
            checked_options({name: document["reading"].get(name) for name in _READING_OPTIONS}),
        )


def survey_good(
    sources: Sequence[Source], options: DefectOptions, runner: Runner, apart_from: Sequence[Source] = ()
) -> Survey:
    options.request.prepare()
    opener = Opener(options.request.reading, options.request.mask_value)
    return survey(sources, opener, runner, options.seed, apart_from)


def _checked_token_side(side: Any) -> float:
    """A tiny one would enlarge an image past any memory."""
    check_whole("the side of a token", int(side), LEAST_TOKEN_SIDE)
    return float(side)


def _saved_weights(document: dict[str, Any], given: str | None) -> str | None:
    """The weights of training, or this machine's copy of them."""
    return settings_from_document(document, given).options.get("weights")
