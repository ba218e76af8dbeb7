"""The manual's whole programs, for the tests that run them."""

import re

from tests.support.programs import ROOT


def example(first_line, page="trainers.md"):
    blocks = re.findall(r"^```py\w*\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.DOTALL | re.MULTILINE)
    (block,) = (block for block in blocks if block.startswith(f"{first_line}\n"))
    return block
