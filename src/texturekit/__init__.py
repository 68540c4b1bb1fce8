"""Measure and classify image textures."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Each name loads on first use: scikit-learn alone takes longer to import than a prediction does.
_HOMES = {
    "InputError": "_core.errors",
    "SubsetSelector": "estimators.selector",
    "TextureClassifier": "estimators.classifier",
    "TextureFeatures": "estimators.classifier",
    "cooccurrence": "features.glcm.cooccurrence",
    "evaluate": "learn.evaluation.scoring",
    "extract": "data.extract",
    "haralick": "features.glcm.haralick",
    "load_model": "estimators.classifier",
    "read_image": "io.images.reading",
    "select": "learn.selection.selector",
    "texture_map": "maps.tiles",
}
__all__ = list(_HOMES)

if TYPE_CHECKING:
    from texturekit._core.errors import InputError as InputError
    from texturekit.data.extract import extract as extract
    from texturekit.estimators.classifier import TextureClassifier as TextureClassifier
    from texturekit.estimators.classifier import TextureFeatures as TextureFeatures
    from texturekit.estimators.classifier import load_model as load_model
    from texturekit.estimators.selector import SubsetSelector as SubsetSelector
    from texturekit.features.glcm.cooccurrence import cooccurrence as cooccurrence
    from texturekit.features.glcm.haralick import haralick as haralick
    from texturekit.io.images.reading import read_image as read_image
    from texturekit.learn.evaluation.scoring import evaluate as evaluate
    from texturekit.learn.selection.selector import select as select
    from texturekit.maps.tiles import texture_map as texture_map


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'texturekit' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"texturekit.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
