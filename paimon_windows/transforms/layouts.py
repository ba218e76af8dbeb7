"""The axes of a sample: frames, channels, depth, height and width, in some order."""

from __future__ import annotations

from typing import Any

import torch

from ..errors import ArgumentError

LAYOUTS = ("HWC", "CHW", "DHWC", "CDHW", "FHWC", "FCHW", "CFHW", "FDHWC", "FCDHW", "CFDHW")


def parse_layout(name: str, layout: Any) -> str:
    spelled = layout
    if isinstance(layout, str):
        spelled = layout.upper().replace("T", "F")
    if spelled not in LAYOUTS:
        raise ArgumentError(
            f"{name}={layout!r} is not supported.", remedy=f"The layouts are {', '.join(LAYOUTS)}; T may stand for F."
        )
    return str(spelled)


def axis_of(name: str, layout: str) -> int:
    """Where that axis is in a batch, which has the windows in front."""
    return 1 + layout.index(name)


def rearranged(x: torch.Tensor, layout: str, wanted: str) -> torch.Tensor:
    """A view of a batch in another layout. An axis that only `wanted` has gets the length 1."""
    for name in wanted:
        if name not in layout:
            x = x.unsqueeze(-1)
            layout += name
    return x.permute(0, *(axis_of(name, layout) for name in wanted))
