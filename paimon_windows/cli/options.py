"""The options that several commands share, and how their text is read.

What needs torch is imported where it is used, as `view` has no time for it.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import click

from ..errors import ArgumentError
from ..media.options import MODE_CHANNELS
from ..plan.spec import ENDS
from ..plan.times import UNITS
from ..plan.window_arguments import MAX_WINDOW_FRAMES
from ..table.joins import Join
from ..table.source import MAX_EPISODES, Source

if TYPE_CHECKING:
    from ..dataset.columns.encoded_image import EncodedImage
    from ..dataset.columns.raw_array import RawArray

Decorator = Callable[[Any], Any]


def table_text(rows: Sequence[Sequence[object]]) -> str:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    return "\n".join("  " + "  ".join(map(str.ljust, map(str, row), widths)).rstrip() for row in rows)


def _pairs(parse: Callable[[str], Any]) -> Callable[..., dict[str, Any]]:
    def callback(context: click.Context, option: click.Option, values: Sequence[str]) -> dict[str, Any]:
        try:
            return {key: parse(value) for key, value in (each.split("=", 1) for each in values)}
        except ArgumentError as error:
            raise click.BadParameter(str(error)) from None
        except ValueError:
            raise click.BadParameter(f"it must look like {option.metavar}.") from None  # the value may be a secret

    return callback


def _offsets(text: str) -> list[int | str]:
    def span(part: str) -> Sequence[int | str]:
        first, dots, last = part.partition("..")
        return [part] if part in ENDS else range(int(first), int(last if dots else first) + 1)

    # One more than a window may have is enough for the dataset to refuse it.
    return list(islice(chain.from_iterable(map(span, text.split(","))), MAX_WINDOW_FRAMES + 1))


def _raw(text: str) -> RawArray:
    from ..dataset.columns.raw_array import RawArray

    shape, _, dtype = text.partition(":")
    return RawArray([int(extent) for extent in shape.split("x")], dtype or "uint8")


def _image(text: str) -> EncodedImage:
    import torch

    from ..dataset.columns.encoded_image import EncodedImage

    given: dict[str, Any] = {}
    for part in text.split(":"):
        name, _, value = part.partition("=")
        if part in MODE_CHANNELS:
            given["mode"] = part
        elif re.fullmatch(r"\d+(x\d+)*", part):
            given["size"] = [int(extent) for extent in part.split("x")]
        elif name in ("fit", "interpolation", "quality", "unit"):
            given[name] = int(value) if value.isdecimal() else value
        elif name == "dtype":
            given[name] = getattr(torch, value, value)
        elif name == "rotate":
            given[name] = {"true": True, "false": False}.get(value.lower(), value)
        else:
            raise ArgumentError(
                f"{part!r} is no size such as 224x224, no mode such as RGB, and none of fit=, interpolation=, "
                "quality=, dtype=, unit= and rotate=.",
                remedy="Put a colon between them.",
            )
    return EncodedImage(**given)


def _joins(context: click.Context, option: click.Option, values: Sequence[str]) -> list[Join]:
    joins = []
    for value in values:
        table, _, rest = value.rpartition("=")
        on, _, prefix = rest.partition(":")
        if not table or not on:
            raise click.BadParameter(f"it must look like {option.metavar}.")
        joins.append(Join(table, _names(on), prefix=prefix))
    return joins


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _bytes(context: click.Context, option: click.Option, text: str | None) -> int | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d+(?:\.\d*)?)\s*(?:([kmgt])(i?))?b?", text.strip().lower())
    if not match:
        raise click.BadParameter("it must be a size, such as 500MB or 20GB.")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index(match[2] or " "))


def _numbers(context: click.Context, option: click.Option, texts: tuple[str, ...]) -> list[int] | None:
    parts = [
        re.fullmatch(r"\s*(\d{1,18})\s*(?:(?:\.\.|-)\s*(\d{1,18})\s*)?", part)
        for text in texts
        for part in text.split(",")
    ]
    spans = [range(int(part[1]), int(part[2] or part[1]) + 1) for part in parts if part]
    if len(spans) < len(parts) or not all(spans):
        raise click.BadParameter("it must look like 3,7..9, with the lower number of a range first.")
    if len(numbers := list(islice(chain(*spans), MAX_EPISODES + 1))) > MAX_EPISODES:
        raise click.BadParameter(f"it names over {MAX_EPISODES:,} episodes.")
    return numbers or None


def all_of(*decorators: Decorator) -> Decorator:
    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def repeated(name: str, metavar: str, parse: Callable[[str], Any], text: str) -> Decorator:
    return click.option(name, metavar=metavar, multiple=True, callback=_pairs(parse), help=f"{text} Repeatable.")


def place_of(options: dict[str, Any]) -> dict[str, Any]:
    """The keyword arguments that `location_options` stand for."""
    return {"catalog": options["catalog"] or None, "storage_options": options["storage_option"]}


def source_of(options: dict[str, Any]) -> Source:
    """What `source_options` and `episodes_option` select."""
    same = ("snapshot_id", "tag", "branch", "where", "join", "episodes")
    return Source(options["table"], **place_of(options), **{name: options[name] for name in same})


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
episodes_option = click.option(
    "--episodes", metavar="3,7..9", multiple=True, callback=_numbers, help="Their numbers. A range includes both ends."
)
cache_options = all_of(
    click.option("--cache-dir", metavar="DIR", help="As Cache(directory=...)."),
    click.option("--max-bytes", metavar="SIZE", callback=_bytes, help="The cache's budget, such as 50GB."),
)
location_options = all_of(
    click.argument("table"),
    repeated("--catalog", "KEY=VALUE", str, "A catalog option; TABLE is then db.table."),
    repeated("--storage-option", "KEY=VALUE", str, "A storage option, such as s3.endpoint=URL."),
)
source_options = all_of(
    location_options,
    click.option("--snapshot-id", type=int, help="Read this snapshot."),
    click.option("--tag", help="Read this tag."),
    click.option("--branch", help="Read this branch."),
    click.option("--where", metavar="SQL", help="Keep only rows that pass this filter."),
    click.option(
        "--join",
        metavar="TABLE=KEY[:PREFIX]",
        multiple=True,
        callback=_joins,
        help="Look up another table's columns by KEY, which may be A,B. Repeatable.",
    ),
)
table_options = all_of(
    source_options,
    click.option("--columns", metavar="A,B", type=_names, help="The columns to read.  [default: all]"),
    repeated("--alias", "NAME=COLUMN", str, "Read a column again under another name."),
    click.option("--group-key", metavar="COLUMN", help="The episode column, or 'none'.  [default: episode_index]"),
    click.option("--order-key", metavar="COLUMN", help="The frame column.  [default: frame_index]"),
    click.option("--time-key", metavar="COLUMN", help="Order frames by these times, in place of a frame column."),
    click.option("--time-unit", type=click.Choice(list(UNITS)), help="The unit of times that are integers."),
    repeated(
        "--image",
        "COLUMN=224x224:RGB",
        _image,
        "Resize or convert an image column. Add any of :fit=pad, :interpolation=nearest, :quality=95, :dtype=uint16, "
        ":unit=m and :rotate=false.",
    ),
    repeated("--raw", "COLUMN=28x28:uint8", _raw, "Read a binary column as a RawArray."),
    cache_options,
)


def window_options(boundary: str) -> Decorator:
    return all_of(
        repeated("--offsets", "COLUMN=0..15", _offsets, "A column's frames, as a range, as -1,0 or as first,last."),
        click.option("--stride", type=int, default=1, show_default=True, help="The distance between anchors."),
        click.option(
            "--boundary",
            type=click.Choice(["drop", "pad"]),
            default=boundary,
            show_default=True,
            help="What becomes of windows that reach past their episode.",
        ),
        click.option("--anchors", metavar="SQL", help="Anchor windows only at frames that pass this filter."),
        click.option("--drop-n-first-frames", metavar="N", default=0, help="Anchor none at an episode's first N."),
        click.option("--drop-n-last-frames", metavar="N", default=0, help="Anchor none at an episode's last N."),
    )


def window_arguments(options: dict[str, Any]) -> dict[str, Any]:
    """What `window_options` has read, as the arguments of a dataset."""
    same = ("stride", "boundary", "anchors", "drop_n_first_frames", "drop_n_last_frames")
    return {"frame_offsets": options["offsets"], **{name: options[name] for name in same}}
