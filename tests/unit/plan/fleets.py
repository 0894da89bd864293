"""Short ways to write fleets and nodes, and to carry a plan out on paper."""

MEMORY = {"RTX 4090": 24564, "A100": 81920, "L4": 23034}


def node(*models, name="gpu1", running=(), **more):
    gpus = [{"id": "ABCDEFGH"[at], "index": at, "model": it, "memory_mib": MEMORY[it]} for at, it in enumerate(models)]
    return {"name": name, "gpus": gpus, "instances": list(running), **more}


def holding(name, *cards, owner="prod", **more):
    return {
        "name": name,
        "owner": owner,
        "devices": [it if isinstance(it, dict) else {"id": it} for it in cards],
        **more,
    }


def fleet(sku=None, prune=False, **instances):
    instances = {
        name: {"sku": "s", **(it if isinstance(it, dict) else {"devices": it})} for name, it in instances.items()
    }
    return {"name": "prod", "prune": prune, "skus": {"s": sku or {}}, "instances": instances}


def cards(result):
    return {name: "".join(device["id"] for device in it["devices"]) for name, it in result["placed"].items()}


def steps(result):
    return [" ".join(filter(None, (it["action"], it["instance"], it.get("device")))) for it in result["steps"]]


def slice_of(memory, **more):
    return {"sharing": "shared", "memory": memory, **more}


def nodes_of(result):
    return {name: it["node"] for name, it in result["placed"].items()}


def applied(result, nodes):
    gone = {it["instance"] for it in result["steps"] if it["action"] == "remove"} | set(result["placed"])
    return [
        {
            **it,
            "instances": [held for held in it["instances"] if held["name"] not in gone]
            + [
                {"name": name, "owner": "prod", **allocation}
                for name, allocation in result["placed"].items()
                if allocation["node"] == it["name"]
            ],
        }
        for it in nodes
    ]
