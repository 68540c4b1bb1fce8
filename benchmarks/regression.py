"""Predicting numbers: the error, the intervals and the speed, beside scikit-learn on the same features."""

import re
from functools import partial

import cv2
import numpy as np
import pandas as pd
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline

import texturekit as tk
from harness import VERSUS, data, duration, feature_table, heading, race, ratio, row
from peers import standardised, tuned_kernel_ridge

FOLDS = KFold(5, shuffle=True, random_state=0)
PEER = "scikit-learn's KernelRidge, 3 × 3 grid"


def porous(count=300, side=96):
    """Dark pores in a noisy matrix, with the share of the area that they take, and their size."""
    rng = np.random.default_rng(1)
    images = []
    porosities = []
    sizes = np.exp(rng.uniform(0, 1.6, count))
    for size in sizes:
        field = cv2.GaussianBlur(rng.normal(size=(side, side)), (0, 0), size)
        pores = field > rng.uniform(0.3, 2.8) * field.std()
        noise = rng.uniform(2, 12) * rng.normal(size=pores.shape)
        images.append(np.clip(170 - 100 * cv2.GaussianBlur(pores * 1.0, (0, 0), 0.8) + noise, 0, 255).astype(np.uint8))
        porosities.append(pores.mean())
    return images, np.array(porosities), sizes


def problems():
    images, porosities, sizes = porous()
    table = tk.extract(images)
    yield "Synthetic: porosity, %", table, 100 * porosities
    yield "Synthetic: pore size, pixels", table, sizes
    yield "Synthetic: negative, and skewed downwards", table, -np.exp(8 * porosities)
    yield "Synthetic: 0 for half the images", table, 100 * np.maximum(porosities - np.median(porosities), 0)
    table = tk.extract(data("kth_tips"), cache=True)
    yield (
        "`kth_tips`: the zoom step, 1 to 9",
        table,
        np.array([int(re.search(r"scale_(\d)", p)[1]) for p in table.index]),
    )


def errors():
    """Both sides get the same folds. No copies are kept together, as the peer would not do so."""
    heading("Other targets", "Target", "Mean error", "Coverage", "Always the median", PEER)
    for name, table, target in problems():
        table.attrs.clear()
        ours = tk.evaluate(table.reset_index(drop=True), target, target=True, cv=FOLDS)
        theirs = np.abs(cross_val_predict(tuned_kernel_ridge(table.shape[1]), table, target, cv=FOLDS) - target).mean()
        row(name, f"{ours.mae:.3g}", f"{ours.coverage:.1%}", f"{ours.baseline_mae:.3g}", f"{theirs:.3g}")


def grains():
    manifest = data("grain_size") / "labels.csv"
    sizes = pd.read_csv(manifest)["median_px"]
    heading("`grain_size`", "Features", "Mean error, seed 0", "Seeds 0 to 4", "Coverage", "R²", PEER)
    both = tk.extract(manifest, "deep,multiscale", cache=True)
    for features in ("multiscale", "deep", "deep,multiscale"):
        table = both[tk.TextureFeatures(features).get_feature_names_out()]
        results = [tk.evaluate(table, sizes, target=True, seed=seed) for seed in range(5)]
        means = [result.mae for result in results]
        theirs = np.abs(cross_val_predict(tuned_kernel_ridge(table.shape[1]), table, sizes, cv=FOLDS) - sizes).mean()
        first = results[0]
        span = f"{min(means):.1f} to {max(means):.1f}"
        row(f"`{features}`", f"{first.mae:.1f}", span, f"{first.coverage:.1%}", f"{first.r2:.2f}", f"{theirs:.1f}")


def speed(sizes=(100, 1000, 10_000)):
    """Tuning and fitting on a table, then predicting 1,000 other rows. The peer gives no interval."""
    heading("Fitting a number", *VERSUS, "Our mean error", "The peer's")
    for count in sizes:
        X, _ = feature_table(count + 1000, 10, 200)
        y = np.exp(X[:, :3].sum(axis=1))
        name = PEER
        peer = tuned_kernel_ridge(X.shape[1])
        if count > 3000:  # an exact kernel would need gigabytes, so this has our rank
            name = "Nystroem and Ridge, rank 3,000, untuned"
            peer = standardised(make_pipeline(Nystroem(n_components=3000, random_state=0), Ridge()))
        models = tk.TextureRegressor(jobs=1), peer
        ours, theirs = race(*(partial(fit_and_predict, model, X, y, count) for model in models))
        errors = (f"{np.abs(model.predict(X[count:]) - y[count:]).mean():.3g}" for model in models)
        row(f"{count:,} rows of 200 features", duration(ours), name, duration(theirs), ratio(theirs, ours), *errors)


def fit_and_predict(model, X, y, count):
    return model.fit(X[:count], y[:count]).predict(X[count:])
