"""What a dataset says of itself in `meta/`, beside its episodes and statistics."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ....media.video.containers import Container
from ....media.video.files import LocalVideo
from ..features import Feature
from .features import ExportedFeature
from .layout import FolderLayout
from .survey import ExportSurvey


def write_info(
    layout: FolderLayout, survey: ExportSurvey, features: Mapping[str, Feature], table_info: Mapping[str, Any]
) -> None:
    videos = sum(feature.is_video for feature in features.values())
    info = {
        "codebase_version": f"v{layout.format}",
        "robot_type": table_info.get("robot_type"),
        "fps": layout.fps,
        "total_episodes": survey.episodes,
        "total_frames": survey.frames,
        "total_tasks": len(survey.tasks),
        **layout.info_entries(survey.episodes, videos),
        "splits": {"train": f"0:{survey.episodes}"},
        "data_path": layout.data_path,
        "video_path": layout.video_path if videos else None,
    }
    if "tools" in table_info and layout.format == "3.0":
        info["tools"] = table_info["tools"]
    info["features"] = {name: feature.entry for name, feature in features.items()}
    if "modality" in table_info:
        layout.write_json("meta/modality.json", table_info["modality"])
    layout.write_json("meta/info.json", info)


def with_video_info(camera: ExportedFeature, layout: FolderLayout) -> Feature:
    """A video is described as its first file is."""
    with layout.video_file(camera.name, 0).open("rb") as file:
        codec = Container(LocalVideo(file)).codec
    feature = camera.measured()
    height, width, channels = camera.shape or ()
    video_info = {
        **(feature.details.get("video_info") or {}),
        **(feature.details.get("info") or {}),
        layout.depth_key: feature.is_depth,
        "video.height": height,
        "video.width": width,
        "video.channels": channels,
        "video.codec": codec.codec.canonical_name,
        "video.pix_fmt": codec.pix_fmt,
        "video.fps": layout.fps,
        "has_audio": False,
    }
    return replace(feature, details={**feature.details, "info": video_info})
