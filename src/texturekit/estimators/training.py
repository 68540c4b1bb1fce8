"""From a user's data to the rows that a model learns from. `train` and the estimators both come here."""

from collections.abc import Sequence
from typing import Any

from texturekit._core.errors import InputError
from texturekit.data.loading import load_samples, request_for
from texturekit.data.samples import Samples
from texturekit.learn.pipeline import Learner
from texturekit.maps.painted import PaintedSamples, painted_samples


def training_samples(data: Any, y: Any = None, learner: Learner | None = None, **loading: Any) -> Samples:
    """The training side of `data`: classes for `learner`, or numbers if there is none.

    Only classes get zoomed copies, as zooming would change a target such as a grain size.
    """
    zoom = learner is not None and learner.learns_zooms
    return load_samples(data, y, numeric=learner is None, zoom=zoom, with_test=False, **loading)


def painted_training_samples(
    image: Any,
    labels: Any,
    window: int,
    seed: int,
    *,
    features: str | Sequence[str] | None = None,
    columns: Sequence[str] | None = None,
    masks: Any = None,
    **options: Any,
) -> PaintedSamples:
    """Windows about the painted places of one image."""
    names = [] if columns is None else list(map(str, columns))
    request = request_for(features, names or None, options)
    if request.tile:
        raise InputError("tile does not go with painted labels, which are measured in windows; set the window instead")
    mask_value = request.mask_value
    return painted_samples(
        image, labels, request, window=window, columns=names, mask=masks, mask_value=mask_value, seed=seed
    )
