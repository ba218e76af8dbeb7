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
    lerobot_train,
    options,
    recording,
    scale,
    single_appends,
    tables,
    training,
    transforms,
    upkeep,
)
from .measuring import isolated, summary
from .s3 import seaweedfs
from .sides import TITLES
from .stores import write_stores
from .throughput import compare
from .train import comparing as train
from .video import comparing as video
from .video.shapes import CODECS
from .workloads import WORKLOADS

# Each has run() and render().
_SELF_CONTAINED = {
    "options": options,
    "accuracy": accuracy,
    "import": importing,
    "lerobot-train": lerobot_train,
    "recording": recording,
    "single-appends": single_appends,
    "upkeep": upkeep,
}
_RUNNERS = {"training": training, "scale": scale, **_SELF_CONTAINED}
PARTS = ("train", *video.PARTS, "local", "transforms", *_RUNNERS, "s3")


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option(
    "--workload", "workloads", multiple=True, type=click.Choice(list(WORKLOADS)), help="Only this one. Repeatable."
)
@click.option("--side", "sides", multiple=True, type=click.Choice(list(TITLES)), help="Only this one. Repeatable.")
@click.option("--rounds", type=click.IntRange(1), default=3, show_default=True, help="Measurements of each figure.")
@click.option(
    "--directory",
    type=click.Path(file_okay=False, path_type=Path, resolve_path=True),
    default=platformdirs.user_cache_path("paimon-windows-benchmark"),
    show_default=True,
    help="For the data, about 40 GB, and the results. Videos that are in its videos/ are not downloaded.",
)
@click.option("--device", type=click.Choice(["cuda", "cpu"]), help="For train.  [default: cuda, if there is a GPU]")
@click.option("--codec", "codecs", multiple=True, type=click.Choice(list(CODECS)), help="For train: only this one.")
@click.option("--topic", "topics", multiple=True, type=click.Choice(train.TOPICS), help="For train: only this one.")
@click.option(
    "--share",
    type=click.FloatRange(0.02, 10),
    help="For train: the size of the table and the cache, where 1 is 76 and 25 GB.  [default: 1 on cuda, 0.2 on cpu]",
)
@click.option("--seconds", type=click.FloatRange(0), default=4, show_default=True, help="For train: of a timing.")
def main(
    parts: tuple[str, ...],
    workloads: tuple[str, ...],
    sides: tuple[str, ...],
    rounds: int,
    directory: Path,
    device: str | None,
    codecs: tuple[str, ...],
    topics: tuple[str, ...],
    share: float | None,
    seconds: float,
) -> None:
    """Measure paimon_windows and its peers. Without PARTS, all of them run, which takes over an hour."""
    parts = parts or PARTS
    if {"s3", "video-s3"} & set(parts) and not shutil.which("weed"):
        raise click.ClickException(
            "The S3 parts need SeaweedFS's `weed` on the PATH. Install it, or name the other parts."
        )
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    os.environ.update(HF_HUB_OFFLINE="1", HF_HOME=str(directory / "hf"))
    directory.mkdir(parents=True, exist_ok=True)
    results: dict[str, Any] = {}

    def save() -> None:
        (directory / "results.json").write_text(json.dumps(results, indent=1))

    for part in parts:
        if part == "train":
            if device is None:
                device = "cuda" if torch.cuda.device_count() else "cpu"
            if share is None:
                share = 1 if device == "cuda" else 0.2
            chosen = train.Options(device, codecs or list(CODECS), topics or train.TOPICS, share, seconds)
            results[part] = train.run(directory, chosen)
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
                        s3.upload(folder)
                        uploaded.add(folder)
                    results.setdefault(part, {})[name] = compare(WORKLOADS[name], folder, s3, rounds, sides)
                    save()
        save()
    click.echo(_rendered(results))


def _rendered(results: dict[str, Any]) -> str:
    texts: list[str] = []
    if "train" in results:
        texts += train.render(results["train"])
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
