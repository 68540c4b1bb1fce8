"""Read the examples in a page of the manual, and run them as a user would."""

import os
import re
import subprocess
import sys
from pathlib import Path

# To test another installation, such as a wheel in a bare environment, name the folder that has its `texturekit`.
OTHER_BIN = os.environ.get("TEXTUREKIT_BIN")
BIN = Path(OTHER_BIN).absolute() if OTHER_BIN else Path(sys.executable).parent

_CODE = r"((?:(?!```).*\n)*)```\n"


def blocks(page, language):
    """Return the code of each block of one language."""
    return re.findall(rf"^```{language}\n{_CODE}", page.read_text(encoding="utf-8"), re.M)


def shown_output(page, language):
    """Return what a page says that its code prints: the `text` blocks that directly follow a block of that language."""
    pairs = re.findall(rf"^```{language}\n{_CODE}\n```text\n{_CODE}", page.read_text(encoding="utf-8"), re.M)
    return "".join(output for _, output in pairs)


def run(language, code, folder):
    """Run bash or Python code in a folder, and return what it prints. It must not fail."""
    environment = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    if OTHER_BIN:
        assert (BIN / "texturekit").exists(), f"TEXTUREKIT_BIN is {BIN}, which has no texturekit"
        environment.pop("PYTHONPATH", None)
    command = {"bash": ["bash", "-ec"], "python": [BIN / "python" if OTHER_BIN else sys.executable, "-c"]}[language]
    done = subprocess.run([*command, code], cwd=folder, env=environment, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    return done.stdout
