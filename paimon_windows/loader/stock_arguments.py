"""What to write in place of each argument of torch's `DataLoader` that a `WindowLoader` does not take."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import ParamSpec

from ..errors import ArgumentError

P = ParamSpec("P")

_PINNED = 'Pass device="cuda" instead: batches then go through pinned memory, and arrive on the GPU.'
_OWN_ORDER = (
    "Leave it out: the loader divides the windows among the ranks by itself. Choose the order with shuffle=, how often "
    "a window comes with the dataset's weights=, and a part of the data with Source(episodes=...) or anchors=."
)
REMEDIES = {
    "sampler": _OWN_ORDER,
    "batch_sampler": _OWN_ORDER,
    "collate_fn": (
        "Batches are read whole. Give the dataset a transform= from a batch to a batch, in InWorkers(...) if it is to "
        "run in the workers."
    ),
    "pin_memory": _PINNED,
    "pin_memory_device": _PINNED,
    "timeout": "Give the storage a limit with Source(..., timeout=seconds).",
    "worker_init_fn": (
        "Leave it out: random transforms are seeded from seed= for each batch. Set anything else up in the first call "
        "of an InWorkers step."
    ),
    "multiprocessing_context": 'Choose worker_type="process" or "thread". Processes come from a fresh interpreter.',
    "generator": "Pass seed=, an integer, which decides the order and the random transforms.",
    "prefetch_factor": "Leave it out: each worker reads two to four batches ahead. For more, raise num_workers.",
    "persistent_workers": "Leave it out: worker processes live as long as the loader, or until its close().",
    "in_order": "Leave it out: batches always come in order, or no resume would be exact.",
}


def refusing_stock_arguments(constructor: Callable[P, None]) -> Callable[P, None]:
    """A decorator, so that the signature shows only the arguments that are taken."""

    @functools.wraps(constructor)
    def checked(*arguments: P.args, **options: P.kwargs) -> None:
        refused = [name for name in options if name in REMEDIES]
        if refused:
            first, *others = refused
            lines = [REMEDIES[first]]
            lines += [f"A WindowLoader takes no {name}=. {REMEDIES[name]}" for name in others]
            raise ArgumentError(f"A WindowLoader takes no {first}=.", remedy="\n".join(lines))
        constructor(*arguments, **options)

    return checked
