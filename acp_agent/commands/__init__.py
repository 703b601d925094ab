"""What a command line does. Nothing is run here.

`programs.py` is the table of programs, and `analysis.py` the one analysis of a line.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from acp_agent.workspace.roots import Roots

if TYPE_CHECKING:
    from acp_agent.commands.analysis import Analysis


def analyze(line: str, start: Path, roots: Roots, environ: Mapping[str, str], checks: Sequence[str] = ()) -> "Analysis":
    """Blocks. The first call loads the package and its parser, which the first prompt does not need."""
    from acp_agent.commands.analysis import Analysis

    return Analysis(line, start, roots, environ, checks).unrolled_if_read_only()
