"""From a model file to the estimator of its task."""

from pkgutil import resolve_name
from typing import Any

from texturekit.io.atomic import PathLike
from texturekit.models.file import read_model

_ESTIMATORS = {
    "classes": "texturekit.classification.estimator:TextureClassifier._from_model",
    "numbers": "texturekit.regression.estimator:TextureRegressor._from_model",
    "defects": "texturekit.anomaly.detector:DefectDetector._from_model",
}


def load_model(path: PathLike, *, weights: PathLike | None = None) -> Any:
    """Open a model that an estimator's `save`, or the ``train`` command, wrote.

    Parameters
    ----------
    path : path
        The model file, from this release or an earlier one. Opening it runs no code.
    weights : path, optional
        For a model with ``deep`` features, a folder with this machine's copy of the network. It must hold the very
        weights of training.

    Returns
    -------
    TextureClassifier, TextureRegressor or DefectDetector
        Whichever was saved, fitted.

    Raises
    ------
    InputError
        If the file is missing, damaged, or of a newer format.

    Examples
    --------
    >>> import tempfile
    >>> import texturekit as tk
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     tk.TextureRegressor().fit([[1.0], [2.0], [3.0]], [10, 20, 30]).save(f"{folder}/model.tkm")
    ...     type(load_model(f"{folder}/model.tkm")).__name__
    'TextureRegressor'
    """
    model = read_model(path, weights)
    return resolve_name(_ESTIMATORS[model.task])(model)
