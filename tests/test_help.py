"""The layout of --help."""

import click
import pytest

from texturekit.cli.help import option_sections
from texturekit.cli.main import app


@pytest.mark.parametrize("name", app.commands)
def test_each_option_stands_once_under_a_heading_and_the_common_ones_come_first(name):
    command = app.commands[name]
    context = click.Context(command)
    sections = option_sections(context)
    shown = [record for records in sections.values() for record in records]
    options = [each for each in command.get_params(context) if isinstance(each, click.Option)]

    assert sorted(shown) == sorted(option.get_help_record(context) for option in options)
    assert next(iter(sections)) == "Common options"
    assert len(sections["Common options"]) == len(command.common.split())
    assert "Other options" not in sections, "give these a heading in cli/help.py"
