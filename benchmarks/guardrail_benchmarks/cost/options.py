"""The prices that `bench cost` uses."""

from dataclasses import dataclass
from typing import Annotated

import typer


@dataclass(frozen=True)
class Prices:
    """The options that give prices, and what to assume about judges."""

    usd_per_hour: Annotated[
        float | None, typer.Option(min=0, help="This machine's price. Default: 0.05 a thread.")
    ] = None
    usd_per_million_input_tokens: Annotated[
        float | None, typer.Option(min=0, help="For judges with no price. Default: 0.20.")
    ] = None
    usd_per_million_output_tokens: Annotated[
        float | None, typer.Option(min=0, help="For judges with no price. Default: as for input.")
    ] = None
    panel_size: Annotated[
        int, typer.Option(min=1, max=15, help="The judges to reckon with, if the config has none.")
    ] = 3
    escalation_rate: Annotated[
        float | None, typer.Option(min=0, max=1, help="Use this rate, not the measured one.")
    ] = None
    calls_a_day: Annotated[
        int | None, typer.Option(min=1, help="Give the bill for so many calls, requests included.")
    ] = None
    streamed_share: Annotated[
        float, typer.Option(min=0, max=1, help="For the bill: the share of answers that stream.")
    ] = 0
