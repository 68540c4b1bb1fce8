"""A trained defect detector: its options, and how it scores images."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from texturekit._core.errors import InputError, check_seed, check_whole
from texturekit._core.parallel import serial_libraries
from texturekit.anomaly.discriminator import Discriminator
from texturekit.anomaly.feature_maps import LEAST_SIDE, LEAST_TOKEN_SIDE, N_ZONES, Extractor
from texturekit.anomaly.memory_bank import MemoryBank
from texturekit.anomaly.scanning import AnomalyMap, Blend, Scanner, evidence_width, open_for_scanning
from texturekit.anomaly.threshold import HeldOutScores, Threshold
from texturekit.dataset.running.work import ArrayWork
from texturekit.features.options import positive
from texturekit.features.registry import DEFAULT_SET
from texturekit.features.request import OPTIONS, Request, checked_options
from texturekit.features.settings import Settings
from texturekit.image.channels import DEFAULT_RULES, ChannelRules
from texturekit.io.rasters import Raster
from texturekit.io.sources import Source
from texturekit.models.archive import Archive, channels_from_document
from texturekit.models.inputs import rules_from_document, settings_from_document
from texturekit.models.model import Model

HEEDED = ("band", "mask_value", "channel_axis", "weights")
UNHEEDED = tuple(name for name in OPTIONS if name not in HEEDED)
FALSE_ALARMS = 0.05
_DEEP = "deep"
_FALSE_ALARM_RANGE = (1e-4, 0.5)

THRESHOLD = 1.0  # scores and anomaly maps are in units of the threshold
SCORE_DECIMALS = 6  # of a score in a table
KEPT_OPTIONS = ("band", "mask_value", "channel_axis")


@dataclass(frozen=True)
class DefectOptions:
    """What a user asks of a detector. `request` says how images are read, and `weights` names any network."""

    request: Request
    weights: str | None
    false_alarms: float
    seed: int

    @classmethod
    def of(
        cls, features: str | Sequence[str] | None, false_alarms: float | str | None, seed: int, **options: Any
    ) -> Self:
        names = features.split(",") if isinstance(features, str) else features
        sets = {DEFAULT_SET} if names is None else {name.strip() for name in names}
        if not sets or not sets <= {DEFAULT_SET, _DEEP}:
            raise InputError(f"defects are found with the default features or with {_DEEP}, not with {features!r}")
        request = reading_request(_DEEP if _DEEP in sets else DEFAULT_SET, **options)
        weights = checked_options(options).get("weights", OPTIONS["weights"].default) if _DEEP in sets else None
        return cls(request, weights, checked_false_alarms(false_alarms), check_seed(seed))


def reading_request(features: str = DEFAULT_SET, **options: Any) -> Request:
    """Return how to read the images, and refuse the options that finding defects does not use."""
    for name in sorted(checked_options(options).keys() - HEEDED):
        raise InputError(f"{name} has no effect on finding defects; leave it out")
    return Request.of(features, **options)


def checked_false_alarms(given: float | str | None) -> float:
    """Return the share of false alarms, from a share or a percentage with its sign.

    >>> checked_false_alarms("2.5 %"), checked_false_alarms(0.01), checked_false_alarms(None)
    (0.025, 0.01, 0.05)
    """
    if given is None:
        return FALSE_ALARMS
    text = str(given).strip()
    low, high = _FALSE_ALARM_RANGE
    refusal = InputError(f"false alarms must be a share from {low} to {high}, such as 0.05 or 5%, not {given!r}")
    try:
        share = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError as error:
        raise refusal from error
    if not low <= share <= high:
        raise refusal
    return share


@dataclass(frozen=True)
class DefectModel(Model):
    """A defect detector. `reading` has the options of training that say how a file is read, unless the defaults."""

    task: ClassVar[str] = "defects"
    answer_names: ClassVar[tuple[str, ...]] = ("score", "defective")

    scanner: Scanner
    threshold: Threshold
    false_alarms: float
    seed: int
    reading: dict[str, Any]
    rules: ChannelRules = DEFAULT_RULES
    held_out: HeldOutScores | None = None  # a file of format 2 or 3 has none
    offset: float = -THRESHOLD  # the `offset_` of the estimator that saved it. `threshold` includes it

    @property
    def weights(self) -> str | None:
        return self.scanner.extractor.weights

    @property
    def settings(self) -> Settings:
        """The set that a user names to train this model. It knows how to fetch and to identify the network."""
        return Settings.of() if self.weights is None else Settings.of("deep", weights=self.weights)

    def request(self, **options: Any) -> Request:
        trained = {name: value for name, value in self.reading.items() if name != "band"}  # its channels say that
        return Request.for_settings(self.settings, self.scanner.extractor.channels, self.rules, **(trained | options))

    def request_for(self, sources: Iterable[Source], **options: Any) -> Request:
        """Return how to read these sources. Also fetch the network, so that its absence fails no single image."""
        given = checked_options(options)
        if all(source.mask is None for source in sources):
            given.setdefault("mask_value", None)  # that of training holds only where there are masks again
        request = self.request(**given)
        request.prepare()
        return request

    def with_false_alarms(self, rate: float | str) -> Self:
        """Return the model with the threshold for another rate of false alarms, set from its held-out scores.

        Scores are always in units of the model's own threshold, so they change, and above 1 is still defective.
        A factor from `with_threshold` stays, on top of the new rate.
        """
        false_alarms = checked_false_alarms(rate)
        if self.held_out is None:
            raise InputError(
                "this detector was saved without held-out scores; train it again to change its false alarms"
            )
        factor = self.held_out.factor_of(self.threshold, self.false_alarms)
        return replace(self, threshold=self.held_out.threshold(false_alarms).times(factor), false_alarms=false_alarms)

    def with_threshold(self, score: float) -> Self:
        """Return the model that calls an image defective where this one scores it above `score`.

        Scores are always in units of the model's own threshold: the new model's are this one's divided by `score`,
        and above 1 is still defective. `false_alarms` stays the rate that was last asked for.
        """
        return replace(self, threshold=self.threshold.times(positive("the threshold", score)))

    def answers(self, score: float) -> list[Any]:
        """Return a cell for each of `answer_names`."""
        return [round(score, SCORE_DECIMALS), score > THRESHOLD]

    def anomaly_map(self, raster: Raster) -> AnomalyMap:
        """Return an image's anomaly map, in units of the threshold. Its peak is the image's score."""
        with serial_libraries:
            anomalies = self.scanner.scan(raster)
        limit = self.threshold.for_image(anomalies.cells.shape, anomalies.area)
        return anomalies._replace(cells=anomalies.cells / np.float32(limit))

    def to_archive(self) -> Archive:
        extractor = self.scanner.extractor
        document = {
            "channels": asdict(extractor.channels),
            "channel_rules": self.rules.names,
            "stretch": extractor.stretch,
            "features": self.settings.to_document(),
            "weights_sha256": self.settings.fingerprint(),
            "token_side": extractor.token_side,
            "twelfths": extractor.twelfths,
            "coarse": extractor.coarse,
            "mirrors_masks": extractor.mirrors_masks,
            "blend": self.scanner.blend._asdict(),
            "confirms_flaws": self.scanner.confirms_flaws,
            "largest": self.scanner.largest,
            "false_alarms": self.false_alarms,
            "offset": self.offset,
            "seed": self.seed,
            "reading": self.reading,
        }
        steps = {**self.scanner.banks, "spotter": self.scanner.discriminator, "threshold": self.threshold}
        if self.scanner.taught is not None:
            steps["taught"] = self.scanner.taught
        if self.held_out is not None:
            steps["held_out"] = self.held_out
        return Archive.of(document, steps)

    @classmethod
    def from_archive(cls, archive: Archive, weights: str | None = None) -> Self:
        document = archive.document
        weights = settings_from_document(document, weights).options.get("weights")
        early, late = (check_whole("a layer", twelfths, 1, 12) for twelfths in document["twelfths"])
        extractor = Extractor(
            channels_from_document(document["channels"]),
            positive("stretch", document["stretch"]),
            weights,
            _checked_token_side(document["token_side"]),
            (early, late),
            bool(document["coarse"]),
            bool(document["mirrors_masks"]),
        )
        height, width = (check_whole("a side", side, LEAST_SIDE) for side in document["largest"])
        widths = extractor.widths()
        taught = None
        if "taught" in archive.arrays:
            taught = Discriminator.from_arrays(archive.arrays["taught"], features=evidence_width(widths))
        discriminator = Discriminator.from_arrays(archive.arrays["spotter"], features=widths.pop("detail"))
        blend = Blend(*(float(document["blend"][name]) for name in Blend._fields))
        if not all(0 <= weight < math.inf for weight in blend) or not blend.grain:
            raise InputError("its blend is malformed")
        banks = {
            name: MemoryBank.from_arrays(archive.arrays[name], features=n_features, zones=N_ZONES)
            for name, n_features in widths.items()
        }
        return cls(
            Scanner(extractor, banks, discriminator, (height, width), blend, taught, bool(document["confirms_flaws"])),
            Threshold.from_arrays(archive.arrays["threshold"]),
            checked_false_alarms(document["false_alarms"]),
            check_whole("seed", document["seed"], 0),
            checked_options({name: document["reading"].get(name) for name in KEPT_OPTIONS}),
            rules_from_document(document),
            HeldOutScores.from_arrays(archive.arrays["held_out"]) if "held_out" in archive.arrays else None,
            -positive("minus the offset", -document["offset"]),
        )


@dataclass(frozen=True)
class Scoring(ArrayWork):
    """Score an image. The result holds its `score`, and with `keeps_maps` the fields of its anomaly map."""

    model: DefectModel
    keeps_maps: bool = False

    @property
    def activity(self) -> str:
        return "Scoring"

    def compute(self, source: Source, argument: None) -> dict[str, np.ndarray]:
        anomalies = self.model.anomaly_map(open_for_scanning(source, self.request))
        kept = anomalies._asdict() if self.keeps_maps else {}
        return {name: np.asarray(value) for name, value in {"score": anomalies.peak, **kept}.items()}

    def fingerprint(self) -> str:
        threshold = [values.tolist() for values in self.model.threshold.arrays().values()]
        return repr((super().fingerprint(), self.model.scanner.fingerprint(), threshold, self.keeps_maps))


def _checked_token_side(side: Any) -> float:
    """Refuse a tiny side, which would enlarge an image past any bank."""
    check_whole("the side of a token", int(side), LEAST_TOKEN_SIDE)
    return float(side)
