"""The examples in the docs. Each opens with a comment that gives its file's name."""

import re
from pathlib import Path

_PAGES = "".join(page.read_text(encoding="utf-8") for page in (Path(__file__).parents[2] / "docs").glob("*.md"))
EXAMPLES = {name: code for code, name in re.findall(r"^```python\n(# (\S+\.py)\n.*?)^```$", _PAGES, re.M | re.S)}
