import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
EXAMPLES = [
    pytest.param(block.removeprefix("python\n"), id=page.name)
    for page in sorted([ROOT / "README.md", *ROOT.glob("docs/*.md")])
    for block in page.read_text().split("```")[1::2]
    if block.startswith("python\n")
]


@pytest.mark.parametrize("example", EXAMPLES)
def test_the_example_runs(example, client, tmp_path):
    (tmp_path / "example.py").write_text(example)
    assert subprocess.run([sys.executable, "example.py"], cwd=tmp_path).returncode == 0
