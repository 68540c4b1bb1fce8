"""Saving a model of any task, and opening one of any format."""

import os
from pkgutil import resolve_name
from typing import Any, ClassVar, Protocol

from texturekit import __version__
from texturekit._core.errors import InputError, check_choice, check_whole
from texturekit.io.atomic import PathLike
from texturekit.models.archive import Archive, UnsupportedModel, read_archive, write_archive
from texturekit.models.migration import from_format_1

FORMAT = 2

# Imported by name, so that a prediction loads only its own task's code.
_MODELS = {
    "classes": "texturekit.classification.model:ClassModel",
    "numbers": "texturekit.regression.model:NumberModel",
    "defects": "texturekit.anomaly.model:DefectModel",
}
_LONGEST_DETAIL = 200  # characters of a parser's own message


class Saveable(Protocol):
    """Its class also has `from_archive(archive, weights)`, which checks all that it reads."""

    task: ClassVar[str]

    def to_archive(self) -> Archive: ...


def save_model(model: Saveable, path: PathLike) -> None:
    archive = model.to_archive()
    heading = {"format": FORMAT, "written_by": f"texturekit {__version__}", "task": model.task}
    write_archive(Archive(heading | archive.document, archive.arrays), path)


def read_model(path: PathLike, weights: PathLike | None = None) -> Any:
    """The model of whichever task was saved. `weights` is this machine's copy of the network that it uses."""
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
    return from_format_1(archive) if number == 1 else archive
