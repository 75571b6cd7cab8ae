"""Draws the pictures of docs/guarantees.md, by running the code on that page.

python examples/theory_pictures.py
"""

import re
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "guarantees.md"
BLOCK_AND_PICTURE = re.compile(r"^```python\n(.*?)^```\s*(?:!\[.*?\]\((.*?)\))?", re.MULTILINE | re.DOTALL)

namespace = {}
for block, picture in BLOCK_AND_PICTURE.findall(PAGE.read_text(encoding="utf-8")):
    exec(block, namespace)
    if picture:
        namespace["figure"].savefig(PAGE.parent / picture, dpi=90)
        print(picture)
