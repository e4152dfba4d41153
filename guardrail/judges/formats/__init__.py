"""What each kind of judge is sent, and how its answer is read. Doubt is a failure, never a pass."""

import itertools
from collections.abc import Iterator, Sequence

from guardrail.config.judges import JudgeConfig
from guardrail.judges.formats import guard_models, rubric
from guardrail.judges.formats.base import Format


def formats_for(judges: Sequence[JudgeConfig]) -> Iterator[Format]:
    """The format of each judge, in order.

    Chat judges that name no prompt get different wordings, so that no one wording decides.
    """
    chosen = {judge.prompt for judge in judges}
    wordings = itertools.cycle(sorted(rubric.WORDINGS, key=lambda name: name in chosen))
    for judge in judges:
        match judge.format:
            case "chat":
                yield rubric.Chat(judge.prompt or next(wordings))
            case "gpt-oss-safeguard":
                yield rubric.GptOssSafeguard()
            case "llama-guard":
                yield guard_models.LlamaGuard(judge.model)
            case "qwen3guard":
                yield guard_models.Qwen3Guard(judge.controversial == "harmful")
            case "granite-guardian":
                yield guard_models.GraniteGuardian()
            case "shieldgemma":
                yield guard_models.ShieldGemma()
