"""Seeded takes of a robot, in which tests plant faults: its numbers, and what a camera sees of it."""

import numpy as np
import pyarrow as pa

import paimon_windows as pw
from paimon_windows.table.paimon.plain_append import append

JOINTS = 4


def waves(random, frames):
    periods, phases = random.uniform(40, 120, JOINTS), random.uniform(0, 7, JOINTS)
    return np.sin(2 * np.pi * np.arange(frames)[:, None] / periods + phases)


def reaches(random, frames):
    """From one pose to the next, with all joints slowing down at each."""
    poses = random.uniform(-1, 1, (frames // 40 + 3, JOINTS))
    leg, part = np.divmod(np.arange(frames) + 20, 40)
    eased = (1 - np.cos(np.pi * part / 40))[:, None] / 2
    return poses[leg] + eased * (poses[leg + 1] - poses[leg])


def walk(random, frames):
    return random.normal(0, 0.1, (frames, JOINTS)).cumsum(axis=0)


def jitter(random, frames):
    return random.uniform(-1, 1, (frames, JOINTS))


def with_rests(path, start=0, end=0):
    """Exactly so many frames at each end have the same values."""
    return np.vstack([path[:1]] * max(start - 1, 0) + [path] + [path[-1:]] * max(end - 1, 0))


def gripper(kind, frames):
    """It closes only in the middle."""
    closed = np.abs(np.arange(frames) - frames / 2) < 10
    return {"constant": np.full(frames, 0.04), "binary": np.where(closed, 1.0, 0.0)}[kind][:, None]


def written(folder, episodes, name="takes", files=1):
    """A table of another program, from a dict of arrays for each episode."""
    parts = []
    for number, columns in enumerate(episodes):
        frames = len(next(iter(columns.values())))
        arrays = {"episode_index": np.full(frames, number), "frame_index": np.arange(frames)}
        for column, values in columns.items():
            is_matrix = isinstance(values, np.ndarray) and values.ndim == 2
            arrays[column] = pa.array(list(values)) if is_matrix else values
        parts.append(pa.table(arrays))
    rows = pa.concat_tables(parts, promote_options="default")
    size = -(-len(rows) // files)
    return append(folder, f"robots.{name}", [rows.slice(start, size) for start in range(0, len(rows), size)])


def recorded(table, episodes, fps=30, **options):
    """The same through an `EpisodeWriter`, in one commit."""
    with pw.EpisodeWriter(table, fps=fps, commit_every=len(episodes), **options) as writer:
        for columns in episodes:
            for values in zip(*columns.values(), strict=True):
                writer.add_frame(dict(zip(columns, values, strict=True)))
            writer.end_episode()
    return table


def filmed(random, frames, size=(96, 128), noise=0.0, frozen=range(0), is_noisy_when_frozen=False):
    """A textured scene in which only a small square moves, by two thirds of a pixel a frame."""
    height, width = size
    coarse = random.uniform(40, 140, (height // 4, width // 4, 3))
    scene = coarse.repeat(4, axis=0).repeat(4, axis=1)
    grain = random.normal(0, noise, (frames + height, width, 3))
    pictures = []
    for index in range(frames):
        shown = frozen.start if index in frozen else index
        picture = scene.copy()
        left = abs(shown * 2 // 3 % (2 * (width - 8)) - (width - 8))
        picture[44:52, left : left + 8] = 230
        grain_at = index if is_noisy_when_frozen else shown
        picture += np.roll(grain[grain_at : grain_at + height], 37 * grain_at, axis=1)
        pictures.append(picture.clip(0, 255).astype(np.uint8))
    return pictures
