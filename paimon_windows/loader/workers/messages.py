"""Python values in a slot of the arena. Large arrays and tensors lie beside the pickle, and are read in place."""

from __future__ import annotations

import io
import pickle
from typing import Any

import cloudpickle
import numpy as np
import torch

from ...device.buffers import SMALL_BYTES
from ...table.storage.location import Location
from .arena import BoardField, Slot


class _Pickler(cloudpickle.Pickler):
    """cloudpickle carries lambdas, closures and the classes of a script or a notebook."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Location):
            return value.reduce_with_secrets()
        if _is_plain_tensor(value):
            return _reduce_tensor(value)
        return super().reducer_override(value)


def _is_plain_tensor(value: object) -> bool:
    """Whether it is no more than bytes in this process's memory."""
    if type(value) is not torch.Tensor or not value.is_cpu or value.layout != torch.strided:
        return False
    return not value.requires_grad and not value.is_quantized and value.numel() > 0


def _reduce_tensor(tensor: torch.Tensor) -> tuple[Any, ...]:
    """In its order in memory, so that frames with their channels last stay where they are."""
    axes = sorted(range(tensor.ndim), key=tensor.stride().__getitem__, reverse=True)
    stored = tensor.resolve_conj().resolve_neg().permute(axes).contiguous()
    flat = stored.as_strided((stored.numel(),), (1,))
    data = flat.view(torch.uint8).numpy()
    strides = tuple(stored.stride(axes.index(axis)) for axis in range(tensor.ndim))
    return _tensor, (pickle.PickleBuffer(data.data), tensor.dtype, tuple(tensor.shape), strides)


def _tensor(
    data: np.ndarray | bytearray, dtype: torch.dtype, shape: tuple[int, ...], strides: tuple[int, ...]
) -> torch.Tensor:
    return torch.frombuffer(data, dtype=dtype).as_strided(shape, strides)


def write(slot: Slot, value: object, least_in_place: int = SMALL_BYTES) -> None:
    """Arrays that were allocated in the slot stay where they are. Those under `least_in_place` bytes are pickled."""
    places: list[tuple[int, int]] = []

    def is_pickled(buffer: pickle.PickleBuffer) -> bool:
        data = np.frombuffer(buffer.raw(), np.uint8)
        if len(data) < least_in_place:
            return True
        start = slot.start_of(data)
        if start is None:
            start, room = slot.take(len(data))
            room[:] = data
        places.append((start, start + len(data)))
        return False

    body = io.BytesIO()
    _Pickler(body, protocol=5, buffer_callback=is_pickled).dump(value)
    write_plain(slot, (places, body.getvalue()))


def write_plain(slot: Slot, value: object) -> None:
    """Quicker, for a small value with no tensor or function of the user's."""
    data = pickle.dumps(value, 5)
    start, room = slot.take(len(data))
    room.data[:] = data
    slot.row[BoardField.MESSAGE_START] = start
    slot.row[BoardField.MESSAGE_STOP] = slot.used


def size_of(slot: Slot) -> int:
    return int(slot.row[BoardField.MESSAGE_STOP])


def read_plain(slot: Slot) -> Any:
    return _unpickled(slot, slot.memory(size_of(slot)))


def _unpickled(slot: Slot, memory: np.ndarray) -> Any:
    start = slot.row[BoardField.MESSAGE_START]
    return pickle.loads(memory.data[start : size_of(slot)])


def read(slot: Slot, memory: np.ndarray, copies: bool = False) -> Any:
    """The slot's message, from its `memory`. Unless it `copies`, the large arrays refer to that."""
    places, body = _unpickled(slot, memory)
    buffers = [memory[start:stop] for start, stop in places]
    if copies:
        buffers = [buffer.copy() for buffer in buffers]
    return pickle.loads(body, buffers=buffers)
