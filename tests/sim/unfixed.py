"""Faults that the product has had, each put back by taking out its fix, with the promise that it then breaks."""

import contextlib
from dataclasses import replace

from ansible_collections.gpufleet.llm.plugins.module_utils._node.converge import cleanup, cutover
from ansible_collections.gpufleet.llm.plugins.module_utils._node.gateway import record
from ansible_collections.gpufleet.llm.plugins.module_utils._node.models import inventory, ollama_models, uploads
from ansible_collections.gpufleet.llm.plugins.module_utils._node.models.ollama_store import Store
from ansible_collections.gpufleet.llm.plugins.module_utils._node.state import State
from ansible_collections.gpufleet.llm.plugins.module_utils._render import routing_table
from ansible_collections.gpufleet.llm.plugins.plugin_utils._plan import plan, rounds
from ansible_collections.gpufleet.llm.plugins.plugin_utils._plan.groups import planning
from ansible_collections.gpufleet.llm.plugins.plugin_utils._plan.rollout import batches, data, routing


def _overlooking(is_overlooked):
    def unwanted_data(planned, real=data.unwanted_data):
        seen = {
            name: it for name, it in planned.fleet.instances.items() if it.purge or not is_overlooked(planned, name)
        }
        return real(replace(planned, fleet=replace(planned.fleet, instances=seen)))

    return [(module, "unwanted_data", unwanted_data) for module in (data, batches)]


def _with_one_key(settings, tokens, keys, servers, *rest):
    def least(server):
        return min((it.api_key for it in servers if it.api_key and it.models == server.models), default=None)

    return routing_table.routing_table(
        settings, tokens, keys, [replace(it, api_key=least(it)) for it in servers], *rest
    )


NAMED, KEPT = "data was deleted that a declared instance names", "data was deleted that another owner keeps"
UNFIXED = {
    "a purge beside an unplaced instance": (NAMED, _overlooking(lambda planned, name: f"{name}-1" in planned.unplaced)),
    "a clean at zero replicas": (NAMED, _overlooking(lambda planned, name: not planned.fleet.instances[name].replicas)),
    "a store behind a link": (NAMED, [(State, "with_real_store", lambda _, server: server)]),
    "a clean of what another owner keeps": (KEPT, [(it, "keepers_of", lambda *_: {}) for it in (inventory, cleanup)]),
    "a clean of another owner's upload": (KEPT, [(uploads, "keep", lambda *_: None)]),
    "the user's own model": ("a model of the user's was overwritten", [(Store, "is_foreign", lambda *_: False)]),
    "room on another node": (
        "an outage is planned beside room for a successor",
        [(planning, "plan_with_moves", rounds.plan_in_rounds)],
    ),
    "an interrupted surge": (
        "an outage is planned beside room for a successor",
        [(plan, "as_recovered", lambda _, node: node)],
    ),
    "a hung server's drain": (
        "the run waited for what was known never to come",
        [(routing.Router, "hung", lambda *_: ())],
    ),
    "a full disk": (
        "the run waited for what was known never to come",
        [(cutover, "watching_the_disk", lambda *_: contextlib.nullcontext())],
    ),
    "one key for a model's servers": ("a server is sent the wrong key", [(record, "routing_table", _with_one_key)]),
    "a model that is gone": (
        "status calls a server healthy that cannot serve",
        [(ollama_models.OllamaModels, "missing", lambda *_: [])],
    ),
}


def take_out(fix, monkeypatch):
    """Returns the promise that is then broken."""
    promise, patches = UNFIXED[fix]
    for patch in patches:
        monkeypatch.setattr(*patch)
    return promise
