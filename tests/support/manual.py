"""The examples of docs/trainers.md, for the tests that run them."""

import re

from tests.support.programs import ROOT


def example(first_line):
    blocks = re.findall(r"^```py\w*\n(.*?)^```", (ROOT / "docs" / "trainers.md").read_text(), re.DOTALL | re.MULTILINE)
    (block,) = (block for block in blocks if block.startswith(f"{first_line}\n"))
    return block
