"""The model file: a zip of one JSON document and plain NumPy arrays. Loading runs no code."""

import json
import math
import zipfile
from io import BytesIO
from typing import Any

import numpy as np

from texturekit import __version__
from texturekit._core.errors import InputError, check_choice, check_whole
from texturekit.estimators.model import TRAINED_ON, Model
from texturekit.features.settings import Settings
from texturekit.io.atomic import PathLike, replacing
from texturekit.learn.base import Arrays
from texturekit.learn.kernel.novelty import Novelty
from texturekit.learn.pca import Projection
from texturekit.learn.pipeline import CLASSIFIERS, Imputer, Learner, Pipeline

FORMAT = 1
MAX_UNPACKED_BYTES = 2**31
_MAX_DOCUMENT_BYTES = 2**26
_DOCUMENT = "model.json"


def save_model(model: Model, path: PathLike) -> None:
    pipeline = model.pipeline
    if not isinstance(pipeline.classifier, Arrays):
        raise InputError(f"only a model with one of {', '.join(CLASSIFIERS)} can be saved; pickle this one")
    pca = model.learner.pca
    document = {
        "format": FORMAT,
        "written_by": f"texturekit {__version__}",
        "classifier": model.learner.classifier,
        "pca": pca if pca in (None, "auto") else int(pca or 0),
        "classes": model.classes,
        "columns": model.columns,
        "features": model.settings and model.settings.to_document(),
        "shape": model.shape,
        "depths": model.depths,
        "trained_on": model.trained_on,
    }
    steps = {
        "filler": pipeline.imputer,
        "pca": pipeline.projection,
        "classifier": pipeline.classifier,
        "novelty": model.novelty,
    }
    arrays = {
        f"{step}/{name}.npy": values for step, part in steps.items() if part for name, values in part.arrays().items()
    }
    _check_unpacked_size(sum(values.nbytes + 256 for values in arrays.values()) + _MAX_DOCUMENT_BYTES)
    with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), json.dumps(document, indent=1))
        for name, values in arrays.items():
            with archive.open(zipfile.ZipInfo(name), "w") as member:
                np.save(member, np.array(values, order="C", copy=None), allow_pickle=False)


def read_model(path: PathLike) -> Model:
    try:
        with zipfile.ZipFile(path) as archive:
            return _read(archive)
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"cannot open the model {path}: {str(error.strerror).lower()}") from error
    except _Refused as error:
        raise InputError(f"{path}: {error}") from error
    except Exception as error:  # zip, JSON and array parsers each fail in their own ways
        detail = " ".join(str(error).split())[:200]
        raise InputError(f"{path} is damaged or is not a texturekit model ({detail}); train it again") from error


class _Refused(InputError):
    """The file may be sound, but this version will not take it."""


def _check_unpacked_size(size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        limit = f"{MAX_UNPACKED_BYTES / 2**30:.0f} GiB"
        raise _Refused(
            f"the model unpacks to more than the limit of {limit}; train with the kernel classifier, or --pca"
        )


def _read(archive: zipfile.ZipFile) -> Model:
    _check_unpacked_size(sum(member.file_size for member in archive.infolist()))
    check_whole("the document's size", archive.getinfo(_DOCUMENT).file_size, 1, _MAX_DOCUMENT_BYTES)
    document = json.loads(_member(archive, _DOCUMENT))
    if check_whole("format", document["format"], 1) > FORMAT:
        raise _Refused(
            f"it has the newer model format {document['format']}, and this version reads {FORMAT}; upgrade texturekit"
        )
    columns, classes = (_distinct(document["columns"], str), _distinct(document["classes"], str, int, float, bool))
    learner = Learner(document["classifier"], document["pca"])
    check_choice("kind of training images", document["trained_on"], TRAINED_ON)

    def arrays(step: str) -> dict[str, np.ndarray]:
        names = [name for name in archive.namelist() if name.startswith(f"{step}/") and name.endswith(".npy")]
        return {name[len(step) + 1 : -4]: _array(_member(archive, name)) for name in names}

    width = len(columns)
    projection = None if learner.pca is None else Projection.from_arrays(arrays("pca"), features=width)
    inputs = projection.axes.shape[1] if projection else width
    classifier = CLASSIFIERS[learner.classifier].from_arrays(
        arrays("classifier"), features=inputs, classes=len(classes)
    )
    pipeline = Pipeline(Imputer.from_arrays(arrays("filler"), features=width), projection, classifier)
    novelty = Novelty.from_arrays(arrays("novelty"), features=width)
    settings = None if document["features"] is None else _settings(dict(document["features"]), columns)
    shape = None if document["shape"] is None else tuple(check_whole("a side", side, 1) for side in document["shape"])
    check_whole("the number of axes", 2 if shape is None else len(shape), 2, 3)
    depths = _distinct(document["depths"], str)
    return Model(tuple(columns), classes, settings, shape, depths, document["trained_on"], learner, pipeline, novelty)


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    """Asking for a length stops a member from unpacking to more than it declares."""
    with archive.open(name) as member:
        return member.read(archive.getinfo(name).file_size + 1)


def _array(data: bytes) -> np.ndarray:
    """Unlike `np.load`, this allocates nothing on the header's word."""
    stream = BytesIO(data)
    np.lib.format.read_magic(stream)
    shape, fortran, dtype = np.lib.format.read_array_header_1_0(stream)
    return np.frombuffer(data, dtype, math.prod(shape), stream.tell()).reshape(shape, order="F" if fortran else "C")


def _distinct(items: Any, *kinds: type) -> list[Any]:
    if not isinstance(items, list) or any(type(item) not in kinds for item in items) or len(set(items)) < len(items):
        raise InputError("a list of names is malformed")
    return items


def _settings(saved: dict[str, Any], columns: list[str]) -> Settings:
    settings = Settings.from_document(saved)
    if not set(columns) <= set(settings.names):
        raise InputError("its feature settings do not give its columns")
    return settings
