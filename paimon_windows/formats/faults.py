"""Tells a fault of the input from a bug of ours. Only these two are reported as a bad file, or may be skipped.

Both are raised where the episode is not known. A caller that knows it turns them into a `DataError`.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ..errors import PaimonWindowsError, PaimonWindowsWarning
from ..media.images.encoding import decoded


class BadInput(Exception):
    """One of our checks has refused the input. The text is a part of a sentence, which the caller completes."""


class RefusedByLibrary(Exception):
    """The library of a format has failed to read the input. The text is its complaint."""


def complaint(error: BaseException) -> str:
    """What an error says, to be quoted within a sentence."""
    return str(error).rstrip(".") or type(error).__name__


@contextmanager
def library_call() -> Iterator[None]:
    """Surrounds calls into a format's library, and no logic of ours. They report damage by errors of any class."""
    try:
        yield
    except (PaimonWindowsError, PaimonWindowsWarning, MemoryError):
        raise
    except Exception as error:
        raise RefusedByLibrary(complaint(error)) from None


def decoded_picture(image: bytes) -> np.ndarray:
    """`(H, W, C)`, or a `BadInput` if the image is damaged."""
    try:
        return decoded(image)
    except ValueError as fault:
        raise BadInput(str(fault)) from None
