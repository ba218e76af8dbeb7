"""What is known of torchvision's transforms. It goes by the names of their classes, so torchvision is not imported."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from torch import nn

_PACKAGE = "torchvision.transforms."
_V1_MODULES = (_PACKAGE + "transforms", _PACKAGE + "autoaugment")

_NOT_OF_PICTURES = {
    *("Identity", "Lambda", "ToPureTensor", "SanitizeBoundingBoxes", "SanitizeKeyPoints"),
    *("ClampBoundingBoxes", "ClampKeyPoints", "ConvertBoundingBoxFormat", "SetClampingMode"),
}
# These draw nothing, and so take the whole batch, which is quicker. Any other class is taken to be random.
FIXED = _NOT_OF_PICTURES | {
    *("CenterCrop", "FiveCrop", "TenCrop", "Pad", "Resize", "UniformTemporalSubsample"),
    *("Grayscale", "RGB", "Normalize", "LinearTransformation"),
    *("ConvertImageDtype", "ToDtype", "ToImage", "ToTensor", "PILToTensor"),
    *("ImageClassification", "ObjectDetection", "OpticalFlow", "SemanticSegmentation", "VideoClassification"),
}
MIXES_WINDOWS = {"CutMix", "MixUp"}
DRAWS_A_SIZE = {"RandomResize", "RandomShortestSize", "RandomZoomOut", "ScaleJitter"}
SETS_THE_SIZE = {"CenterCrop", "FiveCrop", "TenCrop", "RandomCrop", "RandomResizedCrop", "Resize"}


def own_name(function: Any) -> str | None:
    """The name of its class, if that is torchvision's own and no subclass."""
    kind = type(function)
    if kind.__module__.startswith(_PACKAGE):
        return kind.__name__
    return None


def names_of(function: Any) -> set[str]:
    """Those of torchvision's classes that it is an instance of."""
    return {kind.__name__ for kind in type(function).__mro__ if kind.__module__.startswith(_PACKAGE)}


def names_within(functions: Sequence[Any]) -> set[str]:
    return {name for function in functions for each in all_within(function) for name in names_of(each)}


def is_chain(function: Any) -> bool:
    """Whether it does nothing but call its members in turn. A subclass may do more."""
    return own_name(function) == "Compose" or type(function) is nn.Sequential


def members_of(function: Any) -> list[Any]:
    """What a chain, a `RandomApply`, a `RandomChoice` or a `RandomOrder` calls."""
    if type(function) is nn.Sequential:
        return list(function)
    if not names_of(function):
        return []
    members = getattr(function, "transforms", None)
    if isinstance(members, Sequence | nn.ModuleList):
        return list(members)
    return []


def all_within(function: Any) -> Iterator[Any]:
    return chain([function], *map(all_within, members_of(function)))


def is_random_torchvision(function: Any) -> bool:
    """Whether it is a random torchvision transform, or a `Compose` or `nn.Sequential` with one in it."""
    if is_chain(function):
        return any(map(is_random_torchvision, members_of(function)))
    return bool(names_of(function)) and own_name(function) not in FIXED  # a subclass of a fixed one may draw


def takes_four_axes(function: Any) -> bool:
    """Many of the v1 transforms fail on more than one axis before `(C, H, W)`."""
    is_v1 = type(function).__module__ in _V1_MODULES and own_name(function) != "Lambda"
    return is_v1 or own_name(function) == "ImageClassification"


def draws_for_each_frame(function: Any) -> bool:
    """v1's `AugMix` takes the frames for a batch, and weighs its chains anew for each."""
    return takes_four_axes(function) and own_name(function) == "AugMix"


def takes_first_tensor_for_picture(function: Any) -> bool:
    """As the v2 transforms do with a dict, unless a subclass goes through that itself."""
    if "Transform" not in names_of(function) or own_name(function) in _NOT_OF_PICTURES:
        return False
    return bool(type(function).forward.__module__.startswith(_PACKAGE))
