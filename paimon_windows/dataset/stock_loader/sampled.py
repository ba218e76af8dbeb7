"""The former interface of `requests.py` and `draws.py`, until `base.py` has moved to those."""

from typing import Any

from .draws import draws_of
from .indices import origin_in
from .requests import _marked, _require_versions_of_run, _versions_under

__all__ = ["are_sampled", "draws_of", "mark_sampled", "versions_under"]


def are_sampled(indices: Any) -> bool:
    return origin_in(indices) is not None


def mark_sampled(values: Any, index: Any) -> Any:
    return _marked(values, index.origin, index.slot)


def versions_under(origin: Any, reader: Any) -> Any:
    _require_versions_of_run(origin, reader)
    return _versions_under(origin, reader)
