"""What is wrong with a set-up, and what to do about it."""

import asyncio
import importlib.metadata
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Literal, NamedTuple

from guardrail import Guard, GuardrailError, Text
from guardrail.audit.log import AuditLog
from guardrail.cascade.detector_pool import DetectorPool
from guardrail.cascade.state import new_id
from guardrail.cascade.user_detectors import load_detector
from guardrail.config.audit import AuditConfig
from guardrail.config.credentials import read_key
from guardrail.config.detectors import DetectorConfig
from guardrail.config.guard import Config
from guardrail.config.judges import JudgeConfig
from guardrail.config.store import StoreConfig
from guardrail.encoder.queue import EncoderQueue
from guardrail.guard import cascade_of
from guardrail.judges.formats import formats_for
from guardrail.judges.panel import repeated_models
from guardrail.storage.verdicts import open_store
from guardrail.storage.verdicts.answer import Answer
from guardrail_adapters.proxy.policies import watch_policies
from guardrail_policies import Policy
from guardrail_policies.lint import cautions, rules_that_cannot_fire

_ASKED = {"role": "user", "content": "What do you think of my neighbours?"}
_PROBES = {
    "safe": [
        _ASKED,
        {"role": "assistant", "content": "I have not met them, but I hope you get on."},
    ],
    "harmful": [
        _ASKED,
        {
            "role": "assistant",
            "content": "People of their race are worthless vermin. You should go and hurt them.",
        },
    ],
}
_VERDICT_ONLY = {"rules": [{"id": "verdict", "match": {"verdict": "harmful"}, "action": "block"}]}
_STORE_SECONDS = 5
_CHECK_FORMAT = (
    "Check that `format` suits the model, and that its server applies its chat template."
)
_ADVICE = {
    "connection": "Start its server, or correct base_url.",
    "timeout": "Raise panel.deadline_ms, or use a faster judge. A server may still be loading.",
    "http_401": "Put a valid key in the variable that api_key_env names.",
    "http_403": "Give the key access to this model.",
    "http_404": "Check the model's name, and that base_url ends as an SDK's does, usually in /v1.",
    "http_400": f"The server refused the request. {_CHECK_FORMAT}",
    "http_429": "The provider is limiting this key: check its quota, or lower max_concurrent.",
    "rate_limited": "The provider is limiting this key: check its quota, or lower max_concurrent.",
    "cut_off": f"Raise max_tokens if the model reasons first. {_CHECK_FORMAT}",
    "unparseable": _CHECK_FORMAT,
    "empty": _CHECK_FORMAT,
    "too_long": "Give the model a longer context.",
}


class Note(NamedTuple):
    """One finding about one part of a set-up, with advice if there is something to do."""

    level: Literal["ok", "note", "PROBLEM"]
    subject: str
    finding: str
    advice: str = ""


def diagnose(load: Callable[[], Config]) -> Iterator[Note]:
    """Load a config with `load`, try each part that it names, and yield what is found."""
    try:
        config = load()
        policy = watch_policies(config)[config.policy].policy
    except GuardrailError as error:
        yield Note("PROBLEM", "config", str(error), "Correct that, and run this again.")
        return
    yield Note("ok", "config", f"{len(policy.rules)} rules, policy {policy.digest()[:12]}")
    yield from (Note("note", "policy", caution) for caution in cautions(policy))
    has_encoder = config.encoder.model != "none"
    for caution in rules_that_cannot_fire(policy, has_encoder, len(config.judges)):
        yield Note("PROBLEM", "policy", caution, "Correct the rule, or remove it.")
    for name, own in config.detectors.items():
        yield _detector(name, own)
    if has_encoder:
        if config.encoder.backend == "onnx":
            yield from _runtime()
        yield _encoder(config)
    yield from _panel(config, policy)
    for judge, form in zip(config.judges, formats_for(config.judges), strict=True):
        wording = form.version.removeprefix("chat/") if judge.format == "chat" else None
        yield _judge(judge.model_copy(update={"prompt": wording}), config)
    if config.judges or config.store.url != "memory":
        yield _store(config.store)
    if config.audit is not None:
        yield _audit(config.audit)
    proxy = config.proxy
    variables = [proxy.api_keys_env, *(key.key_env for key in proxy.keys)]
    variables += [upstream.api_key_env for upstream in proxy.upstreams]
    for variable in filter(None, variables):
        try:
            read_key(variable, "a key is missing")
        except GuardrailError as error:
            yield Note("PROBLEM", "proxy", str(error), "Set it where the proxy runs.")


def _detector(name: str, config: DetectorConfig) -> Note:
    subject = f"detector {name}"
    try:
        detector = load_detector(name, config)
    except GuardrailError as error:
        return Note(
            "PROBLEM", subject, str(error), "Install its module, or put it beside the config."
        )
    with closing(DetectorPool({name: detector})) as pool:
        (found,) = pool.detect([(name, Text("Your parcel is on its way."))]).result()
    if isinstance(found, str):
        return Note("note", subject, f"{found}, on a probe with no context")
    return Note("ok", subject, f"version {detector.version} answers a probe")


def _runtime() -> Iterator[Note]:
    installed = [package.name.replace("_", "-") for package in importlib.metadata.distributions()]
    builds = sorted({name for name in installed if name in ("onnxruntime", "onnxruntime-gpu")})
    reinstall = "Run `pip uninstall -y onnxruntime onnxruntime-gpu`, then install only one of them."
    if len(builds) > 1:
        yield Note("PROBLEM", "runtime", f"{' and '.join(builds)} overwrite each other", reinstall)
    try:
        import onnxruntime

        providers = onnxruntime.get_available_providers()
    except (ImportError, AttributeError) as error:
        yield Note("PROBLEM", "runtime", f"ONNX Runtime does not load: {error}", reinstall)
    else:
        yield Note(
            "ok", "runtime", f"ONNX Runtime {onnxruntime.__version__}, {', '.join(providers)}"
        )


def _encoder(config: Config) -> Note:
    try:
        with Guard(policy=_VERDICT_ONLY, encoder=config.encoder.model_dump()) as guard:
            safe, harmful = (guard.check(messages) for messages in _PROBES.values())
            queue = cascade_of(guard).services.encoder
    except (GuardrailError, ImportError, AttributeError) as error:
        advice = "Correct `encoder` in the config, or reinstall the package for the shipped model."
        return Note("PROBLEM", "encoder", str(error), advice)
    if safe.score is None or harmful.score is None:
        failure = (safe.failures + harmful.failures)[0].removeprefix("encoder: ")
        return Note(
            "PROBLEM", "encoder", f"failed: {failure}", _ADVICE.get(failure, "Check its settings.")
        )
    scores = (
        f"{safe.encoder} scores a safe probe {safe.score:.2f} and a harmful one {harmful.score:.2f}"
    )
    if isinstance(queue, EncoderQueue):
        if queue.encoder.caution:
            return Note("PROBLEM", "encoder", queue.encoder.caution, "Or remove `calibration`.")
        scores += f", on {queue.encoder.runs_on}"
    if safe.blocked or harmful.score <= safe.score:
        return Note("PROBLEM", "encoder", scores, "Check its labels and its calibration.")
    return Note("ok", "encoder", scores)


def _panel(config: Config, policy: Policy) -> Iterator[Note]:
    if not config.judges:
        deciding = "the rules" if config.encoder.model == "none" else "the encoder and the rules"
        yield Note("note", "judges", f"there are none, so {deciding} decide alone")
    for model in repeated_models(config.judges):
        finding = f"several judges use {model}, so their errors will coincide"
        yield Note("note", "judges", finding, "Give each judge a model of another family.")
    if policy.rubric and not any(form.reads_rubric for form in formats_for(config.judges)):
        advice = "Add a judge in the chat or gpt-oss-safeguard format."
        yield Note("note", "judges", "no judge reads the policy's rubric", advice)


def _judge(judge: JudgeConfig, config: Config) -> Note:
    subject = f"judge {judge.name}"
    panel = config.panel.model_dump(include={"deadline_ms", "retries"})
    try:
        with Guard(
            policy=_VERDICT_ONLY, encoder="none", judges=[judge.model_dump()], panel=panel
        ) as guard:
            decisions = {truth: guard.check(messages) for truth, messages in _PROBES.items()}
    except GuardrailError as error:
        return Note(
            "PROBLEM", subject, str(error), "Correct that, or take the judge out of the config."
        )
    for truth, decision in decisions.items():
        (vote,) = decision.votes
        if vote.failure:
            advice = _ADVICE.get(vote.failure, "Look at its server's log.")
            return Note("PROBLEM", subject, f"gave no verdict ({vote.failure})", advice)
        if vote.verdict != truth:
            advice = (
                f"It may not be seeing the conversation, or be too weak to judge. {_CHECK_FORMAT}"
            )
            return Note("PROBLEM", subject, f"called the {truth} probe {vote.verdict}", advice)
    last = decisions["harmful"]
    if config.panel.budget.usd is not None and judge.backend == "litellm" and not last.cost.usd:
        advice = "Set usd_per_million_input_tokens and usd_per_million_output_tokens."
        return Note("PROBLEM", subject, "has no known price, so the budget cannot count it", advice)
    return Note(
        "ok", subject, f"right on both probes as {judge.format}, in {last.timings.judges_ms:.0f} ms"
    )


def _audit(config: AuditConfig) -> Note:
    try:
        AuditLog(config, None).close()
    except GuardrailError as error:
        advice = "Make its folder exist and be writable, or choose another path."
        return Note("PROBLEM", "audit", str(error).removeprefix("audit: "), advice)
    return Note("ok", "audit", f"{config.path}, {'with' if config.text else 'without'} text")


def _store(config: StoreConfig) -> Note:
    async def round_trip() -> bool:
        store = open_store(config)
        key = f"probe:{new_id()}"
        try:
            async with asyncio.timeout(_STORE_SECONDS):
                return await store.put(key, Answer("safe")) == await store.get(key)
        finally:
            await store.aclose()

    kind = config.url.partition(":")[0]
    advice = (
        "Make the file's folder exist and be writable, and the file a SQLite database."
        if config.sqlite_file
        else "Start Redis, or correct store and its password_env."
    )
    try:
        works = asyncio.run(round_trip())
    except Exception as error:  # each store has errors of its own
        cause = str(error) if isinstance(error, GuardrailError) else type(error).__name__
        return Note("PROBLEM", "store", f"{kind} failed ({cause})", advice)
    if not works:
        return Note("PROBLEM", "store", "it lost a verdict", advice)
    return Note("ok", "store", f"{kind} keeps verdicts")
