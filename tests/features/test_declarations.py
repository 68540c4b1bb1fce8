"""One declaration of an option reaches every interface."""

import inspect
import subprocess
import sys

import pytest
from sklearn.base import clone

import texturekit as tk
from texturekit.features.request import OPTIONS

NEW_FAMILY = """
from dataclasses import dataclass

import numpy as np

from texturekit._core.columns import Column
from texturekit.features import registry
from texturekit.features.base import Family
from texturekit.features.options import Option, whole


@dataclass(frozen=True)
class Bright(Family):
    name = "bright"
    sets = ("bright",)
    above: int = Option(100, int, whole(0), "N", "Pixels above this are bright.").field()

    def columns(self):
        return [Column("bright_share")]

    def measure(self, images):
        return np.array([[np.mean(image.grey.pixels > self.above)] for image in images])


registry.FAMILIES["bright"] = Bright
registry.SETS["bright"] = ("bright",)

import texturekit as tk
from texturekit.cli.main import run

np.save("a.npy", np.arange(16).reshape(4, 4))
run(["extract", "a.npy", "-o", "t.csv", "--features", "bright", "--above", "11", "--no-cache"])
print(open("t.csv").read())
print(tk.TextureFeatures("bright").set_params(above=7).fit_transform(["a.npy"]), "are bright" in tk.extract.__doc__)
"""


def test_a_new_family_needs_only_its_declaration(tmp_path):
    out = subprocess.check_output([sys.executable, "-c", NEW_FAMILY], cwd=tmp_path, text=True)
    assert "path,bright_share@above=11\na.npy,0.25\n" in out and "[[0.5]] True" in out


@pytest.mark.parametrize("name", ["extract", "evaluate", "explore", "TextureClassifier", "TextureRegressor"])
def test_options_show_in_signatures_and_help(name):
    taker = getattr(tk, name)
    for option in ("levels", "max_lag", "band", "spacing"):
        assert inspect.signature(taker).parameters[option].default == OPTIONS[option].default
        assert f"\n{option} : " in inspect.getdoc(taker)


def test_an_estimator_clones_its_options_and_refuses_others():
    assert clone(tk.TextureFeatures("glcm", distances=[1, 3])).get_params()["distances"] == [1, 3]
    with pytest.raises(TypeError, match="level"):
        tk.TextureFeatures(level=3)
