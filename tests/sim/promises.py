"""What must hold, judged from the simulated machines and never from what the product says of them."""

import json
import os
import re
from collections import Counter, defaultdict

from tests.sim.engines import weights_in, would_serve
from tests.sim.specs import DEVICES, MODELS, nodes_of
from tests.sim.world import CARD_MIB, BrokenPromiseError

COPY = "default", "the copy"


def require(condition, rule, *details):
    if not condition:
        raise BrokenPromiseError(rule, *details)


def _names_in(folder):
    return os.listdir(folder) if os.path.isdir(folder) else []


def data_on(host):
    """By (store, name), what each piece of data holds."""
    found = {}
    for store, folder in (("default", f"{host.state}/models/ollama"), ("mine", f"{host.folder}/mine")):
        for name in _names_in(f"{folder}/manifests/registry.ollama.ai/library"):
            found[store, name] = weights_in(folder, name)
    copies = host.state / "models/huggingface/.gpufleet/copies"
    noted = (json.loads((copies / it).read_text())["content"] for it in _names_in(copies) if it.endswith(".json"))
    if any((copies / it / "model.safetensors").exists() for it in noted):
        found["default", "v"] = b"weights"
    if _names_in(f"{host.state}/uploads"):
        found[COPY] = b"a copy"
    for owner in _names_in(f"{host.state}/volumes"):
        found.update({(owner, server): b"volume" for server in _names_in(f"{host.state}/volumes/{owner}")})
    return {key: content for key, content in found.items() if content}


def model_of(words):
    return "mine" if words.get("store") == "mine" and words["model"] != "vllm" else "default", MODELS[words["model"]][
        "name"
    ]


def names(owner, instances, key):
    """Whether a declared instance names this piece of data."""
    declared = {
        name: it for name, it in instances.items() if it["state"] in ("started", "stopped") or it.get("protect")
    }
    if key[0] == owner:
        return key[1].rpartition("-")[0] in declared
    if key == COPY:
        return any(it["model"] == "copied" for it in declared.values())
    return key in map(model_of, declared.values())


def model_under(process):
    return "mine" if process.store.name == "mine" else "default", process.revision.spec.models[0].name


def in_use(host):
    """The models and volumes of the servers that run there."""
    servers = [it for it in host.running if not it.revision.fetching]
    return {*map(model_under, servers), *((it.revision.owner, it.revision.name) for it in servers)}


def check_data(owner, instances, before, after, listed, kept_by_others, used):
    """For one host. `listed` has the kinds and names that the plan said it would delete there."""
    require(after.get(("mine", "own")) == before.get(("mine", "own")), "a model of the user's was overwritten")
    for key in before.keys() - after.keys():
        store, name = key
        require(store in ("default", owner), "data was deleted that is not this owner's", key)
        require(not names(owner, instances, key), "data was deleted that a declared instance names", key)
        require(key not in kept_by_others, "data was deleted that another owner keeps", key)
        require(key not in used, "data was deleted under a server that runs", key)
        planned = any(it.startswith("copy ") for it in listed) if name == "v" else name in listed
        planned = planned or (key == COPY and any("/uploads/" in it for it in listed))
        require(planned, "data was deleted that the plan did not list", key)


def check_bookings(host, claims):
    """`claims` has the cards and the port of each server, or of each that is on record."""
    used = Counter()
    for devices, _ in claims:
        used.update({it.id: it.memory_mib if it.sharing == "shared" else CARD_MIB for it in devices})
    require(max(used.values(), default=0) <= CARD_MIB, "a card is booked twice", host.name, dict(used))
    require(len({port for _, port in claims}) == len(claims), "a port is booked twice", host.name)


def running(world, owner):
    return [it for host in world.hosts.values() for it in host.running if it.revision.owner == owner]


def gateway_of(world, owner):
    """The newest, while one takes over from another."""
    found = (host.gateways[owner] for host in world.hosts.values() if owner in host.gateways)
    return max(found, key=lambda it: it.started, default=None)


def service(world, owner, *, announced=False):
    """By instance, the replicas that a client's request can reach and that would serve it; and those that fail one."""
    good, bad = defaultdict(set), set()
    if proxy := gateway_of(world, owner):
        reached = [(it, header, model) for model, it, header in proxy.open_routes() if it]
    else:
        own = (it for it in running(world, owner) if not it.follows)
        specs = ((it, it.revision.spec) for it in own if not it.revision.fetching and it.announced >= announced)
        reached = [(it, f"Bearer {spec.api_key}", spec.models[0].name) for it, spec in specs]
    for process, header, model in reached:
        if model == process.revision.spec.models[0].name and would_serve(process, header):
            good[process.instance[1]].add(process.revision.name)
        elif (
            process.condition == "well" and process.peers_are_well and not process.follows
        ):  # else its health check takes it out
            bad.add(process)
    return good, bad


def is_sound(process):
    return not process.revision.fetching and would_serve(process, f"Bearer {process.revision.spec.api_key}")


def drained(proxy):
    """The servers that would serve if it opened them again."""
    return {it.revision.name for it in map(proxy.server, proxy.draining) if it and is_sound(it)}


def draining_on(world, owner, instance):
    """The hosts on which a gateway has it on record that a replica is being drained."""
    records = (it for host in world.hosts.values() for it in host.state.glob(f"*/{owner}/gateway.json"))
    routes = (route for it in records for route in json.loads(it.read_text()).get("routes", ()))
    return [world.hosts[it["node"]] for it in routes if it.get("draining") and it["name"].startswith(f"{instance}-")]


def _committed_on(host):
    ledger = host.state / "ledger.json"
    entries = json.loads(ledger.read_text())["instances"].values() if ledger.exists() else ()
    finished = (it for it in entries if it.get("good") and (it.get("step") or {}).get("phase") == "committed")
    return {it["good"]["generation"] for it in finished}


def verified_on(host, instance):
    """Its servers that would serve a request, and whose start was answered with success or at least committed."""
    committed = _committed_on(host)
    sound = (it for it in host.running if it.instance == instance and is_sound(it))
    return [it.revision.name for it in sound if it.announced or it.revision.generation in committed]


def floors(before, instances, impact, left_out):
    """By instance, the fewest replicas that the plan allows to serve. Those `left_out` by a killed run have stopped."""
    least = {}
    for name, serving in before.items():
        told, wanted = impact.get(name, {"effect": "none", "why": ""}), instances.get(name, {}).get("replicas", 99)
        # The plan counts a server that answers with errors as serving, so what holds is how many it stops.
        counts = [int(it) for it in re.findall(r"\d+", told["why"])] or [0]
        down = {it for it in left_out if it.rpartition("-")[0] == name} - serving
        reduced = max(1, len(serving) - max(0, max(counts) - min(counts) - len(down)))
        least[name] = {"none": min(len(serving), wanted), "reduced": reduced, "outage": 0}[told["effect"]]
    return least


def idle_room(world, plan, instance, words, drained):
    """Cards that the plan leaves alone, and on which a successor could have started: one, or one a node of a group."""
    (request,) = DEVICES[words["cards"]]
    if any(map(words.get, ("node", "volume", "store", "protect"))) or request.get("count"):
        return None
    own = [it for it in running(world, plan.fleet.name) if it.instance[1] == instance]
    is_group, found = nodes_of(words) > 1 or any(it.revision.member for it in own), {}
    for name, node in plan.nodes.items():
        host = world.hosts[name]
        taken = {it.id for held in node.instances for it in (*held.devices, *held.pending)}
        taken.update(it.id for _, given in plan.placed if given.node == name for it in given.devices)
        has_it = any(it.owner == plan.fleet.name and it.name.startswith(f"{instance}-") for it in node.instances)
        if node.reachable and name != drained and not (node.runtimes.unfetchable or host.full or (is_group and has_it)):
            for card in host.cards:
                if card["id"] not in taken and request.get("model", "") in card["model"]:
                    found.setdefault(card["model"], {})[name] = card["id"]
    return next((it for it in found.values() if len(it) >= nodes_of(words)), None)
