"""Describes what users can rely on, as a mapping from each public thing to a list of facts.

A fact about something that the user must give ends in " required".
"""

import ast
import importlib
import importlib.util
import inspect
import tomllib
from pathlib import Path
from typing import Literal, get_args, get_origin

import typer
from pydantic import AliasChoices, BaseModel

PACKAGES = ["guardrail", "guardrail_adapters", "guardrail_policies"]
INTEGRATIONS = [f"guardrail_adapters.integrations.{n}" for n in ("langchain", "openai_agents")]
# LiteLLM has an environment of its own, and Ray reads its settings when it is first imported.
NOT_IMPORTED = ["guardrail_adapters.integrations.litellm", "guardrail_adapters.ray.application"]
PROTOCOLS = ("__init__", "__enter__", "__exit__")


def describe(project, files):
    """`project` is the path of pyproject.toml, and `files` maps each kind of file to its model."""
    surface = dict(_packaging(project))
    for name in PACKAGES + INTEGRATIONS:
        surface.update(_module(importlib.import_module(name)))
    for name in NOT_IMPORTED:
        surface.update(_source(name))
    surface.update(_commands())
    for kind, model in files.items():
        surface.update(_keys(f"{kind} file", model))
    return surface


def _packaging(path):
    project = tomllib.loads(Path(path).read_text())["project"]
    yield "extras", list(project["optional-dependencies"])
    for group, points in {"scripts": project["scripts"], **project["entry-points"]}.items():
        yield f"entry points of {group}", [f"{name} = {to}" for name, to in points.items()]


def _is_public(name):
    return not name.startswith("_") or name in PROTOCOLS


def _is_ours(thing):
    return str(getattr(thing, "__module__", "")).startswith("guardrail")


def _module(module):
    names = getattr(module, "__all__", None) or [
        name
        for name, thing in vars(module).items()
        if name[0] != "_" and getattr(thing, "__module__", "").startswith(module.__name__)
    ]
    yield module.__name__, list(names)
    for name in names:
        thing = getattr(module, name)
        place = f"{module.__name__}.{name}"
        if inspect.isclass(thing):
            yield from _class(place, thing)
        elif inspect.isfunction(thing):
            yield f"{place}()", _parameters(thing)
        elif isinstance(thing, tuple):
            yield place, list(thing)


def _class(place, kind):
    facts = [f"is {base.__name__}" for base in kind.__mro__[1:] if issubclass(base, Exception)]
    for owner in filter(_is_ours, kind.__mro__):
        for name in filter(_is_public, vars(owner)):
            member = getattr(kind, name)
            if isinstance(member, property):
                facts.append(name)
            elif inspect.isroutine(member) and _is_ours(member):
                yield f"{place}.{name}()", _parameters(member)
    if facts:
        yield place, facts
    if issubclass(kind, BaseModel):
        yield from _keys(f"{place} fields", kind)


def _parameters(function):
    """Such as `1 messages required` for the first positional one, and `*policy='default'`."""
    facts = ["async"] * inspect.iscoroutinefunction(function)
    parameters = inspect.signature(function).parameters.values()
    for position, each in enumerate((p for p in parameters if p.name != "self"), 1):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            facts.append("*args" if each.kind == each.VAR_POSITIONAL else "**kwargs")
            continue
        opening = "*" if each.kind == each.KEYWORD_ONLY else f"{position} "
        name = "/" if each.kind == each.POSITIONAL_ONLY else each.name
        default = " required" if each.default is each.empty else f"={each.default!r}"
        facts.append(f"{opening}{name}{default}")
    return facts


def _source(module):
    functions = ast.FunctionDef | ast.AsyncFunctionDef
    for node in ast.parse(Path(importlib.util.find_spec(module).origin).read_text()).body:
        if isinstance(node, functions) and node.name[0] != "_":
            yield f"{module}.{node.name}()", _parameters(_stub(node))
        elif isinstance(node, ast.ClassDef) and node.name[0] != "_":
            for method in node.body:
                if isinstance(method, functions) and _is_public(method.name):
                    yield f"{module}.{node.name}.{method.name}()", _parameters(_stub(method))
        elif isinstance(node, ast.ClassDef):  # the model of what `serve run` may pass
            fields = [field for field in node.body if isinstance(field, ast.AnnAssign)]
            facts = [field.target.id + " required" * (field.value is None) for field in fields]
            yield f"{module} arguments", facts


def _stub(node):
    """A function with the node's parameters, and none of its annotations or its body."""
    for argument in ast.walk(node.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    opening = "async def" if isinstance(node, ast.AsyncFunctionDef) else "def"
    names = {}
    exec(f"{opening} stub({ast.unparse(node.args)}): pass", names)
    return names["stub"]


def _commands():
    main = importlib.import_module("guardrail_adapters.cli.main")
    main.add_plugins()
    return _command("$ guardrail", typer.main.get_command(main.app))


def _command(place, command):
    facts = []
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for each in command.params:
        if each in arguments:
            names = [f"argument {arguments.index(each) + 1}"]
        else:
            value = "" if each.is_flag else " X"
            names = [f"{flag}{value}" for flag in each.opts + each.secondary_opts]
        names = [f"{name}..." if each.multiple or each.nargs < 0 else name for name in names]
        facts += [name + " required" * each.required for name in names]
        facts += [f"{each.opts[0]} {choice}" for choice in each.type_descriptor.choices or ()]
    yield place, facts
    for name, inner in getattr(command, "commands", {}).items():
        yield from _command(f"{place} {name}", inner)


def _keys(place, model):
    """Each key of a model, each word that a key may be set to, and so for the models inside."""
    facts = []
    inner = []
    for name, field in model.model_fields.items():
        alias = field.validation_alias
        names = alias.choices if isinstance(alias, AliasChoices) else [alias or name]
        facts += [each + " required" * field.is_required() for each in names]
        for kind in _kinds_in(field.annotation):
            if get_origin(kind) is Literal:
                facts += [f"{name}={word}" for word in get_args(kind)]
            elif inspect.isclass(kind) and issubclass(kind, BaseModel) and kind is not model:
                inner.append((f"{place}/{name}", kind))
    yield place, list(dict.fromkeys(facts))
    for inner_place, kind in inner:
        yield from _keys(inner_place, kind)


def _kinds_in(annotation):
    yield annotation
    for argument in get_args(annotation):
        yield from _kinds_in(argument)
