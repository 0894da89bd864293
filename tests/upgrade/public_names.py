"""Prints the public names of the tree that it is given, one a line. It must run on the released tree too."""

import dataclasses
import importlib
import inspect
import json
import pkgutil
import subprocess
import sys
import typing
from pathlib import Path

import yaml
from pulumi import Resource, dynamic

import pulumi_gpufleet
from ansible_collections.gpufleet.llm.plugins.module_utils._engines.registry import ENGINES
from ansible_collections.gpufleet.llm.plugins.module_utils._model import facts, fleet, schema


def public(names):
    return sorted(name for name in names if not name.startswith("_"))


def documented(path, entries):
    """Options or returns, in Ansible's form. That one may be left out is a promise too."""
    for name in public(entries or {}):
        entry, here = entries[name], f"{path}.{name}"
        yield here
        yield from (f"{here} takes {choice}" for choice in entry.get("choices") or ())
        if not entry.get("required"):
            yield f"{here} defaults to {entry.get('default')!r}"
        for inner in ("suboptions", "options", "contains"):
            yield from documented(here, entry.get(inner))


def plugins(collection, kind, folder):
    names = [
        f"gpufleet.llm.{name}" for name in public(it.stem for it in (collection / "plugins" / folder).glob("*.py"))
    ]
    argv = [Path(sys.executable).with_name("ansible-doc"), "--json", "-t", kind, *names]
    found = json.loads(subprocess.run(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, check=True).stdout)
    for name, plugin in found.items():
        assert Path(plugin["doc"]["filename"]).is_relative_to(collection)
        yield f"{kind} {name}"
        yield from documented(f"{kind} {name} option", plugin["doc"].get("options"))
        returned = plugin["return"] or {}
        yield from documented(f"{kind} {name} return", returned.get("_value", {}).get("contains") or returned)
        for at, option in enumerate(plugin["doc"].get("positional", "").replace(",", " ").split()):
            yield f"{kind} {name} argument {at} is {option}"


def roles(collection):
    for role in (collection / "roles").iterdir():
        yield f"role {role.name}"
        specs = yaml.safe_load((role / "meta/argument_specs.yml").read_text())["argument_specs"]
        yield from documented(f"role {role.name} option", specs["main"].get("options"))
        defaults = yaml.safe_load((role / "defaults/main.yml").read_text()) or {}
        yield from (f"role {role.name} sets {name} to {defaults[name]!r}" for name in public(defaults))


def records_in(hint):
    if dataclasses.is_dataclass(hint):
        yield hint
    for inner in typing.get_args(hint):
        yield from records_in(inner)


def keys(path, cls):
    hints = typing.get_type_hints(cls)
    for name, key in schema.keys_of(cls).items():
        here = f"{path}.{name}"
        yield here
        choices = ENGINES if name == "engine" else getattr(key.kind, "choices", ())
        yield from (f"{here} takes {choice}" for choice in choices)
        if key.default is not schema.REQUIRED and not dataclasses.is_dataclass(key.default):
            yield f"{here} defaults to {key.default!r}"
        for record in records_in(hints[key.attribute]):
            yield from keys(here, record)


def pulumi_names():
    for name in pulumi_gpufleet.__all__:
        exported = getattr(pulumi_gpufleet, name)
        yield f"pulumi {name}"
        own = [it for it in exported.__mro__ if it.__module__.startswith("pulumi_gpufleet")]
        yield from (f"pulumi {name}.{it}" for cls in own for it in public(inspect.get_annotations(cls)))
        if issubclass(exported, Resource):
            yield from (f"pulumi {name}.{it}" for cls in own for it in public(vars(cls)))
            yield from (f"pulumi {name}({it})" for it in inspect.signature(exported).parameters)
    # State holds each resource's type, and its provider pickled by its class path.
    for found in pkgutil.iter_modules(pulumi_gpufleet.__path__, "pulumi_gpufleet."):
        for name, cls in inspect.getmembers(importlib.import_module(found.name), inspect.isclass):
            if cls.__module__ != found.name:
                continue
            if issubclass(cls, dynamic.Resource):
                yield f"pulumi type {cls._resource_type_name}"
            elif issubclass(cls, dynamic.ResourceProvider) and name != "Provider":
                yield f"pulumi provider {found.name}.{name}"
                if hasattr(cls, "INPUTS"):
                    yield from keys(f"pulumi provider {name} input", cls.INPUTS)


def names_of(tree):
    assert all(Path(it.__file__).is_relative_to(tree) for it in (pulumi_gpufleet, schema))
    collection = tree / "ansible_collections/gpufleet/llm"
    yield from plugins(collection, "module", "modules")
    yield from plugins(collection, "filter", "filter")
    yield from roles(collection)
    yield from (f"playbook {name}" for name in public(it.stem for it in collection.glob("playbooks/*.yml")))
    yield from keys("spec", fleet.Fleet)
    yield from keys("facts", facts.Node)
    yield from keys("host variables", facts.NodeSettings)
    yield from pulumi_names()


if __name__ == "__main__":
    print("\n".join(names_of(Path(sys.argv[1]))))
