"""What a table notes of a call of `derive`, by which a later call is known to compute the same."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from ..dataset.columns.encoded_image import EncodedImage
from ..errors import ArgumentError

_LONGEST_VERSION = 10_000


def recipe_of(columns: Sequence[str], decode: Mapping[str, object], version: object) -> dict[str, Any]:
    """Some fields of `DerivedValues`, as they come back from a description."""
    if not isinstance(version, str) or len(version) > _LONGEST_VERSION or not version.isprintable():
        raise ArgumentError(
            f"version must be a line of up to {_LONGEST_VERSION:,} characters, not {version!r:.60}.",
            remedy='Name the model, as in version="dinov2-small".',
        )
    noted = {column: _plain(decoder) for column, decoder in decode.items()}
    usual = _plain(EncodedImage())
    return {
        "columns": tuple(sorted(columns)),
        "decode": {column: decoder for column, decoder in noted.items() if decoder != usual},
        "version": version,
    }


def _plain(value: object) -> Any:
    """As JSON data that is the same in every run. Of a function, only the name is known."""
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, float | np.generic | np.dtype | torch.dtype):
        return str(value).removeprefix("torch.")
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {type(value).__name__: _chosen_options(value)}
    return getattr(value, "__name__", type(value).__name__)


def _chosen_options(decoder: Any) -> dict[str, Any]:
    """Without the defaults, so that an option of a later release changes nothing."""
    options = {}
    for field in dataclasses.fields(decoder):
        value = _plain(getattr(decoder, field.name))
        changes_no_pixel = field.name == "on_corrupt"
        if value != _plain(field.default) and not changes_no_pixel:
            options[field.name] = value
    return options
