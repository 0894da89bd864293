"""Module options and their documentation, derived from the model's keys."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._engines.registry import ENGINES
from .._model.facts import NodeSettings
from .._model.gateway import GatewaySettings, Route
from .._model.kinds import ENGINE
from .._model.orders import Orders, Read
from .._model.query import Query
from .._model.schema import REQUIRED, Choice, ListOf, keys_of
from .._model.server import Server, Sku

Options = dict[str, dict[str, Any]]


def options_of(cls: type, *only: str) -> Options:
    """In the form of DOCUMENTATION."""
    options: Options = {}
    for name, key in keys_of(cls).items():
        if only and name not in only:
            continue
        option = options[name] = {"description": key.doc, "type": key.kind.ansible_type}
        if isinstance(key.kind, ListOf) and option["type"] == "list":
            option["elements"] = "raw"
        if isinstance(key.kind, Choice):
            option["choices"] = list(key.kind.choices)
        if key.kind is ENGINE:
            option["choices"] = sorted(ENGINES)
        if key.default is REQUIRED:
            option["required"] = True
        elif isinstance(key.default, (str, int, float)):
            option["default"] = key.default
        if key.secret:
            option["no_log"] = True
    return options


def node_options() -> Options:
    options = options_of(NodeSettings)
    for name, option in options.items():
        option["description"] = [option["description"], f"When not given, the host variable C(gpufleet_{name})."]
    return {
        **options,
        "node_name": {"description": "The node's name in results; default its inventory name.", "type": "str"},
    }


def _routes_option(description: str) -> dict[str, Any]:
    return {"description": description, "type": "list", "elements": "dict", "suboptions": options_of(Route)}


def facts_options() -> Options:
    options = options_of(Read)
    keys = options_of(Sku, "engine", "models", "models_dir", "env", "secret_env")
    options["estimate"].update(elements="dict", suboptions=keys)
    options["skus"].update(elements="dict")
    return options


def gateway_options() -> Options:
    routes = _routes_option("The servers to route to. When not given they stay as they are, and deploy keeps them.")
    options = options_of(GatewaySettings)
    options["certificate_key"]["no_log"] = False  # a path
    options["keys"]["no_log"] = True
    stopped = {**options_of(Orders, "stopped")["stopped"], "description": "Models that get 503 for lack of a server."}
    return {**options, "model_routes": options["routes"], "routes": routes, "stopped": stopped}


def instance_options() -> Options:
    return {**options_of(Orders, "owner"), **options_of(Server)}


def instances_options() -> Options:
    planned = ("allocations", "planned_cards", "planned_ports", "surge")
    options = options_of(Orders, "owner", "instances", "prune", "clean", *planned)
    options["routes"] = _routes_option(keys_of(Orders)["routes"].doc)
    options["instances"].update(elements="dict", suboptions=options_of(Server))
    return options


def query_options() -> Options:
    return options_of(Query)


def argument_spec(options: Mapping[str, Mapping[str, Any]]) -> Options:
    spec: Options = {}
    for name, option in options.items():
        spec[name] = {word: value for word, value in option.items() if word not in ("description", "suboptions")}
        if "suboptions" in option:
            spec[name]["options"] = argument_spec(option["suboptions"])
    return spec


def documentation(options: Mapping[str, Mapping[str, Any]]) -> Options:
    documented: Options = {}
    for name, option in options.items():
        documented[name] = {word: value for word, value in option.items() if word != "no_log"}
        if "suboptions" in option:
            documented[name]["suboptions"] = documentation(option["suboptions"])
    return documented
