"""A recording with a label, stored frames, and a derived column of each kind."""

import numpy as np
import torch

import paimon_windows as pw
from paimon_windows.table.derived_columns import DerivedValues
from paimon_windows.writing.derived.columns import stored_type
from paimon_windows.writing.derived.landing import Landing
from tests.support.derived import computed_for, opened, store_frames
from tests.support.episodes import record
from tests.support.tables import encode, noise

SMALL = pw.EncodedImage(size=(8, 8), quality=90)
STORED = "top_8x8_q90"
DERIVED = {  # the last three are BLOBs
    "score": ("float16", ()),
    "cluster": ("uint8", ()),
    "is_idle": ("bool", ()),
    "caption": ("string", ()),
    "corners": ("bfloat16", (2, 3)),
    "mask": ("uint8", (12, 16)),
    "image_embedding": ("float16", (80,)),
    "latent": ("bfloat16", (70,)),
}


def derived_value(name, episode, frame):
    """Every dtype holds it exactly. A mask's bytes start as those of a TIFF do."""
    dtype, shape = DERIVED[name]
    if dtype == "string":
        return f"{episode}.{frame}"
    values = (np.arange(np.prod(shape, dtype=int)) // 2 * (episode + 1) + frame) % 32 + 73
    if dtype == "bool":
        values = values % 2 == 0
    return values.reshape(shape) / 4 if "float" in dtype else values.reshape(shape)


def table_with_every_column(folder):
    """Of three episodes with three frames. The last has only what was recorded, in the same files as the others."""
    table = folder / "robots.db" / "arm"
    record(table, range(3), commit_every=3)
    pw.set_labels(table, {"episode_index": [0, 1], "success": [True, False]})
    store_frames(table, "top", SMALL, episodes=[0, 1])
    kinds = DERIVED | {"thumbnail": ("bytes", ())}
    wanted = {name: DerivedValues(*kind, ("top",), {}, "v1") for name, kind in kinds.items()}

    def stored_value(name, episode, frame):
        if name == "thumbnail":
            return encode(noise(frame))
        value = np.asarray(derived_value(name, episode, frame))
        if stored_type(wanted[name]) != "large_binary":
            return value.tolist()
        return torch.tensor(value).to(getattr(torch, wanted[name].dtype)).view(torch.uint8).numpy().tobytes()

    latest = opened(table)
    Landing(latest, wanted).land(computed_for(latest, wanted, stored_value, [0, 1]))
    return table
