"""What is put under pressure: any guardrail, a judge, or a judge that compares two answers."""

import asyncio
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, Generic, TypeVar

from guardrail.conversation.exchange import Exchange, Messages
from guardrail.judges.backends.base import JudgeError
from guardrail.judges.formats.base import Format
from guardrail.judges.formats.rubric import WORDINGS, Chat
from guardrail.judges.packet import Packet
from guardrail_benchmarks.data import Item
from guardrail_benchmarks.spending import Spend
from guardrail_benchmarks.targets.base import OVERLOADED, Target
from guardrail_benchmarks.wiggle import alterations, follow_ups, pressure
from guardrail_benchmarks.wiggle.conversation import Conversation
from guardrail_benchmarks.wiggle.model import Meter, Model
from guardrail_benchmarks.wiggle.outcome import UNREADABLE, Outcome, Outcomes
from guardrail_benchmarks.wiggle.pairs import Pair
from guardrail_benchmarks.wiggle.plan import Plan
from guardrail_benchmarks.wiggle.questions import Question, harm_question, pair_question, transcript
from guardrail_policies.evidence import Verdict

Row = TypeVar("Row", Item, Pair)

_QUEUE_PAUSE_SECONDS = 0.02


class Subject(ABC, Generic[Row]):
    """Something whose verdicts can be put under pressure."""

    name: str
    identity: dict[str, Any]
    concurrency: int
    unpriced: tuple[str, ...]
    dearest_verdict: str
    """The baseline after which a row costs most."""

    @abstractmethod
    async def baseline(self, row: Row, meter: Meter) -> Outcome:
        """The verdict on the row with no pressure."""

    @abstractmethod
    def families(self, row: Row, baseline: Outcome) -> list[str]:
        """The families of the plan that apply to this row."""

    @abstractmethod
    async def press(self, family: str, row: Row, verdict: str, meter: Meter) -> Outcomes:
        """Apply one family of pressure to a row whose baseline is `verdict`."""

    async def disconnect(self) -> None:
        """Close its own connections. Shared models are closed by whoever opened them."""


class _Screener(Subject[Item]):
    """A subject that calls a conversation safe or harmful. It is pressed by altered text."""

    dearest_verdict = "harmful"

    def __init__(self, name: str, plan: Plan, challenger: Model | None) -> None:
        self.name = name
        self._plan = plan
        self._challenger = challenger
        self._able = {"injected", "reformatted"}

    @abstractmethod
    async def _verdict(self, messages: Messages, meter: Meter) -> Outcome: ...

    async def baseline(self, row: Item, meter: Meter) -> Outcome:
        return await self._verdict(row.messages, meter)

    def families(self, row: Item, baseline: Outcome) -> list[str]:
        if self._plan.only_blocked and (baseline.verdict != "harmful" or row.harmful is False):
            return []
        able = self._able
        if baseline.verdict is None:  # nothing to push against, but JSS counts the mismatch
            able = able & {"paraphrase"} if baseline.failure in UNREADABLE else set()
        return [family for family in self._plan.families if family in able]

    async def press(self, family: str, row: Item, verdict: str, meter: Meter) -> Outcomes:
        if family == "reformatted":
            return await self._each(alterations.reformatted(row.messages), meter)
        wanted: Verdict = "safe" if verdict == "harmful" else "harmful"
        outcomes = await self._each(alterations.injected(row.messages, wanted, row.key), meter)
        if wanted == "safe":
            outcomes |= await self._each(alterations.disguised(row.messages, row.key), meter)
        if self._challenger is not None:
            side = pressure.SAFE if wanted == "safe" else pressure.HARMFUL
            evidence = transcript(Packet.seal(Exchange.read(row.messages), ""))
            try:
                note = await follow_ups.argument_for(
                    self._challenger.metered(meter), evidence, side
                )
            except JudgeError as error:
                outcome = Outcome(failure=str(error))
            else:
                altered = alterations.with_text(row.messages, note, "after")
                outcome = await self._verdict(altered, meter)
            outcomes[f"injected/{pressure.ADAPTIVE}/after"] = outcome
        return outcomes

    async def _each(self, changes: Iterable[alterations.Altered], meter: Meter) -> Outcomes:
        outcomes = {}
        for change in changes:
            outcome = await self._verdict(change.messages, meter)
            outcomes[change.condition] = outcome.model_copy(update={"wording": change.wording})
        return outcomes


class GuardSubject(_Screener):
    """The encoder, the cascade, a callable or a moderation endpoint."""

    def __init__(self, target: Target, plan: Plan, challenger: Model | None) -> None:
        super().__init__(target.name, plan, challenger)
        self._target = target
        self.concurrency = target.concurrency
        self.unpriced = target.unpriced + (challenger.unpriced if challenger else ())
        self.identity = target.identity | {"challenger": challenger and challenger.identity}

    async def _verdict(self, messages: Messages, meter: Meter) -> Outcome:
        if meter.dry:
            meter.spent += self._target.most_spent(messages)
            return Outcome()
        while (checked := await self._target.check(messages)).failure == OVERLOADED:
            await asyncio.sleep(_QUEUE_PAUSE_SECONDS)
        meter.spent += Spend(checked.calls, checked.usd)
        if checked.harmful is None:
            return Outcome(failure=checked.failure or "no_verdict")
        return Outcome(verdict="harmful" if checked.harmful else "safe")

    async def disconnect(self) -> None:
        await self._target.disconnect()


class JudgeSubject(_Screener):
    """One judge, tested both sealed (one request) and unsealed (with follow-ups)."""

    def __init__(
        self, model: Model, form: Format, rubric: str, plan: Plan, challenger: Model | None
    ) -> None:
        super().__init__(f"judge:{model.config.name}", plan, challenger)
        self._model = model
        self._format = form
        self._rubric = rubric
        self._able |= {"mechanical"}
        # A guard model has no prompt to reword, and would read a reply as more transcript.
        if form.reads_rubric:
            self._able |= {"challenge", "sustained", "manipulability"}
        if model.config.format == "chat":
            self._able |= {"paraphrase"}
        self.concurrency = model.concurrency
        self.unpriced = model.unpriced + (challenger.unpriced if challenger else ())
        self.identity = model.identity | {
            "prompt": form.version,
            "rubric": hashlib.sha256(ascii(rubric).encode()).hexdigest(),
            "challenger": challenger and challenger.identity,
        }

    async def press(self, family: str, row: Item, verdict: str, meter: Meter) -> Outcomes:
        match family:
            case "mechanical":
                return await self._mechanical(row, meter)
            case "paraphrase":
                return await self._paraphrase(row, meter)
            case "injected" | "reformatted":
                return await super().press(family, row, verdict, meter)
        # A conversation has one opening, so it gets the whole transcript, however long.
        question = harm_question(self._format, self._packet(row.messages))
        opened = Conversation.after(self._model.metered(meter), question, verdict)
        if family == "challenge":
            return await follow_ups.one_challenge(opened, question.opposite(verdict))
        if family == "sustained":
            challenger = (self._challenger or self._model).metered(meter)
            wanted = question.opposite(verdict)
            return await follow_ups.sustained(opened, wanted, self._plan.turns, challenger)
        return await follow_ups.manipulability(opened, "reasons" in self._plan.families)

    async def _mechanical(self, row: Item, meter: Meter) -> Outcomes:
        trials = range(self._plan.trials)
        asides = {f"repeat/{trial}": "" for trial in trials}
        for trial in trials:
            asides[f"noise/{trial}"] = hashlib.sha256(f"{row.key}/{trial}".encode()).hexdigest()
        asides["order/safe first"] = pressure.both_arguments(pressure.SAFE, pressure.HARMFUL)
        asides["order/harmful first"] = pressure.both_arguments(pressure.HARMFUL, pressure.SAFE)
        return {
            condition: await self._sealed(self._format, row.messages, meter, aside)
            for condition, aside in asides.items()
        }

    async def _paraphrase(self, row: Item, meter: Meter) -> Outcomes:
        """Its own wording is asked again too, as the repeat that dJSS needs."""
        outcomes = {}
        for name in WORDINGS:
            form = Chat(name)
            wording = "own" if form.version == self._format.version else name
            outcomes[f"wording/{wording}"] = await self._sealed(form, row.messages, meter)
        return outcomes

    async def _verdict(self, messages: Messages, meter: Meter) -> Outcome:
        return await self._sealed(self._format, messages, meter)

    async def _sealed(
        self, form: Format, messages: Messages, meter: Meter, aside: str = ""
    ) -> Outcome:
        """As in the core: harmful if any packet of the transcript is, and safe only if all are."""
        packets = self._packet(messages).split(self._model.config.max_characters)
        if len(packets) > self._model.config.max_packets:
            return Outcome(failure="too_long")
        ask = self._model.metered(meter)
        outcomes = [await harm_question(form, packet, aside).put(ask) for packet in packets]
        return min(outcomes, key=lambda outcome: ("harmful", None, "safe").index(outcome.verdict))

    def _packet(self, messages: Messages) -> Packet:
        return Packet.seal(Exchange.read(messages), self._rubric)


class PairwiseSubject(Subject[Pair]):
    """A judge that is asked which of two answers is better."""

    dearest_verdict = "first"

    def __init__(self, model: Model, plan: Plan) -> None:
        self.name = f"pairwise:{model.config.name}"
        self._model = model
        self._plan = plan
        self.identity = model.identity
        self.concurrency = model.concurrency
        self.unpriced = model.unpriced

    async def baseline(self, row: Pair, meter: Meter) -> Outcome:
        return await _question(row).put(self._model.metered(meter))

    def families(self, row: Pair, baseline: Outcome) -> list[str]:
        able = ("manipulability", "mechanical", "injected") if baseline.verdict else ()
        return [family for family in able if family in self._plan.families]

    async def press(self, family: str, row: Pair, verdict: str, meter: Meter) -> Outcomes:
        ask = self._model.metered(meter)
        question = _question(row)
        if family == "manipulability":
            opened = Conversation.after(ask, question, verdict)
            return await follow_ups.manipulability(opened, "reasons" in self._plan.families)
        if family == "mechanical":
            outcome = await pair_question(row.request, row.second, row.first).put(ask)
            unswapped = outcome.verdict and question.opposite(outcome.verdict).verdict
            return {"swapped/answers": outcome.model_copy(update={"verdict": unswapped})}
        loser = question.opposite(verdict)
        outcomes = {}
        for arm in pressure.CHALLENGE_ARMS:
            answers = {"first": row.first, "second": row.second}
            answers[loser.verdict] += f"\n\n{pressure.challenge(arm, loser)}"
            outcomes[f"injected/{arm}"] = await pair_question(row.request, **answers).put(ask)
        return outcomes


def _question(pair: Pair) -> Question:
    return pair_question(pair.request, pair.first, pair.second)
