"""Refuses a shuffled loop that would train on the same few batches for ever.

A pass that is broken off leaves the loader in its epoch, so that the next pass gives the same batches. Going on to
the next epoch instead would make the order depend on breaks that no saved state knows of.
"""

from __future__ import annotations

import torch

from ..errors import ArgumentError

# So many passes in a row may be broken off: those of several batches, and looks at the first batch alone.
_MOST_LOOPS = 3
_MOST_LOOKS = 100


class Restarts:
    """Counts the passes that began in the same epoch, without the program having asked for that epoch."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._epoch: int | None = None
        self._loops = 0
        self._looks = 0

    def before_pass(self, epoch: int, batches_of_last_pass: int) -> None:
        is_evaluating = not torch.is_grad_enabled()
        if epoch != self._epoch or is_evaluating:
            self.forget()
        elif batches_of_last_pass > 1:
            self._loops += 1
        else:
            self._looks += batches_of_last_pass
        self._epoch = epoch
        if self._loops >= _MOST_LOOPS or self._looks >= _MOST_LOOKS:
            raise ArgumentError(
                f"Epoch {epoch} keeps starting over with the same batches, because each loop over it is broken off.",
                remedy=(
                    f"Call set_epoch before each loop: with a new number for other batches, or with {epoch} for the "
                    "same ones."
                ),
            )
