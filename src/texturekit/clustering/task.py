"""Exploring images that have no labels yet."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from texturekit._core.columns import find_columns, listed
from texturekit._core.errors import InputError, check_seed, check_whole
from texturekit._core.parallel import using_jobs
from texturekit.clustering.graph import MOST_CLUSTERS
from texturekit.clustering.label_table import GivenLabels, match_labels, read_labels
from texturekit.clustering.proposals import labelling_order, propose
from texturekit.clustering.structure import Structure, find_structure
from texturekit.clustering.training import unsavable_paths
from texturekit.dataset.copies.thumbnails import thumbnail
from texturekit.dataset.inference import load_dataset
from texturekit.dataset.loading import load_samples, measure_samples
from texturekit.dataset.running.runner import OnFailure, Runner
from texturekit.dataset.samples import Samples
from texturekit.features.request import Request, checked_options
from texturekit.features.signatures import takes_options
from texturekit.io.atomic import PathLike
from texturekit.io.images.opening import is_path
from texturekit.io.tables.writing import write_table
from texturekit.models.methods import measuring_settings
from texturekit.models.results import Result, noting_failures
from texturekit.report.tables import TextTable

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

log = logging.getLogger("texturekit")

_LEFT_OUT = "by the user"


@dataclass(frozen=True, repr=False, eq=False)
class Exploration(Result):
    """What `explore` found. Its arrays have an entry for each image, in the order given.

    Attributes
    ----------
    clusters : ndarray of int
        Each image's cluster, counted from 0, the largest first.
    outlier_scores : ndarray of float
        Each image's mean distance to its nearest neighbours, over the median of that. A typical image scores 1.
    places : ndarray of shape (n_images, 2)
        Each image's place on the map.
    is_outlier : ndarray of bool
        Marks the blank images, and the few that lie far from all others.
    labels : list of str
        Each image's label in the table of labels, or "".
    left_out_by_user : ndarray of bool
        Marks the images whose row in that table has an empty label. Those with no row are unlabelled.
    proposals : list of str
        The likeliest class of each unlabelled image. It is "" for the others, for blank images, and until two
        classes have labels.
    certainty : ndarray of float
        The probability of each proposal, or NaN where there is none.
    review_order : ndarray of int
        The positions of the unlabelled images, in the order in which to label them.
    unmatched_labels : list of dict
        The `path` and `label` of each row of the table of labels that matches no image.
    options : dict
        The options of measuring that were given, such as `features`, `masks` and `band`.
    n_images, n_features, n_clusters, n_copies : int
        The counts. `n_copies` is the number of images that repeat an earlier one.

    Examples
    --------
    >>> from texturekit.studies.synthetic import examples
    >>> images, _ = examples(("pores", "weave"), 10)
    >>> explore(images, clusters=2).n_clusters
    2
    """

    clusters: np.ndarray
    outlier_scores: np.ndarray
    places: np.ndarray
    _samples: Samples
    _originals: np.ndarray
    _found: Structure
    _title: str
    seed: int
    is_outlier: np.ndarray
    labels: list[str]
    left_out_by_user: np.ndarray
    proposals: list[str]
    certainty: np.ndarray
    _doubt: np.ndarray
    _given: GivenLabels
    unmatched_labels: list[dict[str, str]]
    options: dict[str, Any]

    @property
    def n_images(self) -> int:
        return len(self._samples)

    @property
    def n_features(self) -> int:
        return len(self._samples.columns)

    @property
    def n_clusters(self) -> int:
        return int(self.clusters.max()) + 1

    @property
    def cluster_sizes(self) -> list[int]:
        return list(np.bincount(self.clusters).tolist())

    @property
    def n_copies(self) -> int:
        return int(np.count_nonzero(self._originals != np.arange(self.n_images)))

    @cached_property
    def review_order(self) -> np.ndarray:
        labelled = np.array(self.labels) != ""
        unlabelled = ~labelled & ~self.left_out_by_user
        # An outlier, or a second copy of a picture, teaches nothing about the other images.
        is_last = self.is_outlier | (self._originals != np.arange(self.n_images))
        rows = np.flatnonzero(unlabelled & ~is_last)
        space = self._found.space
        first = labelling_order(self._samples.values, space, self._doubt, np.flatnonzero(labelled), rows, self.seed)
        return np.concatenate([first, np.flatnonzero(unlabelled & is_last)])

    def similar(self, image: Any, k: int = 5) -> "pd.DataFrame":
        """Find the images that most resemble one.

        Parameters
        ----------
        image : int, path or array
            The position or the path of an explored image, which is then left out of the answer; or a new image.
        k : int, default 5
            How many to find.

        Returns
        -------
        pandas.DataFrame
            The rows of `to_frame` for those images, nearest first, with a column `distance`. That is 0 for the same
            texture, and about 1 for an unrelated one.

        Examples
        --------
        >>> from texturekit.studies.synthetic import examples
        >>> images, labels = examples(("pores", "weave"), 10)
        >>> [labels[row] for row in explore(images).similar(0, k=3).index]
        ['pores', 'pores', 'pores']
        """
        check_whole("k", k, 1)
        own = self._row_of(image)
        values = self._measured(image) if own is None else self._samples.values[own]
        distances = self._found.space.distances(values, self._samples.values)
        order = np.argsort(distances, kind="stable")
        rows = order[order != own][:k]
        return self.to_frame().iloc[rows].assign(distance=distances[rows])

    def to_frame(self) -> "pd.DataFrame":
        """Give a row for each image.

        Returns
        -------
        pandas.DataFrame
            The columns are `path`, `cluster`, `outlier_score` and `copy_of`, which is missing unless the image repeats
            an earlier one. Images that have no paths go by their positions. With labels, there are also `label`,
            `left_out`, `proposal` and `certainty`.

        Examples
        --------
        >>> from texturekit.studies.synthetic import examples
        >>> images, _ = examples(("pores", "weave"), 10)
        >>> int(explore([*images, images[3][::-1]]).to_frame()["copy_of"].iloc[-1])
        3
        """
        import pandas as pd

        return pd.DataFrame(self._columns())

    def write_table(self, path: PathLike) -> None:
        """Save the rows of `to_frame`.

        Parameters
        ----------
        path : path
            A CSV or Parquet file.

        Examples
        --------
        >>> import tempfile
        >>> from texturekit.studies.synthetic import examples
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     explore(examples(("pores", "weave"), 10)[0]).write_table(f"{folder}/clusters.csv")
        """
        columns = self._columns()
        for name in ("path", "copy_of"):
            columns[name] = ["" if cell is None else str(cell) for cell in columns[name]]
        write_table(path, list(columns), (), ((cells, np.empty(0)) for cells in zip(*columns.values(), strict=True)))

    def to_dict(self) -> dict[str, Any]:
        keys = ("n_images", "n_features", "n_clusters", "cluster_sizes", "n_copies", "seed")
        counts = {"n_outliers": int(self.is_outlier.sum()), "n_labelled": sum(map(bool, self.labels))}
        return {key: getattr(self, key) for key in keys} | counts | {"unmatched_labels": self.unmatched_labels}

    def tables(self) -> list[TextTable]:
        title = f"{self.n_images:,} images, {self.n_features} features; copies of other images: {self.n_copies:,}"
        rows = [[str(cluster), f"{size:,}"] for cluster, size in enumerate(self.cluster_sizes)]
        note = "Use --clusters to divide them all the same." if self.n_clusters == 1 else ""
        tables = [TextTable(title, [">Cluster", ">Images"], rows, note=note)]
        if self._has_labels:
            labelled = Counter(filter(None, self.labels))
            proposed = Counter(self.proposals)
            left_out = int(self.left_out_by_user.sum())
            title = f"Unlabelled images: {self.labels.count('') - left_out:,}; left out: {left_out:,}"
            rows = [[name, f"{labelled[name]:,}", f"{proposed[name]:,}"] for name in sorted(labelled)]
            tables.append(TextTable(title, ["Class", ">Labelled", ">Proposed"], rows))
        return tables

    def _draw(self, figure: "Figure") -> None:
        from texturekit.report.figures import class_colours

        axes = figure.subplots()
        rows = self._found.landmarks
        axes.scatter(
            self.places[rows, 0], self.places[rows, 1], c=class_colours(self.n_clusters)[self.clusters[rows]], s=8
        )
        for cluster in range(self.n_clusters):
            x, y = np.median(self.places[self.clusters == cluster], axis=0)
            axes.annotate(str(cluster), (x, y), fontweight="bold")
        axes.set(title="Clusters", xticks=[], yticks=[])

    def _page(self) -> str:
        from texturekit.clustering.report import Findings, explore_page

        facts = {**measuring_settings(self._samples), "Seed": self.seed}
        findings = Findings._make(getattr(self, name) for name in Findings._fields)
        return explore_page(findings, self._title, self._samples, self._originals, self._found, self._given, facts)

    @property
    def _has_labels(self) -> bool:
        return any(self.labels) or bool(self.left_out_by_user.any())

    def _columns(self) -> dict[str, list[Any]]:
        samples = self._samples
        names: list[Any] = list(map(samples.name, range(len(samples)))) if samples.paths else samples.source.tolist()
        originals = self._originals.tolist()
        columns = {
            "path": names,
            "cluster": self.clusters.tolist(),
            "outlier_score": self.outlier_scores.round(6).tolist(),
            "copy_of": [None if first == row else names[first] for row, first in enumerate(originals)],
        }
        if self._has_labels:
            columns["label"] = [label or None for label in self.labels]
            columns["left_out"] = [_LEFT_OUT if is_left_out else None for is_left_out in self.left_out_by_user]
            columns["proposal"] = [proposal or None for proposal in self.proposals]
            columns["certainty"] = [None if np.isnan(value) else value for value in self.certainty.round(6).tolist()]
        return columns

    def _row_of(self, image: Any) -> int | None:
        if isinstance(image, Integral):
            return check_whole("an image's position", image, 0, self.n_images - 1)
        if not is_path(image):
            return None
        wanted = os.path.abspath(image)
        return next((row for row, path in enumerate(self._samples.paths) if os.path.abspath(path) == wanted), None)

    def _measured(self, image: Any) -> np.ndarray:
        samples = self._samples
        if samples.settings is None:
            raise InputError("texturekit did not measure this table's columns, so give the position of one of its rows")
        request = replace(samples.request or Request.for_settings(samples.settings), mask_value=None)
        measured = measure_samples(load_dataset([image], request=request), request, Runner(), thumbnails=False)
        return np.asarray(measured.pooled().values[0, find_columns(samples.names, measured.names)])


@takes_options()
def explore(
    images: Any,
    features: str | Sequence[str] | None = None,
    *,
    clusters: int | None = None,
    labels: Any = None,
    masks: Any = None,
    seed: int = 0,
    jobs: int | None = None,
    executor: Executor | None = None,
    cache: bool | int = False,
    on_failure: OnFailure | None = None,
    **options: Any,
) -> Exploration:
    """Find clusters, outliers and copies among images, and propose classes for those that have no label.

    Parameters
    ----------
    images : list of arrays or paths, path, or DataFrame
        The images; files, folders or manifests of them; or a table of their features.
    clusters : int, optional
        The number of clusters, up to 200. By default, the number that parts the images most cleanly.
    labels : path or DataFrame, optional
        A table with the columns `path` and `label`, such as the page saves. An empty label leaves its image out.
        Images that have no paths go by their positions.

    Returns
    -------
    Exploration
        The clusters and the map. Its `report` writes the page.

    Examples
    --------
    >>> from texturekit.studies.synthetic import examples
    >>> images, _ = examples(("pores", "weave"), 10)
    >>> explore(images, clusters=2).cluster_sizes
    [10, 10]
    """
    seed = check_seed(seed)
    if clusters is not None:
        check_whole("clusters", clusters, 1, MOST_CLUSTERS)
    table = None if labels is None else read_labels(labels)
    failed: list[dict[str, str]] = []
    runner = Runner(executor, cache, noting_failures(failed, on_failure))
    with using_jobs(jobs):
        samples = load_samples(
            images,
            features=features,
            masks=masks,
            task=None,
            overlaps=table is not None,  # only the proposals' classifier splits the images
            folder_labels=False,
            runner=runner,
            **options,
        )
        samples = samples.pooled()
        if unsavable := unsavable_paths(samples):
            log.warning(
                "rename these files, or they lose their labels, as their paths are not UTF-8: %s", listed(unsavable)
            )
        originals = samples.original_rows()
        given = match_labels(table, samples)
        found = find_structure(samples.values, samples.columns, originals, _are_blank(samples), clusters, seed)

        unlabelled = (np.array(given.labels) == "") & ~given.left_out
        proposals = propose(samples, given.labels, unlabelled & ~found.is_blank, seed)

    inputs = {name: value for name, value in (("features", features), ("masks", masks)) if value is not None}
    title = f"Textures in {os.fspath(images)}" if is_path(images) else "Textures"
    arrays = (found.clusters, found.outlier_scores, found.places)
    return Exploration(
        *arrays,
        samples,
        originals,
        found,
        title,
        seed,
        is_outlier=found.is_outlier,
        labels=given.labels,
        left_out_by_user=given.left_out,
        proposals=proposals.classes,
        certainty=proposals.certainty,
        _doubt=proposals.doubt,
        _given=given,
        unmatched_labels=given.unmatched,
        options=inputs | checked_options(options),
        failed=failed,
    )


def _are_blank(samples: Samples) -> np.ndarray:
    """Mark the images that have no detail. Their thumbnails are all 0."""
    if samples.thumbnails is None:
        return np.zeros(len(samples), bool)
    blank = np.asarray(~samples.thumbnails.any(axis=1))[samples.source]
    for row in np.flatnonzero(blank).tolist() if samples.forms else ():
        # A thumbnail adds up the bands, and so their detail can cancel.
        if samples.forms[row].channels.kind == "bands" and (image := samples.image(row)):
            blank[row] = not any(thumbnail(image.band(band)).any() for band in range(image.pixels.shape[-1]))
    return blank
