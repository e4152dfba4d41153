"""What `bench speed` is asked to measure."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Part(StrEnum):
    """The measurements that `--part` chooses among."""

    latency = "latency"
    length = "length"
    batch = "batch"
    concurrency = "concurrency"
    load = "load"
    proxy = "proxy"
    baseline = "baseline"
    soak = "soak"
    overload = "overload"


@dataclass(frozen=True)
class SpeedOptions:
    """The options that only `bench speed` has."""

    part: Annotated[
        list[Part] | None,
        typer.Option(
            help="Measure only this; repeat it. Default: all but baseline, soak and overload."
        ),
    ] = None
    lengths: Annotated[str, typer.Option(help="Lengths in tokens.")] = "64,1024,8192"
    workers: Annotated[str, typer.Option(help="The proxy's worker counts, as 1,2,4.")] = "1"
    seconds: Annotated[
        float, typer.Option(min=0.05, max=600, help="The length of a proxy's round at full load.")
    ] = 1
    litellm: Annotated[
        Path | None, typer.Option(help="A `litellm` program, to run as the proxy's baseline.")
    ] = None
    soak_streams: Annotated[int, typer.Option(min=0, max=5_000, help="Streams held open.")] = 500
    soak_requests: Annotated[
        int, typer.Option(min=10, max=10_000_000, help="Requests sent meanwhile.")
    ] = 50_000
    overload_seconds: Annotated[
        float, typer.Option(min=0.1, max=120, help="How long each overload is kept up.")
    ] = 15
