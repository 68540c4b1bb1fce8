"""Saving a model of any task, and opening one of any format."""

import os
from pkgutil import resolve_name
from typing import Any

from texturekit import __version__
from texturekit._core.errors import InputError, check_choice, check_whole
from texturekit.io.atomic import PathLike
from texturekit.models.archive import Archive, UnsupportedModel, read_archive, write_archive
from texturekit.models.migration import migrated
from texturekit.models.model import Model

FORMAT = 5

# Imported by name, so that a prediction loads only its own task's code.
_MODELS = {
    "classes": "texturekit.classification.model:ClassModel",
    "numbers": "texturekit.regression.model:NumberModel",
    "defects": "texturekit.anomaly.model:DefectModel",
    "pixels": "texturekit.segment.model:PixelModel",
}
_ESTIMATORS = {
    "classes": "texturekit.classification.estimator:TextureClassifier._from_model",
    "numbers": "texturekit.regression.estimator:TextureRegressor._from_model",
    "defects": "texturekit.anomaly.detector:DefectDetector._from_model",
    "pixels": "texturekit.classification.estimator:TextureClassifier._from_model",
}
_LONGEST_DETAIL = 200  # characters of a parser's own message


class SaveMixin:
    """Gives `save` to an estimator that keeps its fitted model in `model_`."""

    model_: Any

    def save(self, path: PathLike) -> None:
        """Write the model to a file that `load_model` and the ``predict`` command read.

        Parameters
        ----------
        path : path
            The file, such as ``"rocks.tkm"``. It is replaced only once the new one is whole.

        Examples
        --------
        >>> import tempfile
        >>> import texturekit as tk
        >>> from texturekit.studies.synthetic import examples
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     tk.TextureClassifier().fit(*examples(("pores", "weave"), 10)).save(f"{folder}/model.tkm")
        ...     tk.load_model(f"{folder}/model.tkm").classes_.tolist()
        ['pores', 'weave']
        """
        from sklearn.utils.validation import check_is_fitted

        check_is_fitted(self)
        save_model(self.model_, path)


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


def save_model(model: Model, path: PathLike) -> None:
    """Write a model in the present format."""
    archive = model.to_archive()
    heading = {"format": FORMAT, "written_by": f"texturekit {__version__}", "task": model.task}
    write_archive(Archive(heading | archive.document, archive.arrays), path)


def read_model(path: PathLike, weights: PathLike | None = None) -> Any:
    """Return the model of whichever task was saved. `weights` is this machine's copy of the network that it uses."""
    try:
        archive = _in_present_format(read_archive(path))
        task = archive.document["task"]
        check_choice("task", task, _MODELS)
        return resolve_name(_MODELS[task]).from_archive(archive, weights and os.fspath(weights))
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"cannot open the model {path}: {str(error.strerror).lower()}") from error
    except UnsupportedModel as error:
        raise InputError(f"{path}: {error}") from error
    except Exception as error:  # zip, JSON and array parsers each fail in their own ways
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        detail = " ".join(cause.split())[:_LONGEST_DETAIL]
        raise InputError(f"{path} is damaged or is not a texturekit model ({detail}); train it again") from error


def _in_present_format(archive: Archive) -> Archive:
    number = check_whole("format", archive.document["format"], 1)
    if number > FORMAT:
        raise UnsupportedModel(
            f"it has the newer model format {number}, and this version reads {FORMAT}; upgrade texturekit"
        )
    return migrated(archive, number)
