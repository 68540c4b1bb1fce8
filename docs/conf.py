"""Sphinx's settings. `make docs` builds the site in build/site."""

import inspect
import re

import click

import texturekit
from texturekit.cli.help import option_sections
from texturekit.cli.main import app as command_line

project = "texturekit"
author = "The texturekit authors"
copyright = author
release = texturekit.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "numpydoc"]
myst_enable_extensions = ["deflist"]
myst_heading_anchors = 4  # the anchors that GitHub makes, so that one link serves the site and the repository
smartquotes = False  # it would turn the -- of an option into a dash

default_role = "literal"
autodoc_typehints = "none"  # the docstrings give the types
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"

html_theme = "pydata_sphinx_theme"
html_title = f"texturekit {release}"
html_static_path = ["_static"]
html_css_files = ["site.css"]
html_copy_source = False
html_use_index = False
html_sidebars = {"index": [], "installing": [], "changelog": []}
html_theme_options = {"navbar_align": "left", "footer_start": ["copyright"], "footer_end": []}


def command_reference() -> str:
    """Return Markdown with a section for each command, from its `--help`."""
    parts = []
    for name, command in command_line.commands.items():
        context = click.Context(command, info_name=f"texturekit {name}", help_option_names=[])
        usage = " ".join([context.command_path, *command.collect_usage_pieces(context)])
        parts += [f"## {name}", f"```text\n{usage}\n```", _as_markdown(inspect.cleandoc(command.help))]
        for heading, options in option_sections(context).items():
            parts.append(f"```{{rubric}} {heading}\n```")
            parts += [f"`{flags}`\n: {_as_markdown(text)}" for flags, text in options]
    return "\n\n".join(parts)


def _as_markdown(text: str) -> str:
    """Escape what Markdown would take for markup, and set the names of options as code."""
    escaped = re.sub(r"([*_<\[\\])", r"\\\1", text)
    return re.sub(r"--[a-z][a-z-]*", r"`\g<0>`", escaped)


def api_reference() -> str:
    """Return Markdown that documents each public name, with the methods that texturekit gives it."""
    parts = []
    for name in sorted(texturekit.__all__, key=lambda name: (name[0].isupper(), name)):
        member = getattr(texturekit, name)
        directive = f".. autofunction:: texturekit.{name}"
        if inspect.isclass(member):
            directive = f".. autoclass:: texturekit.{name}"
            if methods := _own_methods(member):
                directive += f"\n   :members: {', '.join(methods)}"
        parts.append(f"```{{eval-rst}}\n{directive}\n```")
    return "\n\n".join(parts)


def _own_methods(owner: type) -> list[str]:
    """Return a class's public methods, less those that scikit-learn defines and documents."""
    methods = inspect.getmembers(owner, inspect.isfunction)
    return [name for name, method in methods if method.__module__.startswith("texturekit") and name[0] != "_"]


GENERATED = {"commands": command_reference, "api": api_reference}


def append_generated(app, page: str, source: list[str]) -> None:
    if page in GENERATED:
        source[0] += f"\n{GENERATED[page]()}\n"


def setup(app) -> None:
    app.connect("source-read", append_generated)
