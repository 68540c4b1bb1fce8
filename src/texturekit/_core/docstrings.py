"""The numpydoc entries that many public functions share, and the decorator that fills them in."""

import inspect
import re
from collections.abc import Callable
from typing import Any, Self, TypeVar

Documented = TypeVar("Documented", bound=Callable[..., Any])

_COMMON = """
X : list of arrays or paths, path, or table
    Images, a folder or manifest of them, or a DataFrame or array of their features.
y : array-like, optional
    A label for each image or row. Folders, manifests, tables and polygons can bring their own.
features : str or list of str, optional
    The sets to measure, such as ``"multiscale,glcm"``. The default is ``multiscale``, or ``radiomics`` for volumes.
masks : list of arrays or paths, or path, optional
    Only pixels inside a mask count. Give one for each image, one file for all, or a folder of files that are named
    like the images.
mask : array or path, optional
    Only pixels inside it count.
regions : list of arrays or paths, or path, optional
    Label images or polygons, given as masks are. Each region is a sample of its own, in the order of `extract`'s rows.
columns : list of str, optional
    Use only these features. Then only the families that they need are measured.
covariates : list of str, optional
    Columns of the manifest or table, of numbers or of text, to join to the features.
class_column : str, optional
    The table's column of classes, if it is not called ``label``.
groups : array-like, optional
    The specimen, slide or patient of each image or row. A group is held out together. So are copies, unasked.
group_by : str, optional
    A column of groups, or a regular expression whose match in each path is its group. ``"none"`` keeps only copies
    together. By default, the groups are whatever was labelled.
sample_weight : array-like, optional
    How much each image or row counts.
zoom : bool, default True
    Whether the default classifier also learns from zoomed copies of up to 1,000 training images.
pca : int or "auto", optional
    Keep this many principal components.
seed : int, default 0
    Seeds everything random.
jobs : int, optional
    The number of threads; by default, one for each core.
executor : concurrent.futures.Executor, optional
    Do the work on its workers, such as those of a Dask cluster.
cache : bool or int, default False
    Keep the features of files on disk. A number is the cache's limit in megabytes.
on_failure : callable, optional
    Called with the name of each image that cannot be measured, and the reason. The image is then left out.
"""
IMAGES_ONLY = """
X : list of arrays or paths, or path
    The images.
"""
_RETURNS_SELF = "Returns\n-------\nself\n    This estimator, fitted."

_ENTRY = re.compile(r"^(\w+) : .*(?:\n .*)*", re.MULTILINE)
_BEFORE_HEADING = re.compile(r"\n\n(?=\w[\w ]*\n---)")


def shared_parameters(entries: str = "") -> Callable[[Documented], Documented]:
    """Describe each parameter that a docstring leaves out, from `entries` or else from the common entries.

    On a class, it also completes the docstrings of the public methods.
    """
    shared = _by_name(_COMMON + entries)

    def decorate(target: Any) -> Any:
        members = vars(target) if isinstance(target, type) else {}
        methods = [member for name, member in members.items() if inspect.isfunction(member) and name[0] != "_"]
        for documented in (target, *methods):
            if documented.__doc__:
                documented.__doc__ = _completed(documented.__doc__, inspect.signature(documented), shared)
        return target

    return decorate


def _completed(docstring: str, signature: inspect.Signature, shared: dict[str, str]) -> str:
    summary, *sections = _BEFORE_HEADING.split(inspect.cleandoc(docstring))
    own = _by_name(sections.pop(0)) if sections and sections[0].startswith("Parameters") else {}
    entries = [own.get(name) or shared[name] for name in signature.parameters if name != "self"]
    if signature.return_annotation is Self:
        sections.insert(0, _RETURNS_SELF)
    if entries:
        sections.insert(0, "\n".join(["Parameters", "----------", *entries]))
    return "\n\n".join([summary, *sections])


def _by_name(entries: str) -> dict[str, str]:
    return {match[1]: match[0] for match in _ENTRY.finditer(entries)}
