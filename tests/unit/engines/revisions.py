"""Stamps written as a spec and the cards that it got."""

from dataclasses import replace

from ansible_collections.gpufleet.llm.plugins.module_utils._model.cards import Binding, Gpu
from ansible_collections.gpufleet.llm.plugins.module_utils._model.member import Member
from ansible_collections.gpufleet.llm.plugins.module_utils._model.revision import Revision
from ansible_collections.gpufleet.llm.plugins.module_utils._model.schema import read
from ansible_collections.gpufleet.llm.plugins.module_utils._model.server import Server


def card(id, vendor="nvidia", **more):
    return read(Gpu, {"id": id, "vendor": vendor, "memory_mib": 24000, **more})


def amd(number, vendor="amd", **more):
    nodes = [f"/dev/dri/renderD{128 + number}", f"/dev/dri/card{number}"]
    return card(f"GPU-{number:016x}", vendor, index=number, device_nodes=nodes, **more)


def revision_of(*cards, sharing="exclusive", slice_mib=None, runtime="docker", **spec):
    request = {"sharing": sharing, "memory": slice_mib, "count": len(cards)}
    ids = [it.mig[0].id if sharing == "mig" else it.id for it in cards]
    return Revision(
        owner="prod",
        generation="g1",
        runtime=runtime,
        spec=read(Server, {"name": "chat-1", "devices": [request] if cards else None, **spec}),
        spec_hash="hash",
        address="127.0.0.1",
        port=11500,
        devices=tuple(Binding(id, sharing, slice_mib or it.memory_mib) for id, it in zip(ids, cards)),
        cards=cards,
        program="image",
    )


def member_of(revision, rank, network="10.0.0."):
    numbers = range(1, revision.spec.nodes + 1)
    nodes, addresses = (tuple(f"{prefix}{it}" for it in numbers) for prefix in ("gpu", network))
    return replace(revision, member=Member(rank, nodes, addresses, "eth1", 29500))
