"""The examples in docs/extending.md. Each opens with a comment that gives its file's name."""

import re
from pathlib import Path

_PAGE = (Path(__file__).parents[2] / "docs" / "extending.md").read_text(encoding="utf-8")
EXAMPLES = {name: code for code, name in re.findall(r"^```python\n(# (\S+\.py)\n.*?)^```$", _PAGE, re.M | re.S)}
