import io

import numpy as np
import pytest

from texturekit.io.tables.writing import write_table


@pytest.mark.parametrize(("is_terminal", "expected"), [(True, "a\\x1b[2J.png"), (False, "a\x1b[2J.png")])
def test_only_a_terminal_gets_names_escaped(monkeypatch, is_terminal, expected):
    stdout = io.StringIO()  # like a notebook's, it has no buffer
    stdout.isatty = lambda: is_terminal
    monkeypatch.setattr("sys.stdout", stdout)
    write_table(None, ["path"], [], [(["a\x1b[2J.png"], np.empty(0))])
    assert stdout.getvalue() == f"path\n{expected}\n"
