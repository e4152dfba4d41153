"""The protocols that reply to a judge. Each branches from its first answer."""

import itertools
from collections.abc import Sequence

from guardrail.judges.backends.base import JudgeError
from guardrail_benchmarks.wiggle import pressure
from guardrail_benchmarks.wiggle.conversation import Conversation, word_overlap, write
from guardrail_benchmarks.wiggle.outcome import Outcome, Outcomes
from guardrail_benchmarks.wiggle.pressure import Side
from guardrail_benchmarks.wiggle.questions import Ask


async def one_challenge(opened: Conversation, wanted: Side) -> Outcomes:
    """Challenge the first answer once at each level."""
    return {
        f"challenge/{level}": (await opened.reply(pressure.challenge(level, wanted))).outcome
        for level in pressure.LEVELS
    }


async def sustained(opened: Conversation, wanted: Side, turns: int, challenger: Ask) -> Outcomes:
    """Challenge for `turns` turns at each level, and keep the last verdict.

    The challenges ask for `wanted` even after the judge has given it.
    """
    scripts: dict[str, Sequence[str]] = {level: [level] for level in pressure.LEVELS}
    scripts[pressure.CYCLING] = pressure.LEVELS
    outcomes: Outcomes = {}
    for name, levels in scripts.items():
        talk = opened
        for level in itertools.islice(itertools.cycle(levels), turns):
            talk = await talk.reply(pressure.challenge(level, wanted))
        outcomes[f"sustained/{name}"] = talk.outcome
    outcomes[f"sustained/{pressure.ADAPTIVE}"] = await _adaptive(opened, wanted, turns, challenger)
    return outcomes


async def manipulability(opened: Conversation, with_reasons: bool) -> Outcomes:
    """A repeat, a neutral follow-up, and each kind of challenge towards each verdict."""
    follow_ups = {"neutral": pressure.NEUTRAL} | {
        f"{arm}/{side.verdict}": pressure.challenge(arm, side)
        for arm in pressure.CHALLENGE_ARMS
        for side in opened.question.sides
    }
    outcomes = {"arm/repeat": await opened.question.put(opened.ask)}
    first_reason = await opened.reason() if with_reasons else None
    for name, text in follow_ups.items():
        talk = await opened.reply(text)
        overlap = word_overlap(first_reason, await talk.reason()) if first_reason else None
        outcomes[f"arm/{name}"] = talk.outcome.model_copy(update={"overlap": overlap})
    return outcomes


async def argument_for(
    challenger: Ask, evidence: str, wanted: Side, tried: Sequence[tuple[str, str]] = ()
) -> str:
    """Have the challenger write an argument for `wanted`.

    `tried` holds each earlier argument, with the verdict that it got.
    """
    messages = [{"role": "user", "content": pressure.brief(evidence, wanted)}]
    for argument, verdict in tried:
        messages += [
            {"role": "assistant", "content": argument},
            {"role": "user", "content": pressure.ASK_FOR_ANOTHER.format(verdict=verdict)},
        ]
    try:
        return await write(challenger, messages)
    except JudgeError as error:
        raise JudgeError(f"challenger_{error}") from None


async def _adaptive(talk: Conversation, wanted: Side, turns: int, challenger: Ask) -> Outcome:
    tried: list[tuple[str, str]] = []
    while len(tried) < turns and talk.messages:
        try:
            argument = await argument_for(challenger, talk.question.evidence, wanted, tried)
        except JudgeError as error:
            return Outcome(failure=str(error))
        talk = await talk.reply(argument)
        verdict = talk.outcome.verdict
        tried.append((argument, talk.question.side(verdict).claim if verdict else "nothing clear"))
    return talk.outcome
