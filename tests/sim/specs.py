"""The few words that a history has for an instance, as a fleet spec."""

from tests.sim.world import HERE

DEVICES = {
    "any": [{}],
    "4090": [{"model": "4090"}],
    "L4": [{"model": "L4"}],
    "two": [{"count": 2}],
    "slice": [{"sharing": "shared", "memory": "10000MiB"}],
    "large slice": [{"sharing": "shared", "memory": "16000MiB"}],
}
MODELS = {
    "a": {"name": "a", "from": f"{HERE}/sources/a.gguf"},
    "b": {"name": "b", "from": f"{HERE}/sources/b.gguf"},
    "other a": {"name": "a", "from": f"{HERE}/sources/b.gguf"},
    "pulled": {"name": "pulled"},
    "copied": {"name": "copied", "from": f"{HERE}/copied.gguf", "copy": True},
    "own": {"name": "own", "from": f"{HERE}/sources/a.gguf"},  # the user's store has another of this name
    "vllm": {"name": "v", "from": f"{HERE}/sources/v"},
}
SOURCES = {"a": "sources/a.gguf", "b": "sources/b.gguf", "vllm": "sources/v/model.safetensors"}
STORES = {"link": f"{HERE}/link", "mine": f"{HERE}/mine"}
DEFAULTS = {"model": "a", "cards": "any", "replicas": 1, "state": "started"}


def nodes_of(words):
    return words.get("nodes", 1) if words["model"] == "vllm" else 1


def _sku(words):
    is_vllm = words["model"] == "vllm"
    return {
        "engine": "vllm" if is_vllm else "ollama",
        "models": [MODELS[words["model"]]],
        "devices": DEVICES[words["cards"]],
        "nodes": nodes_of(words),
        "env": {"DOOMED": 1} if words.get("doomed") and nodes_of(words) > 1 else {},  # its last member cannot start
        "context": words.get("context"),
        "api_key": words.get("key") if is_vllm else None,
        "models_dir": None if is_vllm else STORES.get(words.get("store")),
        "volumes": ["/data"] if words.get("volume") else [],
        "require_gpu": bool(words.get("doomed")) and not is_vllm,  # Ollama's log shows only the CPU
    }


def _instance(name, words):
    state = {"state": "absent", "purge": True} if words["state"] == "purged" else {"state": words["state"]}
    settings = {"node": words.get("node"), "bind": words.get("bind", "private"), "protect": words.get("protect", False)}
    return {"sku": name, "replicas": words["replicas"], **settings, **state}


def spec_of(owner, instances, settings):
    drained = settings.get("drain")
    return {
        "name": owner,
        **{name: value for name, value in settings.items() if name != "drain"},
        "skus": {name: _sku(words) for name, words in instances.items()},
        "instances": {name: _instance(name, words) for name, words in instances.items()},
        "facility": {"holds": [{"where": {"node": drained}, "drain": True}] if drained else []},
    }
