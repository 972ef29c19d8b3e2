"""The manual's examples run as they are written."""

import importlib.util
import pathlib
import re
import subprocess
import sys

import pytest
from conftest import LONG, need

DOCS = pathlib.Path(__file__).parents[3] / "docs"
EXAMPLES = [
    pytest.param(source, id=f"{page.name}-{number}")
    for page in sorted(DOCS.glob("*.md"))
    for number, source in enumerate(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
]


@pytest.mark.parametrize("source", EXAMPLES)
def test_an_example_runs(source):
    if "import torch" in source:
        need("torch", importlib.util.find_spec("torch"))
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, timeout=LONG)
    assert done.returncode == 0, done.stderr
