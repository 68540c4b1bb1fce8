"""Measure and classify image textures."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Each name loads on first use: scikit-learn alone takes longer to import than a prediction does.
_HOMES = {
    "InputError": "_errors",
    "SubsetSelector": "model.selector",
    "TextureClassifier": "model.estimators",
    "TextureFeatures": "model.estimators",
    "cooccurrence": "features.cooccurrence",
    "evaluate": "learn.evaluation",
    "extract": "batch.extract",
    "haralick": "features.haralick",
    "load_model": "model.estimators",
    "read_image": "io.images",
    "select": "learn.selection",
    "texture_map": "maps.tiles",
}
__all__ = list(_HOMES)

if TYPE_CHECKING:
    from texturekit._errors import InputError as InputError
    from texturekit.batch.extract import extract as extract
    from texturekit.features.cooccurrence import cooccurrence as cooccurrence
    from texturekit.features.haralick import haralick as haralick
    from texturekit.io.images import read_image as read_image
    from texturekit.learn.evaluation import evaluate as evaluate
    from texturekit.learn.selection import select as select
    from texturekit.maps.tiles import texture_map as texture_map
    from texturekit.model.estimators import TextureClassifier as TextureClassifier
    from texturekit.model.estimators import TextureFeatures as TextureFeatures
    from texturekit.model.estimators import load_model as load_model
    from texturekit.model.selector import SubsetSelector as SubsetSelector


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'texturekit' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"texturekit.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
