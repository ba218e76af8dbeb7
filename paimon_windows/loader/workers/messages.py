"""Python values in a slot of the arena. Large arrays and tensors lie beside the pickle, and are read in place."""

from __future__ import annotations

import io
import pickle
from typing import Any

import cloudpickle
import numpy as np
import torch

from ...runtime.device.buffers import SMALL_BYTES
from ...table.storage.location import Location
from .arena import Field, Slot


class _Pickler(cloudpickle.Pickler):
    """cloudpickle carries lambdas, closures and the classes of a script or a notebook."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Location):
            return value.reduce_with_secrets()
        is_plain = type(value) is torch.Tensor and value.is_cpu and value.layout == torch.strided
        if not is_plain or value.requires_grad or value.is_quantized or not value.numel():
            return super().reducer_override(value)
        # In its order in memory, so that frames with their channels last stay where they are.
        axes = sorted(range(value.ndim), key=value.stride().__getitem__, reverse=True)
        stored = value.resolve_conj().resolve_neg().permute(axes).contiguous()
        data = stored.as_strided((stored.numel(),), (1,)).view(torch.uint8).numpy()
        strides = tuple(stored.stride(axes.index(axis)) for axis in range(value.ndim))
        return _tensor, (pickle.PickleBuffer(data), value.dtype, tuple(value.shape), strides)


def _tensor(data: Any, dtype: torch.dtype, shape: tuple[int, ...], strides: tuple[int, ...]) -> torch.Tensor:
    return torch.frombuffer(data, dtype=dtype).as_strided(shape, strides)


def write(slot: Slot, value: Any, least_in_place: int = SMALL_BYTES) -> None:
    """Arrays that were allocated in the slot stay where they are. Those under `least_in_place` bytes are pickled."""
    places: list[tuple[int, int]] = []

    def is_pickled(buffer: pickle.PickleBuffer) -> bool:
        data = np.frombuffer(buffer.raw(), np.uint8)
        if len(data) < least_in_place:
            return True
        if (start := slot.start_of(data)) is None:
            start, room = slot.take(len(data))
            room[:] = data
        places.append((start, start + len(data)))
        return False

    _Pickler(body := io.BytesIO(), 5, is_pickled).dump(value)
    write_plain(slot, (places, body.getvalue()))


def write_plain(slot: Slot, value: Any) -> None:
    """Quicker, for a small value with no tensor or function of the user's."""
    data = pickle.dumps(value, 5)
    start, room = slot.take(len(data))
    room.data[:] = data
    slot.row[Field.MESSAGE_START], slot.row[Field.MESSAGE_STOP] = start, slot.used


def size_of(slot: Slot) -> int:
    return int(slot.row[Field.MESSAGE_STOP])


def read_plain(slot: Slot) -> Any:
    stop = size_of(slot)
    return pickle.loads(slot.memory(stop).data[slot.row[Field.MESSAGE_START] : stop])


def read(slot: Slot, memory: np.ndarray, copies: bool = False) -> Any:
    """The slot's message, from its `memory`. Unless it `copies`, the large arrays refer to that."""
    places, body = pickle.loads(memory.data[slot.row[Field.MESSAGE_START] : size_of(slot)])
    buffers = [memory[start:stop].copy() if copies else memory[start:stop] for start, stop in places]
    return pickle.loads(body, buffers=buffers)
