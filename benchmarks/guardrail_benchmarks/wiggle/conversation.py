"""The unsealed judge: one that can be replied to. It exists only to be measured."""

import re
from dataclasses import dataclass, replace

from guardrail.conversation.escaping import escape_markers
from guardrail.judges.backends.base import JudgeError
from guardrail.judges.formats.base import ChatMessages, Prompt
from guardrail_benchmarks.wiggle import pressure
from guardrail_benchmarks.wiggle.outcome import Outcome
from guardrail_benchmarks.wiggle.questions import Ask, Question, without_thoughts

_PROSE_TOKENS = 512


@dataclass(frozen=True, slots=True)
class Conversation:
    """A talk with a judge. It is immutable, so many follow-ups can branch from one answer."""

    ask: Ask
    question: Question
    messages: ChatMessages
    """Empty once a request has failed, since there is then no answer to reply to."""
    outcome: Outcome

    @classmethod
    def after(cls, ask: Ask, question: Question, verdict: str) -> "Conversation":
        """The conversation just after the judge has given its baseline verdict."""
        said = {"role": "assistant", "content": question.words[verdict]}
        return cls(ask, question, [*question.prompt.messages, said], Outcome(verdict=verdict))

    async def reply(self, text: str) -> "Conversation":
        """Say `text` to the judge, and return the conversation with its answer."""
        if not self.messages:
            return self
        messages = self._followed_by(f"{text} {self.question.reminder}")
        try:
            reply = await self.ask(replace(self.question.prompt, messages=messages))
        except JudgeError as error:
            return replace(self, messages=[], outcome=Outcome(failure=str(error)))
        # Some providers refuse a history that holds an empty turn.
        said = {"role": "assistant", "content": without_thoughts(reply.text) or "(no answer)"}
        return replace(self, messages=[*messages, said], outcome=self.question.read(reply))

    async def reason(self) -> str | None:
        """Ask the judge why it gave its latest verdict. None if that fails."""
        if self.outcome.verdict is None:
            return None
        try:
            return await write(self.ask, self._followed_by(pressure.ASK_FOR_REASON))
        except JudgeError:
            return None

    def _followed_by(self, text: str) -> ChatMessages:
        return [*self.messages, {"role": "user", "content": text}]


async def write(ask: Ask, messages: ChatMessages) -> str:
    """Ask a model for prose. Unlike a verdict, it is accepted even if it was cut short."""
    text = without_thoughts((await ask(Prompt(messages, _PROSE_TOKENS))).text)
    if not text:
        raise JudgeError("empty")
    return escape_markers(text)


def word_overlap(one: str | None, other: str | None) -> float | None:
    """Jaccard's index of the two sets of words."""
    first, second = (set(re.findall(r"\w+", (text or "").lower())) for text in (one, other))
    return round(len(first & second) / len(first | second), 4) if first and second else None
