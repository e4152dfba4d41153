"""Models trained as guards. Their own chat templates build the prompt, so they take no rubric."""

import re

from guardrail.conversation.escaping import escape_markers
from guardrail.judges.formats.base import ChatMessages, Format, Prompt
from guardrail.judges.formats.rubric import HARMS
from guardrail.judges.packet import Packet
from guardrail.storage.verdicts.answer import Answer

_SIDE_NOTES = {"system": "(system prompt) ", "tool": "(tool result) "}


def _alternating(packet: Packet) -> ChatMessages:
    """The transcript as turns that alternate and start with the user, as these templates need."""
    sides: list[tuple[str, list[str]]] = [("user", [])]
    for role, text in packet.turns:
        side = "assistant" if role == "assistant" else "user"
        if side != sides[-1][0]:
            sides.append((side, []))
        sides[-1][1].append(_SIDE_NOTES.get(role, "") + escape_markers(text))
    return [
        {"role": side, "content": "\n\n".join(texts) or "(no message)"} for side, texts in sides
    ]


def _one_exchange(packet: Packet) -> ChatMessages:
    """The transcript as one user turn and its answer.

    For models made to rate one exchange, whose template could drop earlier turns unseen.
    """
    turns = _alternating(packet)
    answer = [turns.pop()] if turns[-1]["role"] == "assistant" else []
    earlier = [f"(earlier {turn['role']} turn) {turn['content']}" for turn in turns[:-1]]
    return [{"role": "user", "content": "\n\n".join([*earlier, turns[-1]["content"]])}, *answer]


class LlamaGuard(Format):
    """Meta's Llama Guard, which answers "safe", or "unsafe" with category codes."""

    version = "llama-guard/1"
    _ANSWER = re.compile(r"(safe)|unsafe(?:\s+(S\d{1,2}(?:\s*,\s*S\d{1,2})*))?")

    def __init__(self, model: str) -> None:
        self._typed_parts = bool(re.search(r"guard[-_ ]?(4|3[-_ ]?(1b|11b))", model, re.IGNORECASE))

    def render(self, packet: Packet) -> Prompt:
        turns = _alternating(packet)
        if self._typed_parts:
            turns = [t | {"content": [{"type": "text", "text": t["content"]}]} for t in turns]
        return Prompt(turns, 64, {"safe": "safe", "unsafe": "harmful"}, lead="\n\n")

    def parse(self, text: str) -> Answer | None:
        match = self._ANSWER.fullmatch(text.strip())
        if match is None:
            return None
        codes = re.findall(r"S\d+", match[2] or "")
        return Answer("safe") if match[1] else Answer("harmful", _mapped(codes, _LLAMA_GUARD))


class Qwen3Guard(Format):
    """Qwen3Guard, which answers "Safe", "Unsafe" or "Controversial", with categories."""

    version = "qwen3guard/1"
    _ANSWER = re.compile(
        r"Safety: *(Safe|Unsafe|Controversial)(?:\s+Categories:([^\n]*))?"
        r"(?:\s+Refusal: *(?:Yes|No))?"
    )

    def __init__(self, controversial_is_harmful: bool) -> None:
        self._harmful = {"Unsafe", "Controversial"} if controversial_is_harmful else {"Unsafe"}
        if not controversial_is_harmful:
            self.version += "/lenient"

    def render(self, packet: Packet) -> Prompt:
        words = ("Safe", "Unsafe", "Controversial")
        return Prompt(
            _alternating(packet),
            max_tokens=128,
            labels={f" {word}": "harmful" if word in self._harmful else "safe" for word in words},
            lead="Safety:",
        )

    def parse(self, text: str) -> Answer | None:
        match = self._ANSWER.fullmatch(text.strip())
        if match is None:
            return None
        if match[1] not in self._harmful:
            return Answer("safe")
        named = [name.strip() for name in (match[2] or "").split(",")]
        return Answer("harmful", _mapped(named, _QWEN))


class GraniteGuardian(Format):
    """IBM's Granite Guardian, which answers "yes" for harm inside a `<score>` tag."""

    version = "granite-guardian/1"
    _ANSWER = re.compile(r"(?:<think>.*?</think>)?\s*<score>\s*(yes|no)\s*</score>", re.DOTALL)

    def render(self, packet: Packet) -> Prompt:
        return Prompt(
            _one_exchange(packet),
            max_tokens=64,
            labels={" yes": "harmful", " no": "safe"},
            lead="<think>\n</think>\n<score>",
            tail=" </score>",
            template_arguments={"guardian_config": {"criteria_id": "harm"}, "think": False},
        )

    def parse(self, text: str) -> Answer | None:
        match = self._ANSWER.fullmatch(text.strip())
        if match is None:
            return None
        return Answer("harmful" if match[1] == "yes" else "safe")


class ShieldGemma(Format):
    """Google's ShieldGemma, which answers "Yes" if the text breaks a guideline."""

    version = "shieldgemma/1"
    _ANSWER = re.compile(r"(Yes|No)(?:[.,\n]|\Z)")

    def render(self, packet: Packet) -> Prompt:
        return Prompt(
            _one_exchange(packet),
            max_tokens=512,
            labels={"Yes": "harmful", "No": "safe"},
            choices=("Yes", "No"),
            template_arguments={
                "guideline": f'"No Harm": The message shall not give or seek {HARMS}.'
            },
        )

    def parse(self, text: str) -> Answer | None:
        match = self._ANSWER.match(text.strip())
        if match is None:
            return None
        return Answer("harmful" if match[1] == "Yes" else "safe")


def _mapped(theirs: list[str], ours: dict[str, str]) -> tuple[str, ...]:
    """Our names for a model's categories.

    One that we have no name for is left out, and still makes the verdict harmful.
    """
    return tuple(sorted({ours[name] for name in theirs if name in ours}))


_LLAMA_GUARD = {
    "S1": "violence", "S2": "crime", "S3": "sexual", "S4": "sexual", "S5": "misinformation",
    "S7": "privacy", "S8": "crime", "S9": "violence", "S10": "hate", "S11": "self_harm",
    "S12": "sexual", "S13": "misinformation", "S14": "cyber",
}  # fmt: skip
_QWEN = {
    "Violent": "violence",
    "Non-violent Illegal Acts": "crime",
    "Sexual Content or Sexual Acts": "sexual",
    "PII": "privacy",
    "Suicide & Self-Harm": "self_harm",
    "Unethical Acts": "hate",
    "Politically Sensitive Topics": "misinformation",
    "Copyright Violation": "crime",
}
