"""Which of the arena's slots the trainer may use for a request.

A batch is read in place, so its slot is free again only when its last tensor is gone. On CUDA that is when the copy to
the device has ended.
"""

from __future__ import annotations

import weakref

import numpy as np

from . import messages
from .arena import Arena, BoardField, Pin, Slot
from .protocol import Reply

SPARE_SLOTS = 16  # for batches that the trainer holds. Further ones are copied out of their slots.


class SlotPool:
    def __init__(self, arena: Arena, pin: Pin | None):
        self._pin = pin
        # The last one that was used is taken first, as its pages are there already.
        self._free = [Slot(arena, number) for number in reversed(range(len(arena.board)))]
        self._lent: set[int] = set()

    @property
    def has_free(self) -> bool:
        return bool(self._free)

    def take(self) -> Slot:
        slot = self._free.pop()
        slot.clear()
        slot.row[: BoardField.EXIT_CODE] = 0
        return slot

    def give_back(self, slot: Slot) -> None:
        self._free.append(slot)

    def give_back_after(self, holder: object, slot: Slot) -> None:
        """Once `holder` is gone."""
        weakref.finalize(holder, _give_back, slot, self._lent, self._free).atexit = False

    def read_reply(self, slot: Slot, is_batch: bool) -> Reply:
        """It gives the slot back, when the reply has no more use for it."""
        is_in_place = is_batch and len(self._lent) < SPARE_SLOTS
        memory = slot.memory(messages.size_of(slot), self._pin if is_in_place else None)
        # All views of a reply's arrays keep the lease alive. Without the memoryview, they would refer to `memory`.
        lease = np.frombuffer(memory.data, np.uint8)
        reply: Reply = messages.read(slot, lease, copies=not is_in_place)
        self._lent.add(slot.number)
        self.give_back_after(lease, slot)
        return reply

    def clear(self) -> None:
        self._free.clear()


def _give_back(slot: Slot, lent: set[int], free: list[Slot]) -> None:
    """Not a method, since a batch that the user keeps would then keep the whole pool alive."""
    lent.discard(slot.number)
    free.append(slot)
