"""The means, deviations and fill values of a transform."""

from __future__ import annotations

from typing import Any

import torch

from ..errors import ArgumentError


class Constant:
    """Finite numbers in float64, with a copy for each device and dtype that asks."""

    def __init__(self, name: str, value: Any):
        try:
            self.values = torch.as_tensor(value, dtype=torch.float64, device="cpu").detach().clone()
        except (TypeError, ValueError, RuntimeError):
            raise ArgumentError(
                f"{name} must be a number or a sequence of numbers, not {value!r}.",
                remedy="Give one number, or one for each component.",
            ) from None
        if not self.values.numel() or not self.values.isfinite().all():
            raise ArgumentError(
                f"{name} must be finite numbers, not {value!r}.", remedy="Give at least one, and no NaN or infinity."
            )
        self.name = name
        self._copies: dict[tuple[torch.device, torch.dtype], torch.Tensor] = {}

    def like(self, x: torch.Tensor) -> torch.Tensor:
        if (x.device, x.dtype) not in self._copies:
            self._copies[x.device, x.dtype] = self.values.to(x.dtype).to(x.device)
        return self._copies[x.device, x.dtype]

    def __reduce__(self) -> tuple[Any, ...]:
        return Constant, (self.name, self.values.tolist())

    def __repr__(self) -> str:
        return repr(self.values.tolist())


def working_dtype(source: torch.dtype, target: torch.dtype) -> torch.dtype:
    """float32, unless that would round the input or the result."""
    if source.is_floating_point:
        is_wide = source.itemsize > 4
    else:
        is_wide = source.itemsize > 2
    if is_wide or target == torch.float64:
        return torch.float64
    return torch.float32
