"""The estimate that comes before a run, and the cap that stops it."""

from collections.abc import Iterable
from dataclasses import dataclass

from guardrail import ConfigError, GuardrailError
from guardrail.config.judges import JudgeConfig
from guardrail.judges.formats.base import Prompt
from guardrail_adapters.cli.terminal import note
from guardrail_benchmarks.options import Cap
from guardrail_benchmarks.results import show
from guardrail_benchmarks.run import Record

# Fewer than the usual four, so that an estimate errs on the dear side.
_CHARACTERS_A_TOKEN = 3


class CapReachedError(GuardrailError):
    """The next call could pass the cap. What was measured is kept."""


@dataclass(frozen=True, slots=True)
class Spend:
    """A number of calls and their price in dollars."""

    calls: int = 0
    usd: float = 0.0

    def __add__(self, other: "Spend") -> "Spend":
        return Spend(self.calls + other.calls, self.usd + other.usd)

    def __sub__(self, other: "Spend") -> "Spend":
        return Spend(self.calls - other.calls, self.usd - other.usd)


def call_estimate(judge: JudgeConfig, prompt: Prompt) -> Spend:
    """The cost of one call to a judge, if it gives the longest answer allowed."""
    characters = sum(len(str(message["content"])) for message in prompt.messages)
    answer = judge.max_tokens or prompt.max_tokens
    return Spend(1, judge.price(characters // _CHARACTERS_A_TOKEN + 1, answer))


class Spending:
    """Holds a run within its cap. It counts earlier records too, so resuming adds no room."""

    def __init__(self, cap: Cap, records: Iterable[Record] = ()) -> None:
        self._cap = cap
        self.spent = sum((Spend(r.get("calls", 0), r.get("usd", 0.0)) for r in records), Spend())

    def announce(self, most: Spend, unpriced: Iterable[str] = ()) -> None:
        """Say what the rest of the run can cost. `unpriced` names what has no known price."""
        unknown = ", ".join(dict.fromkeys(unpriced)) if most.calls else ""
        if unknown and self._cap.max_usd is not None:
            raise ConfigError(
                f"--max-usd needs a price for {unknown}: set usd_per_million_input_tokens on a "
                "judge (0 if it is free) or --usd-per-call for an endpoint, or use --max-calls"
            )
        if most.calls or self._cap.estimate:
            rest = f", with no price known for {unknown}" if unknown else ""
            note(f"estimate: at most {most.calls:,} calls and about {show(most.usd, 'usd')}{rest}")

    def allows(self, most: Spend) -> bool:
        """Whether this much more would stay within the cap."""
        total = self.spent + most
        cap = self._cap
        return not most.calls or (
            (cap.max_calls is None or total.calls <= cap.max_calls)
            and (cap.max_usd is None or total.usd <= cap.max_usd + 1e-12)
        )

    def reserve(self, most: Spend) -> None:
        """Count calls before they are made, which keeps concurrent ones within the cap."""
        if not self.allows(most):
            raise CapReachedError(
                f"stopped at the spending cap, after {self.spent.calls:,} calls and "
                f"{show(self.spent.usd, 'usd')}; run again with a higher cap to go on"
            )
        self.spent += most

    def settle(self, reserved: Spend, actual: Spend) -> None:
        """Replace what was reserved for some calls with what they really cost."""
        self.spent += actual - reserved
