"""Rules about the source that no linter checks."""

import ast
import graphlib
import inspect
from pathlib import Path

import pytest
from numpydoc.validate import validate

import texturekit as tk
from texturekit.models.results import Result

PACKAGE = Path(tk.__file__).parent
# A summary needs no second paragraph, no "See Also", and no line of its own.
WAIVED = {"ES01", "SA01", "GL01", "GL02", "GL03"}


def public_objects():
    """Each public name, and each public method that we wrote of a public class."""
    for name in tk.__all__:
        yield f"texturekit.{name}"
        owner = getattr(tk, name)
        for method, function in inspect.getmembers(owner, inspect.isfunction) if inspect.isclass(owner) else ():
            ours = inspect.unwrap(function).__module__.startswith("texturekit")
            overrides = not function.__doc__ and inspect.getdoc(function)  # help() shows the base class's
            if ours and not overrides and not method.startswith("_"):
                yield f"texturekit.{name}.{method}"


@pytest.mark.parametrize("name", list(public_objects()))
def test_public_docstrings_are_whole(name):
    owner = getattr(tk, name.rpartition(".")[2], None)
    is_result = inspect.isclass(owner) and issubclass(owner, Result)  # users never call its constructor
    waived = WAIVED | {"PR01"} if is_result else WAIVED
    assert [error for error in validate(name)["errors"] if error[0] not in waived] == []


def test_no_import_circle_even_inside_a_function_or_behind_type_checking():
    modules = {
        ".".join(("texturekit", *path.relative_to(PACKAGE).with_suffix("").parts)).removesuffix(".__init__"): path
        for path in PACKAGE.rglob("*.py")
    }
    graph = {}
    for module, path in modules.items():
        graph[module] = set()
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                names = [f"{node.module}.{alias.name}" for alias in node.names]
                graph[module] |= {name if name in modules else node.module for name in names} & modules.keys()
    assert "texturekit.features.base" in graph["texturekit.features.settings"]
    graphlib.TopologicalSorter(graph).prepare()
