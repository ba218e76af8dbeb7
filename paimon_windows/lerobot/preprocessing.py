"""Fits a policy and its preprocessor to a run's small frames and added columns."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from lerobot.configs import PolicyFeature
from lerobot.processor import DataProcessorPipeline, ProcessorStep, RenameObservationsProcessorStep, TransitionKey
from lerobot.utils.feature_utils import dataset_to_policy_features

from ..formats.lerobot.processor import RecordedSizes, SmallFramesStep
from ..plan.spec import DATASET_INDEX
from .compatibility import changed
from .description import Description

Transition = dict[TransitionKey, Any]

logger = logging.getLogger("paimon_windows")


def accept_own_step() -> None:
    """LeRobot imports the class of a saved step only with `trust_remote_code`. This one the user has imported."""
    resolve = getattr(DataProcessorPipeline, "_resolve_step_class", None)
    if resolve is None:
        raise changed("a pipeline has no _resolve_step_class")
    own_path = f"{SmallFramesStep.__module__}.{SmallFramesStep.__name__}"

    def resolved(step_entry: Mapping[str, Any], *arguments: object, **named: object) -> tuple[type, str]:
        if step_entry.get("class") == own_path:
            return SmallFramesStep, SmallFramesStep.__name__
        return resolve(step_entry, *arguments, **named)

    DataProcessorPipeline._resolve_step_class = staticmethod(resolved)


def fit_input_features(
    input_features: dict[str, PolicyFeature], description: Description, renamed: Mapping[str, str]
) -> None:
    """A pretrained policy brings the shapes of its former frames, and LeRobot leaves those as they are."""
    if description.small is None:
        return
    features = dataset_to_policy_features(description.info["features"])
    for camera in description.colour_cameras:
        name = renamed.get(camera, camera)
        if name in input_features:
            input_features[name] = PolicyFeature(features[camera].type, tuple(features[camera].shape))


def fit_preprocessor(
    preprocessor: DataProcessorPipeline, tables: Sequence[Description], renamed: Mapping[str, str]
) -> None:
    description = tables[0]  # whose names the batches have
    small = description.small
    if small is not None:
        cameras = [renamed.get(camera, camera) for camera in description.colour_cameras]
        step = SmallFramesStep(cameras, list(small.size or ()) or None, small.quality, _recorded_sizes(tables, renamed))
        preprocessor.steps = _with_step(preprocessor.steps, step)
        logger.info(
            "The saved policy treats a robot's frames as this run's are. To load it there, install paimon_windows, "
            "and pass --policy.trust_remote_code=true."
        )
    else:
        _fit_inherited_step(preprocessor.steps, _recorded_sizes(tables, renamed))
    extras = [renamed.get(name, name) for table in tables for name in table.added_extras]
    if len(tables) > 1:
        extras.append(DATASET_INDEX)
    if extras:
        preprocessor.to_transition = partial(_with_extras, preprocessor.to_transition, extras)


def _recorded_sizes(tables: Sequence[Description], renamed: Mapping[str, str]) -> RecordedSizes:
    sizes: RecordedSizes = {}
    for table in tables:
        for camera, size in table.recorded_sizes.items():
            sizes.setdefault(renamed.get(camera, camera), []).append(size)
    return sizes


def _with_step(steps: Sequence[ProcessorStep], own: SmallFramesStep) -> list[ProcessorStep]:
    """In place of a pretrained policy's, and as soon as the cameras have the policy's names."""
    steps = [step for step in steps if not isinstance(step, SmallFramesStep)]
    place = 0
    for number, step in enumerate(steps):
        if isinstance(step, RenameObservationsProcessorStep):
            place = number + 1
            break
    return [*steps[:place], own, *steps[place:]]


def _fit_inherited_step(steps: Sequence[ProcessorStep], recorded_sizes: RecordedSizes) -> None:
    for step in steps:
        if isinstance(step, SmallFramesStep):
            step.recorded_sizes = recorded_sizes
            logger.info(
                f"The pretrained policy goes on giving each frame size={step.size} and quality={step.quality}. With "
                "those in --dataset.storage_options, the workers do that, which is faster."
            )


def _with_extras(
    to_transition: Callable[[dict[str, Any]], Transition], extras: Sequence[str], batch: dict[str, Any]
) -> Transition:
    """LeRobot drops the keys that it does not know. These go along beside `index` and `task`."""
    transition = to_transition(batch)
    carried = {name: batch[name] for name in extras if name in batch}
    transition[TransitionKey.COMPLEMENTARY_DATA] = (transition[TransitionKey.COMPLEMENTARY_DATA] or {}) | carried
    return transition
