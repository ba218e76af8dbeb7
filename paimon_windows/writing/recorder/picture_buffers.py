"""Memory for the copies that `add_frame` makes of one camera's pictures.

Fresh memory takes five times as long to fill. And NumPy's own copy lets go of the interpreter's lock, which the thread
of an upload would then keep for 5 ms.
"""

from __future__ import annotations

import weakref

import numpy as np

_FIRST_BUFFERS = 8  # more are made only if an encoder falls so far behind


class PictureBuffers:
    def __init__(self) -> None:
        self._free: dict[int, list[bytearray]] = {}  # by their size

    def copy_of(self, picture: np.ndarray) -> np.ndarray:
        """Its memory is used again once nothing refers to it."""
        size = picture.nbytes
        if size not in self._free:
            self._free = {size: [bytearray(size) for _ in range(_FIRST_BUFFERS)]}
        free = self._free[size]
        buffer = free.pop() if free else bytearray(size)
        copy = np.ndarray(picture.shape, picture.dtype, buffer)
        weakref.finalize(copy, free.append, buffer)
        if picture.flags.c_contiguous and size:
            memoryview(buffer)[:] = picture.data.cast("B")
        else:
            copy[:] = picture
        return copy
