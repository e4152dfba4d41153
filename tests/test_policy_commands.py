"""`guardrail policy`, and following a policy's files."""

import json
import re

import jsonschema
import pytest
import yaml
from support import MARKER, MARKER_POLICY, ROOT, chat, rules_only, write_lines
from typer.testing import CliRunner

from guardrail import ConfigError
from guardrail_adapters.cli.main import app
from guardrail_policies import PRESETS, load_policy
from guardrail_policies.files.loading import PRESET_FOLDER
from guardrail_policies.files.watching import WatchedPolicy


def policy_command(*arguments):
    return CliRunner().invoke(app, ["policy", *map(str, arguments)])


def validator(kind):
    return jsonschema.Draft202012Validator(json.loads(policy_command("schema", kind).stdout))


@pytest.fixture
def file(tmp_path):
    return write_lines(tmp_path / "policy.yaml", [MARKER_POLICY])


def test_check_gives_the_digest_and_warns_of_what_is_probably_not_meant(file):
    assert policy_command("check", file).stdout == (
        f"valid: 6 rules, digest {load_policy(file).digest()}\n"
    )
    file.write_text("rules: [{id: ok, match: {words: x}, action: allow, mode: shadow}]")
    result = policy_command("check", file)
    assert result.exit_code == 0
    for warning in ("not enforced: ok", "add `extends: default`", "exempts nothing"):
        assert warning in result.stdout


@pytest.mark.parametrize("content", ["", "# only a comment\n"])
def test_an_empty_file_is_not_a_policy_without_rules(file, content):
    file.write_text(content)
    assert "is empty" in str(policy_command("check", file).exception)


@pytest.mark.parametrize("form", [[], ["--json"]])
def test_show_prints_the_same_policy_whole(file, form):
    write_lines(file, [MARKER_POLICY | {"extends": "strict", "refusal": "Nej\x1b tack, sa hon å"}])
    shown = policy_command("show", file, *form).stdout
    (copy := file.with_name("copy.yaml")).write_text(shown)
    assert load_policy(copy).digest() == load_policy(file).digest()
    assert "extends" not in shown
    assert "\x1b" not in shown


@pytest.mark.parametrize("preset", PRESETS)
def test_each_preset_passes_its_cases(preset):
    result = policy_command("test", preset)
    assert result.exit_code == 0, result.stdout


def test_failing_cases_are_named_with_their_line(file):
    write_lines(file, [MARKER_POLICY | {"mode": "shadow"}])
    file.with_name("policy.tests.yaml").write_text(
        f"""cases:
        - {{name: right, response: {MARKER}, action: block, rules: no-codename}}
        - {{name: action, prompt: hello, action: block}}
        - {{name: rule, prompt: {MARKER}, action: block, rules: secrets}}
        - {{name: text, response: ada@example.com, action: redact, delivered: nothing}}
        """
    )
    config = write_lines(file.with_name("c.yaml"), [{"policy": file.name, "encoder": "none"}])
    result = policy_command("test", "--config", config)
    assert result.exit_code == 1
    assert re.findall(r"tests.yaml:(\d)", result.stdout) == ["3", "4", "5"]
    assert "expected block, got allow by no rule" in result.stdout
    assert result.stdout.endswith("1 of 4 passed\n")


def test_a_policy_without_cases_does_not_pass(file):
    assert "policy.tests.yaml: no such file" in str(policy_command("test", file).exception)


def test_the_schemas_accept_what_loads():
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    for kind, name in (("policy", "policy"), ("config", "guardrail")):
        examples = re.findall(rf"```yaml\n# {name}.yaml\n(.*?)```", manual, re.S)
        assert examples
        for example in examples:
            validator(kind).validate(yaml.safe_load(example))
    for path in PRESET_FOLDER.iterdir():
        kind = "tests" if ".tests" in path.name else "policy"
        validator(kind).validate(yaml.safe_load(path.read_text()))
    short = {"id": "a", "match": {"secret": True}, "action": "flag", "stage": "request"}
    validator("policy").validate({"rules": [short]})
    validator("config").validate({"encoder": "none", "judges": ["local"], "audit": "a.jsonl"})


@pytest.mark.parametrize(
    "bad",
    [{"mode": "shadwo"}, {"rule": []}, {"rules": [{"id": "a", "match": {"pii": "name"}}]}],
    ids=str,
)
def test_the_schema_refuses_mistakes(bad):
    assert not validator("policy").is_valid(bad)


def test_a_guard_reloads_when_asked_and_keeps_the_last_good_policy(file):
    guard = rules_only(file)
    digest = guard.digest
    file.write_text("mode: shadwo")
    with pytest.raises(ConfigError):
        guard.reload_policy()
    assert guard.check(chat(MARKER)).blocked
    file.write_text("extends: default")
    guard.reload_policy()
    assert not guard.check(chat(MARKER)).blocked
    assert guard.digest != digest


def settled(watched):
    return any([watched.poll() for _ in range(4)])  # noqa: C419 (every poll must run)


def test_a_watched_policy_follows_the_files_that_it_extends(file):
    watched = WatchedPolicy.open(str(file))
    assert not settled(watched)
    file.write_text("extends: parent.yaml")
    assert settled(watched)
    assert "there is no file" in watched.error
    assert not settled(watched)
    assert watched.policy == load_policy(MARKER_POLICY)
    for preset in ("strict", "permissive"):
        file.with_name("parent.yaml").write_text(f"extends: {preset}")
        assert settled(watched)
        assert (watched.policy, watched.error) == (load_policy(preset), None)


def test_a_file_that_is_being_written_is_not_read(file):
    watched = WatchedPolicy.open(str(file))
    for written in ("", "refusal: Nope\n", "refusal: Nope\nextends: strict\n"):
        file.write_text(written)
        assert not watched.poll()
    assert watched.poll()
    assert watched.policy.sensitivity == "high"
