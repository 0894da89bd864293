"""A deploy with no front end, which is quicker than a playbook and can end after any trip."""

from ansible_collections.gpufleet.llm.plugins.module_utils._model.orders import Answer, request_of
from ansible_collections.gpufleet.llm.plugins.module_utils._model.schema import plain, read
from ansible_collections.gpufleet.llm.plugins.plugin_utils._control.rollout import advance, begin
from ansible_collections.gpufleet.llm.plugins.plugin_utils._plan.planner import make_plan
from ansible_collections.gpufleet.llm.plugins.plugin_utils._plan.requests.questions import questions
from ansible_collections.gpufleet.llm.plugins.plugin_utils._plan.requests.reading import read_fleet, read_nodes
from ansible_collections.gpufleet.llm.plugins.plugin_utils._plan.rollout.batches import batches_of


def batches(nodes, spec):
    """`nodes` by name."""
    facts = [{**node.ask("facts")["facts"], "name": name} for name, node in nodes.items()]
    return batches_of(make_plan(read_fleet(spec), read_nodes(facts)))


def roll_out(nodes, spec, most=None):
    """Returns the orders that were carried out."""
    done = [(name, orders) for batch in batches(nodes, spec)[:most] for name, orders in batch.items()]
    for name, orders in done:
        assert nodes[name].ask("converge", plain(orders, secrets=True))["errors"] == []
    return [orders for _, orders in done]


def deploy(node, spec):
    """The whole state machine, on one node. Returns its last state."""

    def send(order):
        return read(Answer, node.ask(*request_of(order)), lenient=True)

    fleet = read_fleet(spec)
    rollout = begin(fleet, [send(questions(fleet)).facts])
    while rollout.orders:
        rollout = advance(rollout, {name: send(order) for name, order in rollout.orders.items()})
    return rollout
