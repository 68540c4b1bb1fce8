"""Clusters, outliers and a map of any number of rows. A sample is clustered, and the rest follow their neighbours."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from texturekit._core.columns import Column
from texturekit._core.errors import InputError, check_whole
from texturekit._core.parallel import ordered_map, serial_libraries, spans
from texturekit.clustering.graph import (
    MOST_CLUSTERS,
    lay_out,
    nearest,
    neighbour_graph,
    rank_weights,
    spectral_clusters,
)
from texturekit.learn.kernel.embedding import Embedding, fit_embedding
from texturekit.learn.pipeline import Imputer

MOST_LANDMARKS = 3000  # rows to cluster; their matrix of distances takes 36 MB
_LEAST_ROWS = 3
_VOTERS = 7  # the landmarks that place a row, give it its cluster, and tell how far out it lies
_BLOCK_ROWS = 1024
_FENCE = 3.0  # interquartile ranges above the upper quartile
_LEAST_OUTLIER_SCORE = 1.5  # where all scores are nearly equal, the fence alone would catch ordinary images
_MOST_OUTLIERS = 0.05  # a greater share of the images is a kind of its own


@dataclass(frozen=True)
class Space:
    """The kernel classifier's embedding. Rows are compared by direction, which clusters better than distance."""

    imputer: Imputer
    embedding: Embedding
    centre: np.ndarray

    @classmethod
    def fit(cls, X: np.ndarray, columns: Sequence[Column]) -> Self:
        imputer = Imputer.fit(X)
        filled = imputer.apply(X)
        embedding = fit_embedding(filled, columns, damped=True)
        return cls(imputer, embedding, embedding.embed(filled).mean(axis=0))

    def polar(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's direction from the centre, and its distance from it."""
        points = (self.embedding.embed(self.imputer.apply(X)) - self.centre).astype(np.float32)
        lengths = np.linalg.norm(points, axis=1)
        return points / np.maximum(lengths, 1e-30)[:, None], lengths

    def distances(self, row: np.ndarray, X: np.ndarray) -> np.ndarray:
        """Return the cosine distance from one row to many: 0 for the same texture, about 1 for an unrelated one."""
        with serial_libraries:
            direction = self.polar(row[None])[0][0]
            cosines = [self.polar(X[rows])[0] @ direction for rows in spans(len(X), _BLOCK_ROWS)]
        return np.maximum(1 - np.concatenate(cosines), 0).astype(float)


@dataclass(frozen=True)
class Structure:
    """Clusters, outlier scores and places on the map, with an entry for each row.

    Clusters count from 0, the largest first. An outlier score is a row's mean distance to its nearest neighbours, over
    the median of that. `landmarks` are the rows that were clustered.
    """

    clusters: np.ndarray
    outlier_scores: np.ndarray
    is_outlier: np.ndarray
    is_blank: np.ndarray
    places: np.ndarray
    landmarks: np.ndarray
    space: Space


def find_structure(
    X: np.ndarray, columns: Sequence[Column], originals: np.ndarray, blank: np.ndarray, count: int | None, seed: int
) -> Structure:
    """Cluster a sample of the rows, lay it out, and place the other rows by their nearest neighbours.

    `originals` names the first row of each row's set of copies. A set counts once, so that it is not a cluster.
    `blank` marks the images that have no texture. They are outliers, and do not shape the clusters.
    """
    rng = np.random.default_rng(seed)
    shape = _shape_values(X, columns)
    if shape.size:  # a table may have outlived its images
        blank = blank | ~shape.any(axis=1)
    distinct = np.unique(originals[~blank])
    if len(distinct) < _LEAST_ROWS and blank.any():
        raise InputError(
            f"{blank.sum():,} of the {len(X):,} images are blank; at least {_LEAST_ROWS} must show some texture"
        )
    if len(distinct) < _LEAST_ROWS:
        raise InputError(f"there are only {len(distinct)} different images; at least {_LEAST_ROWS} are needed")
    if count is not None:
        count = check_whole("clusters", count, 1, min(len(distinct), MOST_CLUSTERS))
    landmarks = np.sort(rng.permutation(distinct)[:MOST_LANDMARKS])
    with serial_libraries:
        space = Space.fit(X[landmarks], columns)
        directions, lengths = space.polar(X[landmarks])
        distances = 1 - directions @ directions.T
        np.fill_diagonal(distances, np.inf)
        graph = neighbour_graph(distances)
        own_clusters = spectral_clusters(graph, count, partial(_spread, shape[landmarks]), rng)
        own_places = lay_out(directions, graph, rng)

    voters = min(_VOTERS, len(landmarks) - 1)
    weights = rank_weights(voters)
    ballots = np.eye(own_clusters.max() + 1)[own_clusters]

    def follow(rows: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        own_directions, own_lengths = space.polar(X[rows])
        cosines = own_directions @ directions.T
        cosines[originals[rows, None] == landmarks] = -np.inf
        near = nearest(-cosines, voters)
        # The law of cosines gives back the distance, which an extreme row needs to stand out.
        products = own_lengths[:, None] * lengths[near] * np.take_along_axis(cosines, near, axis=1)
        squares = own_lengths[:, None] ** 2 + lengths[near] ** 2 - 2 * products
        distances = np.sqrt(np.maximum(squares, 0)).mean(axis=1)
        return (weights @ ballots[near]).argmax(axis=1), distances, own_places[near[:, 0]]

    followed = zip(*ordered_map(follow, spans(len(X), _BLOCK_ROWS)), strict=True)
    clusters, distances, places = map(np.concatenate, followed)
    clusters[landmarks] = own_clusters
    places[landmarks] = own_places
    scores = distances.astype(float) / (float(np.median(distances[~blank])) or 1.0)
    is_outlier = blank | _far_out(scores, blank)
    return Structure(_by_size(clusters[originals]), scores, is_outlier, blank, places[originals], landmarks, space)


def _shape_values(X: np.ndarray, columns: Sequence[Column]) -> np.ndarray:
    """Return the `shape` columns of `multiscale`, if any. They have no units, and are all 0 for a blank image."""
    return X[:, [column.set == "multiscale" and column.part == "shape" for column in columns]]


def _spread(shape: np.ndarray, clusters: np.ndarray) -> float:
    """Return the median standard deviation of the `shape` columns in the most mixed cluster, or NaN if there are none.

    The embedding cannot tell how much images differ, as it stretches any set to the same size.
    """
    if not shape.size:
        return np.nan
    shape = Imputer.fit(shape).apply(shape)
    return float(max(np.median(shape[clusters == cluster].std(axis=0)) for cluster in np.unique(clusters)))


def _far_out(scores: np.ndarray, blank: np.ndarray) -> np.ndarray:
    """Mark the few scores past Tukey's outer fence. It adapts to sets where some kinds vary more than others."""
    lower, upper, highest = np.quantile(scores[~blank], [0.25, 0.75, 1 - _MOST_OUTLIERS])
    return np.asarray(scores > max(upper + _FENCE * (upper - lower), highest, _LEAST_OUTLIER_SCORE))


def _by_size(clusters: np.ndarray) -> np.ndarray:
    """Number the clusters from 0, the largest first."""
    largest_first = np.argsort(-np.bincount(clusters), kind="stable")
    return np.argsort(largest_first)[clusters]
