"""The new kind of term of docs/architecture.md, run from the page itself in a process of its own."""

import io
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

PAGE = Path(__file__).parents[2] / "docs" / "architecture.md"
COMMAND = """
from descend.modelling import design
from descend.modelling.options import KINDS, Kind
design.__path__.append(".")
KINDS.update({{{line}}})
from descend.cli import main
main()
"""


def test_one_file_and_one_line_give_a_flag_and_a_stored_model(tmp_path):
    section = PAGE.read_text(encoding="utf-8").partition("## Add a kind of term")[2]
    (tmp_path / "square.py").write_text(re.search(r"```py\n(.*?)```", section, re.DOTALL)[1])
    program = COMMAND.format(line=re.search(r'`("square": .*?)`', section)[1])
    x = np.linspace(-2, 3, 30)
    pd.DataFrame({"x": x, "y": 1 + 4 * x**2}).to_csv(tmp_path / "t.csv", index=False)
    for arguments in (
        "fit t.csv --square x -o model",
        "predict model t.csv -o out.csv",
        "show model --effects x --csv",
    ):
        shown = subprocess.check_output([sys.executable, "-c", program, *arguments.split()], cwd=tmp_path)
    effects = pd.read_csv(io.BytesIO(shown))
    np.testing.assert_allclose(effects.effect, 4 * (effects.value**2 - x.mean() ** 2), atol=1e-9)
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out.csv").prediction, 1 + 4 * x**2)
