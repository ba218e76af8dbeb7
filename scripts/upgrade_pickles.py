"""Makes a file of `torch.save` load again that holds datasets, loaders or sources of an earlier release.

    python scripts/upgrade_pickles.py old.ckpt new.ckpt

Those become None. Weights, a loader's state, transforms and the classes in `KEPT` stay. Loading a pickle runs its code,
so give it only files of your own.
"""

import pickle
import sys
import types

import torch

import paimon_windows as pw

KEPT = ("Statistics", "Cache", "EncodedImage", "RawArray", "Ragged")


class Dropped:  # stands for a dataset, a loader or a Source, and is saved as None
    def __init__(self, *arguments):
        pass

    def __setstate__(self, state):
        pass

    def __reduce__(self):
        return type(None), ()


class Unpickler(pickle.Unpickler):
    def find_class(self, module, name):
        if module.startswith("paimon_windows.") and not module.startswith("paimon_windows.transforms."):
            return getattr(pw, name) if name in KEPT else Dropped
        return super().find_class(module, name)


old_file, new_file = sys.argv[1:]
reader = types.SimpleNamespace(Unpickler=Unpickler, __name__="pickle")
torch.save(torch.load(old_file, pickle_module=reader, weights_only=False), new_file)
