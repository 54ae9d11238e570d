"""The pages of the manual, and the code samples in them."""

import os
import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("BUILD", SOURCE / "build"))
CHAPTERS = sorted((SOURCE / "docs").glob("*.md"))
PAGES = [*sorted(SOURCE.glob("*.md")), *CHAPTERS]
FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Sample:
    place: str
    language: str
    text: str


def samples():
    """A block without a language is a program's output."""
    for page in PAGES:
        text = page.read_text()
        for block in FENCE.finditer(text):
            line = text.count("\n", 0, block.start()) + 1
            yield Sample(f"{page.name}:{line}", block[2], textwrap.dedent(block[3]))
