"""The one way from any input to a `Dataset`. Its targets, split and groups are inferred here, once."""

import logging
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from texturekit._core.columns import listed
from texturekit._core.errors import InputError
from texturekit.dataset import layout, targets
from texturekit.dataset.columns import Wanted
from texturekit.dataset.dataset import (
    GOOD,
    TEST,
    TRAIN,
    VALIDATION,
    Dataset,
    Grouped,
    is_defect_to_learn,
    is_empty,
    is_unmeasured,
    joined,
)
from texturekit.dataset.defect_masks import with_masks_found, with_masks_given, without_mask_files
from texturekit.dataset.forms import InputReader
from texturekit.dataset.specimens import (
    SUBFOLDERS,
    Grouping,
    candidates,
    labelled_groups,
    numeric_identifiers,
    repeating_columns,
)
from texturekit.features.request import Request
from texturekit.io.images.opening import is_path
from texturekit.io.tables.table import plain_name

log = logging.getLogger("texturekit")

Task = Literal["classes", "numbers", "defects"]

NO_GROUPS = "none"
_FROM_FOLDERS = "the folders' names"
_MOST_NAMED = 5  # of the rows that are left out for one reason; the JSON and the manifest have them all
_TARGETS = {"classes": "class", "numbers": "number"}


def load_dataset(
    data: Any,
    y: Any = None,
    *,
    request: Request,
    task: Task | None = None,
    wanted: Wanted | None = None,
    masks: Any = None,
    regions: Any = None,
    defect_masks: Any = None,
    target: str | None = None,
    class_column: str | None = None,
    groups: Any = None,
    group_by: str | None = None,
    covariates: Sequence[str] = (),
    test: Any = None,
    training: bool = False,
    expand: bool = False,
    folder_labels: bool = True,
    batch_file: bool = False,
) -> Dataset:
    """Read a folder, a manifest, a feature table, a DataFrame, an array or a list, and infer what it leaves unsaid.

    Parameters
    ----------
    data, y : the samples, and a target for each if they do not hold their own.
    request : how the images will be read.
    task : what is to be learnt. With None, as for predicting, no target is needed and no row is left out.
    wanted : the features that a table must hold. With None, only images will do.
    masks, regions : a file, a folder, or a list with one for each image.
    defect_masks : what marks the defects: a folder, or a list with a mask or None for each image.
    target, class_column : the column of numbers, or of classes, to predict.
    groups, group_by : each sample's group, or a column of them, a pattern that finds it in the path, or "none".
    covariates : columns that must stay notes, to be joined to the features later.
    test : more data, or a pair of it and its `y`, for the test side of a fixed split.
    training : keep only the rows that a model may learn from.
    expand : take a list of paths as several inputs, each a file, a folder or a table.
    folder_labels : keep the labels that come from the names of folders.
    batch_file : in a table with pyradiomics' columns `Image,Mask,Label`, take `Label` as the mask's value.
    """
    if class_column and (target or task == "numbers"):
        raise InputError("class_column does not go with target; leave one out")
    if (target or class_column) and y is not None:
        raise InputError(f"the targets are in the column {target or class_column!r}, so leave y out")
    if groups is not None and group_by is not None:
        raise InputError("groups does not go with group_by; leave one out")
    notes = [name for name in (*covariates, group_by) if name and name != NO_GROUPS]
    y_name = getattr(y, "name", None)
    reader = InputReader(
        request, masks, regions, target or class_column, task == "numbers", wanted, y_name, notes, batch_file
    )
    # What is given to `fit` as a list, or with `y`, has been chosen already, often by cross-validation.
    sides_from_paths = not training or is_path(data) or (hasattr(data, "columns") and y is None)
    parts = [_placed(part, y, task, reader, sides_from_paths, defect_masks) for part in reader.read(data, expand)]
    dataset = joined(parts)
    if groups is not None:
        names = targets.one_for_each(groups, "groups", len(dataset))
        dataset = dataset.with_cells(group=names).noting(groups="the groups given")
    has_groups = dataset.has("group")
    if test is not None:
        dataset = _with_test_side(dataset, test, task, reader)
    if task:
        dataset = replace(dataset, overrules_polygons=task == "numbers" or y is not None or bool(class_column))
        dataset = _with_targets(dataset, task, exact=y is not None, training=training)
        if has_groups and group_by is None:
            _check_groups_filled(dataset, test is not None)
        if dataset.values is not None and dataset["row"] and wanted and wanted.columns is None:
            dataset = _with_identifiers_as_notes(dataset, task)
    dataset = _with_groups(dataset, group_by, task)
    if task and not dataset["group"]:  # with no task, columns are not searched for groups
        dataset = dataset.noting(ungrouped="no groups")
    if not folder_labels and dataset.inferred.get("target") == _FROM_FOLDERS:
        inferred = {name: origin for name, origin in dataset.inferred.items() if name != "target"}
        dataset = replace(dataset.with_cells(label=[]), inferred=inferred)
    if task:
        dataset = _for_task(dataset, task, training)
    if task in ("classes", "numbers"):
        dataset = replace(dataset, target_kind=task)
    _announce(dataset)
    return dataset


def _placed(
    dataset: Dataset, y: Any, task: Task | None, reader: InputReader, sides_from_paths: bool, defect_masks: Any = None
) -> Dataset:
    """Give one input's rows their labels and sides, and each defective image its mask."""
    if task != "defects":
        return _with_labels_and_sides(dataset, y, task, reader, sides_from_paths)
    root = layout.root_folder(dataset)
    if root and y is None and not dataset["label"] and (defect_masks is None or is_path(defect_masks)):
        dataset = without_mask_files(dataset, root)
    dataset = _with_labels_and_sides(dataset, y, task, reader, sides_from_paths)
    if defect_masks is not None:
        return with_masks_given(dataset, defect_masks)
    return with_masks_found(dataset, root, reader.masks) if root else dataset


def _with_labels_and_sides(
    dataset: Dataset, y: Any, task: Task | None, reader: InputReader, sides_from_paths: bool
) -> Dataset:
    """Give one input's rows their labels and sides: those that are stated, or else those of their folders."""
    if y is not None:
        dataset = dataset.with_cells(label=targets.one_for_each(y, "labels", len(dataset))).noting(target="y")
    is_folder = bool(dataset.name) and os.path.isdir(dataset.name)
    root = layout.root_folder(dataset) if task or is_folder or dataset["label"] else ""
    if not root:
        return _with_split(dataset, task, "the split column")

    folders = layout.folders_below(root, dataset)
    if task == "defects":  # a class may well be called `train_track` or `test_tube`
        folders = layout.with_sides_apart(folders)
    sides = layout.side_folders(folders)
    are_stated = bool(dataset["label"]) and not is_folder
    if are_stated and not sides and (depths := layout.sides_anywhere(folders, dataset["label"])):
        folders = [("", *names) if at is None else names[at:] for names, at in zip(folders, depths, strict=True)]
        sides = {names[0] for names in folders}
    tops = [names[0] if names else "" for names in folders]
    if sides:
        folders = [names[1:] if top in sides else () for names, top in zip(folders, tops, strict=True)]
    dataset = dataset.with_cells(folders=folders)
    # A table with other columns may well hold its classes under another name.
    may_use_folders = task == "defects" or (task != "numbers" and not dataset.notes)
    if not dataset["label"] and any(folders) and may_use_folders:
        dataset = dataset.with_cells(label=[names[0] if names else "" for names in folders])
        dataset = dataset.noting(target=_FROM_FOLDERS)
        if task == "classes" and is_folder and not dataset.has("regions"):
            _check_class_folders(dataset, sorted(sides), reader)
    if dataset.has("split") or not sides or not sides_from_paths:
        return _with_split(dataset, task, "the split column")

    # A side with no labels, such as a competition's `test`, cannot be scored.
    labelled = {top for top, label in zip(tops, dataset.filled("label"), strict=True) if not is_empty(label)}
    usable = {top for top in sides if top in labelled or layout.side_named(top) == TRAIN}
    dataset = dataset.with_cells(split=[top if top in usable else "" for top in tops])
    if task and not are_stated:
        dataset = dataset.without([top not in usable for top in tops], "outside the labelled sides of the split")
    words = dataset["split"]
    dataset = _with_split(dataset, task, "the folders")
    return dataset.with_cells(split=[side if word else "" for side, word in zip(dataset["split"], words, strict=False)])


def _with_split(dataset: Dataset, task: Task | None, origin: str) -> Dataset:
    """Turn the words of a split into its sides. Where nothing is learnt, words that make no split are a note."""
    words = dataset["split"]
    if not words:
        return dataset
    try:
        sides = layout.split_sides(words)
    except InputError as error:
        if task:
            raise InputError(f"{dataset.name or 'the table'}: {error}") from error
        sides = {}
    if sides:
        return dataset.with_cells(split=[sides[word] for word in words]).noting(split=f"a fixed split from {origin}")
    if dataset["row"] and any(words):
        dataset = dataset.with_notes({"split": words})
    return dataset.with_cells(split=[])


def _check_class_folders(dataset: Dataset, sides: list[str], reader: InputReader) -> None:
    """Refuse to go on without one of the classes. A folder that cannot be read at all is named among the failures."""
    depth = 2 if sides else 1
    usable = {tuple(source.name.split("/")[:depth]) for source in dataset if not source.fault}
    for side in sides or [""]:
        for name in reader.subfolders(os.path.join(dataset.name, side)):
            folder = os.path.join(dataset.name, side, name)
            if (side, name)[-depth:] not in usable and os.access(folder, os.R_OK | os.X_OK):
                raise InputError(f"the class folder {folder} holds no usable image; add some, or move it away")


def _with_test_side(dataset: Dataset, test: Any, task: Task | None, reader: InputReader) -> Dataset:
    if any(item is not None and not is_path(item) for item in (reader.masks, reader.regions)):
        raise InputError("lists of masks or regions cover only the training images; give manifests that name them")
    if TEST in dataset["split"]:
        if task != "defects":
            raise InputError("the data has a test side of its own; give only its training part, or leave test out")
        dataset = dataset.without([side != TRAIN for side in dataset["split"]], "on the data's own test side")
    data, y = test if isinstance(test, tuple) else (test, None)
    if dataset.values is not None and reader.wanted is not None:
        reader.wanted = Wanted([column.name for column in dataset.columns])
    (part,) = reader.read(data)
    part = _placed(part, y, task, reader, sides_from_paths=False)
    if task == "defects" and part.paths and not layout.side_named(os.path.basename(layout.root_folder(part))):
        part = with_masks_found(part, os.path.dirname(layout.root_folder(part)), reader.masks)
    if not part.has("label") and not part.has("regions") and task != "defects":
        raise targets.no_classes(part)
    sides = [dataset.with_cells(split=[TRAIN] * len(dataset)), part.with_cells(split=[TEST] * len(part))]
    return joined(sides).noting(split="a fixed split, with the test side given")


def _with_targets(dataset: Dataset, task: Task, exact: bool, training: bool) -> Dataset:
    """Check the targets, and leave out the rows that have none."""
    dataset = dataset.without([side == VALIDATION for side in dataset["split"]], "for validation, beside a test side")
    in_folders = dataset.inferred.get("target") == _FROM_FOLDERS
    if dataset.values is not None and not (exact and training):
        dataset = dataset.without(is_unmeasured(dataset.values).tolist(), "with no features")
    if task == "defects":
        return targets.as_good_or_defective(dataset, in_folders)
    if dataset.has("regions") and task == "classes" and not dataset.overrules_polygons:  # they can bring their own
        return dataset.with_cells(label=targets.as_classes(dataset["label"], exact, in_folders))
    if not dataset.has("label"):
        raise (
            targets.no_classes(dataset) if task == "classes" else InputError("there are no numbers to predict; give y")
        )
    missing = list(map(is_empty, dataset["label"])) if "" in dataset["label"] else []
    if exact and training and any(missing):  # as scikit-learn expects of `fit`
        raise InputError(f"row {missing.index(True)} of the labels is missing (NaN); fill it in or drop the row")
    if in_folders and missing:  # a folder that cannot be read stays, to be named among the failures
        missing = [gap and not fault for gap, fault in zip(missing, dataset.filled("fault"), strict=True)]
    dataset = dataset.without(missing, "outside any class folder" if in_folders else f"with no {_TARGETS[task]}")
    if task == "numbers":
        return targets.as_numbers(dataset)
    return dataset.with_cells(label=targets.as_classes(dataset["label"], exact, in_folders))


def _check_groups_filled(dataset: Dataset, test_is_apart: bool = False, name: str = "group") -> None:
    """Refuse a row with no group, as it could belong to any. A test side that was given apart needs no groups."""
    for row, (group, side) in enumerate(zip(dataset["group"], dataset.filled("split"), strict=True)):
        if is_empty(group) and not (test_is_apart and side == TEST):
            place = f"{dataset.name}: " if dataset.name else ""
            number = dataset["row"][row] if dataset["row"] else row
            raise InputError(f"{place}row {number}, column {name!r} is empty; fill it in or delete the row")


def _with_groups(dataset: Dataset, group_by: str | None, task: Task | None) -> Dataset:
    """Take the groups that the user names, or else find whatever was labelled."""
    if group_by == NO_GROUPS:
        return replace(dataset.with_cells(group=[]), grouped=Grouped.NOT_AT_ALL)
    if group_by is not None:
        grouping = _named_groups(dataset, group_by)
    elif dataset.has("group") and dataset.inferred.get("groups") != SUBFOLDERS:
        grouping = Grouping(dataset["group"], dataset.inferred.get("groups", "the group column"))
    else:
        found = _inferred_groups(dataset, task)
        if found:
            return dataset.with_cells(group=found.groups).noting(groups=found.origin)
        return dataset.with_cells(group=[]) if "group" in dataset.cells else dataset
    dataset = dataset.with_cells(group=targets.one_spelling(grouping.groups)).noting(groups=grouping.origin)
    return replace(dataset, grouped=Grouped.AS_GIVEN)


def _named_groups(dataset: Dataset, group_by: str) -> Grouping:
    """Return the column that `group_by` names, or else its matches in the paths."""
    columns = dataset.notes | {name: dataset[name] for name in ("group", "region") if dataset.has(name)}
    for name in sorted(columns, key=lambda name: name != group_by):
        if plain_name(name) == plain_name(group_by):
            _check_groups_filled(dataset.with_cells(group=columns[name]), name=name)
            return Grouping(columns[name], f"the column {name!r}")
    others = f"; the table's other columns are {listed(list(columns), 8)}" if columns else ""
    if not dataset.paths:
        raise InputError(f"group_by names a column or matches paths, and there is no {group_by!r} and no path{others}")
    names = [name or path for name, path in zip(dataset.filled("name"), dataset.paths, strict=True)]
    try:
        return Grouping(match_groups(names, group_by), f"the pattern {group_by}")
    except InputError as error:
        raise InputError(f"{error}{others}") from error


def _inferred_groups(dataset: Dataset, task: Task | None) -> Grouping | None:
    has_classes = task == "classes" or (task is None and dataset.has("label"))
    subfolders = layout.subfolder_groups(dataset, has_classes) or dataset["group"]
    known = Grouping(targets.one_spelling(subfolders), SUBFOLDERS) if subfolders else None
    if task is None or not dataset.has("label"):  # which column matters depends on what will be predicted
        return known
    possible = list(candidates(dataset))
    found = labelled_groups(possible, dataset["label"], task != "numbers", known) if possible else known
    if found is None and (names := repeating_columns(dataset)):
        log.warning("the values of %s repeat; if they name specimens, give that column to --group-by", listed(names))
    return found


def _with_identifiers_as_notes(dataset: Dataset, task: Task) -> Dataset:
    """Move from the features to the notes each column that numbers the specimens."""
    assert dataset.values is not None
    positions = numeric_identifiers(dataset, task == "classes")
    if not positions:
        return dataset
    notes = {dataset.columns[at].name: [f"{cell:.0f}" for cell in dataset.values[:, at].tolist()] for at in positions}
    log.warning("not used as features, as they number specimens: %s", listed(list(map(repr, notes))))
    kept = [at for at in range(len(dataset.columns)) if at not in positions]
    columns = tuple(dataset.columns[at] for at in kept)
    return replace(dataset.with_notes(notes), values=dataset.values.take(kept, axis=1), columns=columns)


def match_groups(names: list[str], pattern: str) -> list[str]:
    r"""Return each name's group: the text in the pattern's brackets, or the whole match if it has none.

    >>> match_groups(["a/slide3_7.png", "b/slide12_1.png"], r"slide(\d+)")
    ['3', '12']
    """
    try:
        expression = re.compile(pattern)
    except (re.error, OverflowError) as error:
        raise InputError(f"--group-by {pattern!r} is not a regular expression: {error}") from error
    groups = []
    for name in names:
        match = expression.search(name.replace("\\", "/"))
        if match is None:
            raise InputError(f"--group-by {pattern!r} does not match {name}; it must match every path")
        groups.append("/".join(match.groups("")) or match[0])
    return groups


def _for_task(dataset: Dataset, task: Task, training: bool) -> Dataset:
    """Leave out the rows that must not be learnt."""
    has_test = TEST in dataset["split"]
    if training:
        dataset = dataset.without([side == TEST for side in dataset["split"]], "on the test side")
    if task != "defects":
        return dataset
    unlabelled = [not source.label and not source.fault for source in dataset]
    tests = [side == TEST for side in dataset.filled("split")]
    if names := [dataset.row_name(row) for row in range(len(dataset)) if unlabelled[row] and tests[row]]:
        raise InputError(
            f"each test image needs a label or a subfolder, {GOOD!r} or its kind of defect; not so {listed(names)}"
        )
    dataset = dataset.without(unlabelled, "with no label")
    if not (training or has_test):
        return dataset
    if dataset.inferred.get("target") == _FROM_FOLDERS:
        # A folder such as `val` or `line_2/good` is no kind of defect.
        unclear = [
            bool(names) and (bool(layout.side_named(names[0])) or any(map(targets.says_good, names[1:])))
            for names in dataset.filled("folders")
        ]
        unwanted = [doubt and is_defect_to_learn(source) for doubt, source in zip(unclear, dataset, strict=True)]
        dataset = dataset.without(unwanted, "in a folder that is neither good nor a kind of defect")
    defective = list(filter(is_defect_to_learn, dataset))
    if not defective:
        return dataset
    n_marked = sum(source.defect_mask is not None for source in defective)
    return dataset.noting(defective=f"{len(defective):,} defective to learn from, {n_marked:,} with a defect mask")


def _announce(dataset: Dataset) -> None:
    """Log what was inferred, and name the rows that were left out."""
    if dataset.target_kind == "classes" and dataset.has("regions") and not dataset.overrules_polygons:
        otherwise = f", or else from {dataset.inferred['target']}" if "target" in dataset.inferred else ""
        dataset = dataset.noting(target=f"the regions that have their own{otherwise}")  # none has been read yet
    if log.isEnabledFor(logging.INFO):
        log.info("data: %s", dataset.summary())
    for reason, part in dataset.left_out:
        names = [part.row_name(row) for row in range(len(part))]
        log.warning("left out %s %s: %s", f"{len(names):,}", reason, listed(names, _MOST_NAMED))
