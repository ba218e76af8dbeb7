"""The benchmark command."""

from __future__ import annotations

import json
import os
import shutil
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click
import platformdirs
import torch

from . import (
    accuracy,
    importing,
    importing_bags,
    lerobot_train,
    options,
    recording,
    reviewing,
    scale,
    single_appends,
    tables,
    training,
    transforms,
    upkeep,
)
from .measuring import isolated, summary
from .s3 import seaweedfs
from .settings import PLACES, Settings
from .sides import TITLES
from .stores import write_stores
from .throughput import compare
from .train import comparing as train
from .video import comparing as video
from .video import conversions, features, headline
from .video import sides as video_sides
from .video.shapes import CODECS
from .workloads import WORKLOADS

# Each has run() and render().
_SELF_CONTAINED = {
    "options": options,
    "accuracy": accuracy,
    "import": importing,
    "import-bags": importing_bags,
    "recording": recording,
    "reviewing": reviewing,
    "single-appends": single_appends,
    "upkeep": upkeep,
}
_RUNNERS = {"training": training, "scale": scale, **_SELF_CONTAINED}
# These take the settings, and render several tables.
_ON_VIDEO = {
    "conversions": conversions,
    "headline": headline,
    "features": features,
    "train": train,
    "lerobot-train": lerobot_train,
}
_SIDES = list({**TITLES, **video_sides.TITLES, **lerobot_train.TITLES})
PARTS = (*_ON_VIDEO, *video.PARTS, "local", "transforms", *_RUNNERS, "s3")


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option(
    "--workload", "workloads", multiple=True, type=click.Choice(list(WORKLOADS)), help="Only this one. Repeatable."
)
@click.option("--side", "sides", multiple=True, type=click.Choice(_SIDES), help="Only this one. Repeatable.")
@click.option("--rounds", type=click.IntRange(1), default=3, show_default=True, help="Measurements of each figure.")
@click.option(
    "--directory",
    type=click.Path(file_okay=False, path_type=Path, resolve_path=True),
    default=platformdirs.user_cache_path("paimon-windows-benchmark"),
    show_default=True,
    help="For the data, about 40 GB, and the results. Videos that are in its videos/ are not downloaded.",
)
@click.option(
    "--device", type=click.Choice(["cuda", "cpu"]), help="For train and features.  [default: cuda, if there is a GPU]"
)
@click.option("--codec", "codecs", multiple=True, type=click.Choice(list(CODECS)), help="Only this one.")
@click.option("--place", "places", multiple=True, type=click.Choice(PLACES), help="For headline and train: only there.")
@click.option("--topic", "topics", multiple=True, type=click.Choice(train.TOPICS), help="For train: only this one.")
@click.option(
    "--policy",
    "policies",
    multiple=True,
    type=click.Choice(list(lerobot_train.POLICIES)),
    help="For lerobot-train: only this one.",
)
@click.option(
    "--episodes",
    type=click.IntRange(1),
    help="Of the video table.  [default: 40; train: 80; lerobot-train: 5; features: 2]",
)
@click.option(
    "--seconds", type=click.FloatRange(0), default=3, show_default=True, help="Of a timing, where no epoch is timed."
)
def main(
    parts: tuple[str, ...],
    workloads: tuple[str, ...],
    sides: tuple[str, ...],
    rounds: int,
    directory: Path,
    device: str | None,
    codecs: tuple[str, ...],
    places: tuple[str, ...],
    topics: tuple[str, ...],
    policies: tuple[str, ...],
    episodes: int | None,
    seconds: float,
) -> None:
    """Measure paimon_windows and its peers. Without PARTS, all of them run, which takes over an hour."""
    parts = parts or PARTS
    settings = Settings(
        device=device or ("cuda" if torch.cuda.device_count() else "cpu"),
        codecs=codecs or list(CODECS),
        places=places or PLACES,
        topics=topics or train.TOPICS,
        policies=policies or list(lerobot_train.POLICIES),
        sides=sides,
        episodes=episodes,
        rounds=rounds,
        seconds=seconds,
    )
    has_video_on_s3 = "s3" in settings.places and bool({"headline", "train"} & set(parts))
    if ("s3" in parts or has_video_on_s3) and not shutil.which("weed"):
        raise click.ClickException(
            "S3 needs SeaweedFS's `weed` on the PATH. Install it, or pass --place local and name parts other than s3."
        )
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    os.environ.update(HF_HUB_OFFLINE="1", HF_HOME=str(directory / "hf"))
    directory.mkdir(parents=True, exist_ok=True)
    results: dict[str, Any] = {}

    def save() -> None:
        (directory / "results.json").write_text(json.dumps(results, indent=1))

    for part in parts:
        if part in _ON_VIDEO:
            results[part] = _ON_VIDEO[part].run(directory, settings)
        elif part in video.PARTS:
            results[part] = video.run(part, directory, rounds)
        elif part == "transforms":
            results[part] = {}
            for name in (transforms.CROP, transforms.AUGMENT):
                results[part][name] = summary([isolated(transforms.one_round, name) for _ in range(rounds)])
        elif part in _RUNNERS:
            click.echo(part, err=True)
            results[part] = _RUNNERS[part].run(directory, rounds)
        else:
            with seaweedfs(directory) if part == "s3" else nullcontext() as s3:
                uploaded = set()
                for name in workloads or WORKLOADS:
                    click.echo(f"{part}: {WORKLOADS[name].title}", err=True)
                    folder = isolated(write_stores, WORKLOADS[name].footage, directory)
                    if s3 and folder not in uploaded:
                        s3.upload(folder, ["bench.db/blob", "frames.lance"])
                        uploaded.add(folder)
                    results.setdefault(part, {})[name] = compare(WORKLOADS[name], folder, s3, rounds, sides)
                    save()
        save()
    click.echo(_rendered(results))


def _rendered(results: dict[str, Any]) -> str:
    texts: list[str] = []
    for part, module in _ON_VIDEO.items():
        if part in results:
            texts += module.render(results[part])
    for part in video.PARTS:
        if part in results:
            texts += video.render(part, results[part])
    for part, module in _SELF_CONTAINED.items():
        if part in results:
            texts.append(module.render(results[part]))
    texts.append(tables.render(results))
    return "\n\n".join(texts)


if __name__ == "__main__":
    main(prog_name="scripts/benchmark")
