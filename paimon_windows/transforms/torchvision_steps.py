"""Makes a bare torchvision transform right for a batch of windows.

Left to itself, it would draw once for the whole batch, and take the first tensor of a dict, a key, for the picture.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import torch
from torch import nn

from ..device.copies import map_nested_tensors
from ..errors import ArgumentError
from . import torchvision_classes as classes
from .per_window import PerWindow
from .window_by_window import leaves_of, window_by_window

Function = Callable[[Any], Any]


def for_batches(function: Function) -> Function:
    """A function of a batch that draws for each window. Anything but torchvision's transforms comes back as it is."""
    if not classes.is_random_torchvision(function):
        return _adapted(function)
    if "ToPILImage" in classes.names_within([function]):  # which takes only a single picture
        return PerWindow(function)
    parts: list[Function] = []
    for takes_batch, steps in _runs(function):
        adapt = _for_whole_batch if takes_batch else _adapted
        in_turn = partial(_in_turn, [adapt(step) for step in steps])
        if not takes_batch and any(map(classes.is_random_torchvision, steps)):
            parts.append(partial(window_by_window, in_turn))
        else:
            parts.append(in_turn)
    return partial(_in_turn, parts)


def _runs(function: Function) -> Iterator[tuple[bool, list[Function]]]:
    """The steps of a transform, in runs that need the whole batch and runs that do not."""
    steps = list(_steps(function))
    places = range(len(steps))
    takes_batch = [_needs_batch(steps[at], steps[at + 1 :]) for at in places]
    for key, run in groupby(places, key=takes_batch.__getitem__):
        yield key, [steps[at] for at in run]


def _steps(function: Any) -> Iterator[Any]:
    """Those of nested chains."""
    if classes.is_chain(function):
        for member in classes.members_of(function):
            yield from _steps(member)
    else:
        yield function


def _needs_batch(step: Any, later_steps: Sequence[Any]) -> bool:
    # The user's own functions and layers may mix windows, and get the batch wherever else they stand.
    if not classes.names_of(step) or classes.own_name(step) == "Lambda":
        return True
    names = classes.names_within([step])
    if names & classes.MIXES_WINDOWS:
        return True
    # A batch has one size. So each window can draw its own only if they are all made alike again.
    if names & classes.DRAWS_A_SIZE and not classes.names_within([step, *later_steps]) & classes.SETS_THE_SIZE:
        return True
    # A module with weights may take statistics of the batch.
    return any(isinstance(each, nn.Module) and list(each.parameters()) for each in classes.all_within(step))


def _for_whole_batch(step: Function) -> Function:
    """A choice such as between `MixUp` and `RandomErasing` is made once, but the latter still draws for each window."""
    if classes.members_of(step):
        return _with_members(step, for_batches)
    return _adapted(step)


def _adapted(function: Function) -> Function:
    """The same transform, for frames with any axes in front, and for a dict that begins with its keys."""
    if classes.members_of(function):
        return _with_members(function, _adapted)
    if classes.draws_for_each_frame(function):
        return partial(_alike_on_each_frame, function)
    if classes.takes_four_axes(function):
        return partial(_on_four_axes, function)
    if classes.takes_first_tensor_for_picture(function):
        return partial(_on_the_pictures, function)
    return function


def _with_members(container: Any, change: Callable[[Function], Function]) -> Any:
    """A copy that calls the changed members. The user's own stays as it is."""
    members = classes.members_of(container)
    changed = list(map(change, members))
    is_subclass = not classes.is_chain(container) and classes.own_name(container) is None
    if changed == members or is_subclass:  # which may do more with its members than call them
        return container
    if classes.is_chain(container):
        return partial(_in_turn, changed)
    twin = copy.copy(container)
    vars(twin)["transforms"] = changed
    return twin


def _in_turn(steps: Sequence[Function], batch: Any) -> Any:
    for step in steps:
        batch = step(batch)
    return batch


def _on_four_axes(function: Function, x: Any) -> Any:
    if not isinstance(x, torch.Tensor) or x.ndim <= 4:
        return function(x)
    return map_nested_tensors(lambda result: result.unflatten(0, x.shape[:-3]), function(x.flatten(0, -4)))


def _alike_on_each_frame(function: Function, x: Any) -> Any:
    if not isinstance(x, torch.Tensor) or x.ndim <= 4:
        return function(x)
    *frames, last = x.flatten(0, -4)
    results = []
    for frame in frames:
        with torch.random.fork_rng([x.device] if x.is_cuda else []):
            results.append(function(frame))
    results.append(function(last))  # which moves the generators on, for the steps that follow
    return torch.stack(results).unflatten(0, x.shape[:-3])


def _on_the_pictures(function: Function, batch: Any) -> Any:
    """Puts the column of pictures first, unless the user has marked one, or has put one there."""
    if type(batch) is not dict:
        return function(batch)
    tensors = [leaf for leaf in leaves_of(batch) if isinstance(leaf, torch.Tensor)]
    is_marked = any(type(each).__name__ in ("Image", "Video") for each in tensors)
    first = next((each for each in tensors if type(each) is torch.Tensor), None)
    pictures = [name for name, value in batch.items() if type(value) is torch.Tensor and value.ndim >= 4]
    if is_marked or first is None or first.ndim >= 3 or not pictures:
        return function(batch)
    if len(pictures) > 1:
        name = type(function).__name__
        raise ArgumentError(
            f"{name} is a step of the whole batch, where torchvision changes only one of {pictures}.",
            remedy=(
                f"Name the columns, as in {{{pictures[0]!r}: transform, {pictures[1]!r}: transform}}, which share "
                "their draws, or wrap them in tv_tensors.Video or tv_tensors.Mask in an earlier step."
            ),
        )
    result = function({pictures[0]: None} | batch)
    return {name: result[name] for name in batch}
