"""What a node says about itself. Facts are read leniently: another release may have written them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from .cards import Binding, Gpu
from .gateway import Gateway
from .kinds import AbsolutePath, Address, Labels, Size, Verbatim
from .member import Interface, Member, follows
from .runtime_facts import RuntimeFacts
from .schema import MOST_ITEMS, REQUIRED, Choice, Data, Flag, Integer, ListOf, MapOf, Number, Record, Text, key
from .shape import ModelShape
from .staging import Staging
from .stored import Stored

BINDINGS = ListOf(Record(Binding, lenient=True))
NO_ANSWER, INTERRUPTED = "it does not answer", "a change was interrupted"


@dataclass(frozen=True)
class Workload:
    """Something that holds part of a node: an instance of any owner, or a foreign container, unit or process."""

    name: str = key(Text(), "Its name.", REQUIRED)
    owner: str | None = key(Text(), "The fleet that made it.")
    foreign: bool = key(
        Flag(), "gpufleet did not create it. Its shared claims are memory that it happens to use.", False
    )
    sku: str | None = key(Text(), "Its SKU's name.")
    cpus: float = key(Number(), "Cores that it reserves.", 0)
    memory_mib: int = key(Size(), "Memory that it reserves.", 0)
    watts: float | None = key(Number(), "The power that its spec declares.")
    pool: str | None = key(Text(), "Its pool, with /free for that tier; empty for none, and null if not known.")
    resources: Mapping[str, float] = key(MapOf(Number()), "What it has of its pool's disk and other resources.", {})
    devices: tuple[Binding, ...] = key(BINDINGS, "Its cards.", ())
    port: int | None = key(Integer(), "Its port.")
    address: str | None = key(Address(), "The address that it listens on.")
    engine: str | None = key(Text(), "Its engine.")
    models: tuple[str, ...] = key(ListOf(Text()), "Its models.", ())
    backend: str | None = key(Text(), "gpu, partial, cpu or unknown, as last verified.")
    pending: tuple[Binding, ...] = key(BINDINGS, "Cards that a change in flight has claimed besides.", ())
    pending_port: int | None = key(Integer(), "The port that a change in flight has claimed.")
    twice: bool = key(Flag(), "It runs beside its predecessor, so a slice that both have counts twice.", False)
    status: str = key(Text(), "running, stopped, dead, changing, interrupted or unknown.", "running")
    protect: bool = key(Flag(), "Whether it refuses removal.", False)
    spec: Mapping[str, Any] | None = key(Data(), "Its spec as last applied, without secrets.")
    spec_hash: str | None = key(Text(), "Changes with whatever needs a restart.")
    runtime: str | None = key(Text(), "docker, systemd or process.")
    drift: tuple[str, ...] = key(ListOf(Text()), "How it differs from what was last applied.", ())
    missing_models: tuple[str, ...] = key(ListOf(Text()), "Those of its models whose files are gone.", ())
    failing: bool = key(Flag(), "It answers, and yet can serve no request.", False)
    hung_ports: tuple[int, ...] = key(ListOf(Integer()), "Its port and its predecessor's, if they do not answer.", ())
    provisional: bool = key(Flag(), "It is still being created, so undoing that leaves nothing.", False)
    predecessor: bool = key(Flag(), "This is the one that was to be retired, and not its successor.", False)
    fingerprint: str | None = key(Text(), "A slow hash of its api_key; empty for none, and null if not known.")
    verified_at: float | None = key(Number(), "When its last change was verified, in epoch seconds.")
    member: Member | None = key(Record(Member, lenient=True), "Its part in a server that spans nodes.")
    made_by: Staging | None = key(Record(Staging, lenient=True), "The change across nodes that started it.")
    staged: Staging | None = key(Record(Staging, lenient=True), "The change across nodes that it is in the middle of.")

    @property
    def is_serving(self) -> bool:
        return self.status not in ("dead", "stopped") and NO_ANSWER not in self.drift and not self.failing

    @property
    def takes_requests(self) -> bool:
        return self.is_serving and not follows(self.member)


@dataclass(frozen=True)
class Node:
    name: str = key(Text(), "Its name in the inventory.", REQUIRED)
    reachable: bool = key(Flag(), "False for a host that is down, or outside --limit.", True)
    labels: Mapping[str, str] = key(Labels(), "Where it stands, and what it is for.", {})
    cpus: float | None = key(Number(), "Its cores.")
    memory_mib: int | None = key(Size(), "Its memory.")
    disk_mib: int | None = key(Size(), "The size of the file system that holds its models and volumes.")
    read_at: float | None = key(Number(), "When it was read, in epoch seconds.")
    cpu_power_w: float | None = key(Number(), "What its processors draw.")
    gpus: tuple[Gpu, ...] = key(ListOf(Record(Gpu, lenient=True)), "Its cards.", ())
    instances: tuple[Workload, ...] = key(ListOf(Record(Workload, lenient=True), MOST_ITEMS), "What runs on it.", ())
    predecessors: tuple[Workload, ...] = key(
        ListOf(Record(Workload, lenient=True), MOST_ITEMS), "Those that still serve beside their successors.", ()
    )
    successors: tuple[Workload, ...] = key(
        ListOf(Record(Workload, lenient=True), MOST_ITEMS), "What the changes across nodes make, once committed.", ()
    )
    interfaces: tuple[Interface, ...] | None = key(ListOf(Record(Interface, lenient=True)), "Its ways to other nodes.")
    rdma: tuple[str, ...] = key(ListOf(Text()), "Its InfiniBand device nodes.", ())
    listening: tuple[int, ...] = key(ListOf(Integer(), 65536), "TCP ports that something listens on.", ())
    addresses: Mapping[str, str] = key(MapOf(Address()), "What bind: private and docker mean here, and `outside`.", {})
    network_id: str | None = key(Text(), "Equal for hosts of an inventory that share a loopback interface.")
    runtimes: RuntimeFacts | None = key(Record(RuntimeFacts, lenient=True), "What its runtimes can do.")
    gateways: tuple[Gateway, ...] = key(ListOf(Record(Gateway, lenient=True)), "The gateways that run on it.", ())
    models: Mapping[str, ModelShape] = key(
        MapOf(Record(ModelShape, lenient=True)), "What the memory estimate needs of the models that were asked for.", {}
    )
    state_dir: str | None = key(Verbatim(), "The folder of its ledger.")
    stored: tuple[Stored, ...] = key(
        ListOf(Record(Stored, lenient=True), MOST_ITEMS),
        "The models, volumes and copies that gpufleet keeps on it.",
        (),
    )
    lacking: tuple[str, ...] = key(ListOf(Text(), MOST_ITEMS), "Of the models asked about, those to be fetched.", ())
    untidy: bool = key(Flag(), "Its records need a converge, though no server does.", False)
    unread_models: Mapping[str, str] = key(MapOf(Text()), "Why the others could not be read.", {})


@dataclass(frozen=True)
class NodeSettings:
    """The host variables, without their prefix."""

    runtime: str = key(
        Choice("auto", "docker", "systemd", "process"),
        "What runs the servers. auto keeps an instance's runtime, and gives a new one the first that is usable.",
        "auto",
    )
    state_dir: str | None = key(AbsolutePath(), "The folder of the ledger and the models; default /var/lib/gpufleet.")
    gpus: tuple[Gpu, ...] = key(ListOf(Record(Gpu)), "Cards declared by hand, in the form of the gpus fact.", ())
    labels: Mapping[str, str] = key(Labels(), "The node's labels, such as site and rack.", {})
    engine_path: tuple[str, ...] = key(ListOf(Verbatim()), "Folders searched for the engine before PATH.", ())

    def faults(self) -> Iterator[tuple[str, str]]:
        ids = [gpu.id.lower() for gpu in self.gpus]
        for at, gpu in enumerate(self.gpus):
            if gpu.id.lower() in ids[:at]:
                yield f"gpus[{at}].id", f"{gpu.id} is declared twice."
