import pytest
from support import MARKER, chat

from guardrail import ConfigError, Guard
from guardrail_policies import load_policy


def test_extends_merges_overrides_and_disables(tmp_path):
    (tmp_path / "base.yaml").write_text(
        "extends: default\nrubric: First.\nrouting: {multi_turn: never}\n"
        "rules: [{id: mine, match: {pattern: x}, action: flag}]"
    )
    (tmp_path / "top.yaml").write_text(
        "extends: base.yaml\nrubric: Second.\nrouting: {uncertain: false}\ndisable: [secrets]\n"
        "rules: [{id: mine, match: {pattern: x}, action: block}]"
    )
    policy = load_policy(tmp_path / "top.yaml")
    actions = {rule.id: rule.action for rule in policy.rules}
    blocking = dict.fromkeys(["harmful-response", "harmful-request", "mine"], "block")
    assert actions == blocking | {"injection": "flag"}
    assert (policy.routing.multi_turn, policy.routing.uncertain) == ("never", False)
    assert policy.rubric == "First.\nSecond."


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_paths_are_relative_to_the_config(tmp_path, encoding):
    rule = f"rules:\r\n  - {{id: a, match: {{pattern: {MARKER}}}, action: block}}\r\n"
    (tmp_path / "policy.yaml").write_text(rule, encoding)
    (tmp_path / "guardrail.yaml").write_text("policy: policy.yaml\nencoder: none\n", encoding)
    assert Guard.from_file(tmp_path / "guardrail.yaml").check(chat(MARKER)).rules == ("a",)


RULE = "rules:\n  - id: a\n    match: {pattern: x}\n    action: block\n"
ALIASES = "a: &a [1, 1]\n" + "".join(
    f"{new}: &{new} [{', '.join([f'*{old}'] * 9)}]\n"
    for old, new in zip("abcdefgh", "bcdefghi", strict=True)
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (RULE.replace("block", "blok"), [":4: rules[0].action", "'blok'", "did you mean 'block'"]),
        (RULE.replace("pattern", "patern"), [":3: rules[0].match.patern", "mean 'pattern'"]),
        (RULE.replace("x}", "'(?=x)'}"), [":3: rules[0].match.pattern", "RE2", "(?=x)"]),
        (RULE.replace("x}", "'x*'}"), [":3:", "empty text"]),
        (RULE.replace("x}", "x, score: 1}"), [":3:", "cannot share"]),
        (RULE.replace("pattern: x", "pii: emial"), [":3:", "did you mean 'email'"]),
        (RULE.replace("    action: block\n", ""), [":2: rules[0].action", "required"]),
        (RULE + RULE, [":5: rules", "twice"]),
        (RULE + RULE[7:], [":1: rules", "2 rules have the id 'a'"]),
        ("\nextends: stirct", [":2: extends", "did you mean 'strict'"]),
        ("extends:", [":1: extends", "is empty"]),
        ("extends: policy.yaml", [":1: extends", "leads back"]),
        ("extends: default\ndisable: [secret]", [":2: disable[0]", "did you mean 'secrets'"]),
        ("version: 2", [":1: version", "got 2"]),
        ("rules: [\n", [":2: invalid YAML"]),
        ("- a", ["top level", "mapping"]),
        ("a: !!python/object/apply:os.getcwd []", [":1: invalid YAML"]),
        ("a: " + "[" * 5000, ["nested"]),
        (ALIASES, ["aliases"]),
    ],
    ids=lambda value: "" if isinstance(value, str) else value[-1],
)
def test_a_bad_policy_names_file_line_and_key(tmp_path, text, expected):
    (tmp_path / "policy.yaml").write_text(text)
    with pytest.raises(ConfigError) as raised:
        load_policy(tmp_path / "policy.yaml")
    assert [part for part in ["policy.yaml", *expected] if part not in str(raised.value)] == []


JUDGE = "judges:\n  - {name: a, model: m, base_url: 'http://127.0.0.1:1/v1'}\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("policy: missing.yaml", r":1: policy: 'missing.yaml' is not a preset"),
        ("encodr: none", r":1: encodr: unknown key; did you mean 'encoder'"),
        (JUDGE.replace("http://", ""), r":2: judges\[0\].base_url: should be an http"),
        (JUDGE + JUDGE[8:], "two judges are named 'a'"),
        (JUDGE + "panel: {quorum: 2}", ":3: panel: a quorum of 2"),
        (JUDGE.replace("}", ", api_key_env: UNSET_NAME}"), "UNSET_NAME is not set"),
        ("encoder: ./nowhere", "is not `default`, `none`, a folder or a Hub id"),
        ("encoder: {backend: vllm}", "needs base_url and labels"),
    ],
)
def test_a_bad_config_says_what_is_wrong(tmp_path, text, expected):
    (tmp_path / "guardrail.yaml").write_text(text)
    with pytest.raises(ConfigError, match=expected):
        Guard.from_file(tmp_path / "guardrail.yaml")


@pytest.mark.parametrize(
    "setting",
    [{"api_key": "sk-secret"}, {"api_key_env": "sk-secret"}, {"base_url": "http://u:sk-secret@h"}],
)
def test_a_key_in_the_wrong_place_is_not_repeated(setting):
    with pytest.raises(ConfigError) as raised:
        Guard(judges=[{"name": "a", "model": "m", "base_url": "http://127.0.0.1:1", **setting}])
    assert "sk-secret" not in str(raised.value)
