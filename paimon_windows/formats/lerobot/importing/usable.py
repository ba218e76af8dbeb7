"""Which of the listed episodes can come in, as far as that shows before their frames are read."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ....errors import DataError
from ...intake import MAX_FRAMES, Intake, warn
from .episodes import ListedEpisode
from .folder import Folder


class _Claim(NamedTuple):
    """The seconds of a video that an episode takes its frames from."""

    start: float
    stop: float
    episode: int


class _Overlap(NamedTuple):
    other_episode: int
    file: str


def usable_episodes(
    folder: Folder, listed: Sequence[ListedEpisode], intake: Intake, find_rows: Callable[[ListedEpisode], object]
) -> list[ListedEpisode]:
    """The wanted ones that have frames, rows, and videos of their own."""
    overlaps = _overlaps(listed, folder.fps)
    found_videos: set[str] = set()
    usable = []
    for episode in listed:
        if not intake.wants(episode.number):
            continue
        if episode.length == 0:
            intake.skipped[episode.number] = f"{episode} of {folder.path} has no frames."
            continue
        with intake.reading(episode.number):
            _require_possible_length(folder, episode)
            find_rows(episode)
            for part in episode.videos.values():
                if part.file not in found_videos:
                    folder.file(part.file, str(episode))
                    found_videos.add(part.file)
            if episode.number in overlaps:
                _report_overlap(folder, episode, overlaps[episode.number], intake)
            usable.append(episode)
    return usable


def _require_possible_length(folder: Folder, episode: ListedEpisode) -> None:
    if not 0 < episode.length <= MAX_FRAMES:
        raise DataError(
            f"{episode} of {folder.path} has a length of {episode.length:,}, and not one from 1 to {MAX_FRAMES:,}.",
            remedy="Correct it, or remove it.",
        )


def _report_overlap(folder: Folder, episode: ListedEpisode, overlap: _Overlap, intake: Intake) -> None:
    """To ask for only one of the two episodes is to say whose the frames are."""
    other, file = overlap
    fault = f"{episode} and episode {other} overlap in {folder.path / file}: both claim the same frames"
    if intake.wants(other):
        raise DataError(
            f"{fault}, as after a faulty merge.",
            remedy="Correct the metadata, or name the one that they belong to in --episodes (episodes=).",
        )
    warn(f"{fault}. They are taken to be those of episode {episode.number}.")


def _overlaps(episodes: Sequence[ListedEpisode], fps: float) -> dict[int, _Overlap]:
    """For each episode that shares frames of a video with another."""
    claims: dict[tuple[str, str], list[_Claim]] = defaultdict(list)  # by file and camera
    for episode in episodes:
        if episode.length <= 0:
            continue
        for camera, part in episode.videos.items():
            stop = min(part.stop, part.start + episode.length / fps)
            claims[part.file, camera].append(_Claim(part.start, stop, episode.number))

    overlaps: dict[int, _Overlap] = {}
    half_a_frame = 0.5 / fps
    for (file, _), of_file in sorted(claims.items()):
        furthest = _Claim(-math.inf, -math.inf, 0)  # of the claims so far, the one that ends last
        for claim in sorted(of_file):
            if claim.start < furthest.stop - half_a_frame:
                overlaps[claim.episode] = _Overlap(furthest.episode, file)
                overlaps.setdefault(furthest.episode, _Overlap(claim.episode, file))
            if (claim.stop, claim.episode) > (furthest.stop, furthest.episode):
                furthest = claim
    return overlaps
