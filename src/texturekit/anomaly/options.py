"""What a user may ask of a defect detector."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from texturekit._core.errors import InputError, check_seed
from texturekit.features.registry import DEFAULT_SET
from texturekit.features.request import OPTIONS, Request, checked_options

HEEDED = ("band", "mask_value", "channel_axis", "weights")
UNHEEDED = tuple(name for name in OPTIONS if name not in HEEDED)
FALSE_ALARMS = 0.05
_DEEP = "deep"
_FALSE_ALARM_RANGE = (1e-4, 0.5)


@dataclass(frozen=True)
class DefectOptions:
    """`request` says how images are found and read. `weights` is None unless the network is used."""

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
    for name in sorted(checked_options(options).keys() - HEEDED):
        raise InputError(f"{name} has no effect on finding defects; leave it out")
    return Request.of(features, **options)


def checked_false_alarms(given: float | str | None) -> float:
    """A share, or a percentage with its sign.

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
