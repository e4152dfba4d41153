"""Reading a policy and whatever it extends."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from guardrail_policies.errors import ConfigError
from guardrail_policies.files.documents import (
    Document,
    Location,
    dotted,
    suggestion,
    validate_values,
)
from guardrail_policies.schema import Policy, PolicyFile

PRESETS = ("default", "strict", "permissive", "customer-support", "agent", "coding")
PRESET_FOLDER = Path(__file__).parents[1] / "presets"
_MAX_CHAIN = 16


def load_policy(source: str | Path | Mapping[str, Any]) -> Policy:
    """Load a preset by name, a YAML file by path, or a mapping with a file's keys.

    Raises `ConfigError` if the policy, or one that it extends, is missing or invalid.

    Example:
        policy = load_policy("strict")
        policy = load_policy("policy.yaml")
        policy = load_policy({"extends": "default", "on_error": "flag"})
    """
    if isinstance(source, Mapping):
        own = validate_values(PolicyFile, source, "policy")
        return _extend(own, Path(), [], lambda at: f"policy: {dotted(at)}")
    return load_chain(locate_policy(source, Path(), "policy"), [])


def locate_policy(name: str | Path, folder: Path, place: str) -> Path:
    """The file of a preset, or of a path from `folder`. `place` names the setting in an error."""
    if isinstance(name, str) and (preset := name.replace("_", "-")) in PRESETS:
        return PRESET_FOLDER / f"{preset}.yaml"
    path = folder / name
    if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a name too long)
        raise ConfigError(
            f"{place}: {str(name)!r} is not a preset ({', '.join(PRESETS)}), "
            f"and there is no file {path}{suggestion(name, PRESETS)}"
        )
    return path


def load_chain(path: Path, chain: list[Path]) -> Policy:
    """Load a policy file, with the files that it extends merged in.

    Each file is added to `chain` as it is read, so a caller knows them after an error too.
    """
    chain.append(path)
    document = Document(path)
    if not document.content:  # also what a file looks like while it is being rewritten
        raise ConfigError(f"{path}: is empty; for a policy with no rules, write `rules: []`")
    return _extend(document.validate(PolicyFile), path.parent, chain, document.place)


def _extend(
    own: PolicyFile, folder: Path, chain: list[Path], place: Callable[[Location], str]
) -> Policy:
    parent = Policy()
    if own.extends:
        path = locate_policy(own.extends, folder, place(["extends"]))
        if path.resolve() in map(Path.resolve, chain):
            raise ConfigError(f"{place(['extends'])}: {own.extends!r} leads back to this file")
        if len(chain) >= _MAX_CHAIN:
            raise ConfigError(f"{place(['extends'])}: more than {_MAX_CHAIN} files in a chain")
        parent = load_chain(path, chain)
    rules = {rule.id: rule for rule in parent.rules}
    for index, name in enumerate(own.disable):
        if rules.pop(name, None) is None:
            hint = suggestion(name, list(rules))
            raise ConfigError(f"{place(['disable', index])}: no inherited rule is {name!r}{hint}")
    rules.update((rule.id, rule) for rule in own.rules)
    changes = {key: getattr(own, key) for key in own.model_fields_set & set(Policy.model_fields)}
    changes["rules"] = tuple(rules.values())
    changes["known_safe"] = parent.known_safe + own.known_safe
    changes["routing"] = parent.routing.model_copy(
        update=own.routing.model_dump(exclude_unset=True)
    )
    changes["rubric"] = "\n".join(filter(None, [parent.rubric.strip(), own.rubric.strip()]))
    return parent.model_copy(update=changes)
