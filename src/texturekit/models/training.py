"""From a user's data to the rows that a model learns from. `train` and the estimators both come here."""

from typing import Any

from texturekit.dataset.loading import load_samples
from texturekit.dataset.samples import Samples
from texturekit.learn.pipeline import Learner


def training_samples(data: Any, y: Any = None, learner: Learner | None = None, **loading: Any) -> Samples:
    """The training side of `data`: classes for `learner`, or numbers if there is none.

    Only classes get zoomed copies, as zooming would change a target such as a grain size.
    """
    zoom = learner is not None and learner.learns_zooms
    return load_samples(data, y, numeric=learner is None, zoom=zoom, with_test=False, **loading)
