"""Reading a resource's properties into the core's model."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ansible_collections.gpufleet.llm.plugins.module_utils._allocate.requests import (
    engine_faults,
    is_instances_own,
    server_faults,
    unechoed,
)
from ansible_collections.gpufleet.llm.plugins.module_utils._model import server
from ansible_collections.gpufleet.llm.plugins.module_utils._model.errors import SpecError
from ansible_collections.gpufleet.llm.plugins.module_utils._model.instance import MOST_REPLICAS, replica_name
from ansible_collections.gpufleet.llm.plugins.module_utils._model.kinds import MODEL_VOLUME, NAME
from ansible_collections.gpufleet.llm.plugins.module_utils._model.schema import (
    REQUIRED,
    Choice,
    Faults,
    Flag,
    Integer,
    InvalidError,
    Kind,
    ListOf,
    MapOf,
    Number,
    Record,
    Text,
    attempt,
    key,
    keys_of,
)
from ansible_collections.gpufleet.llm.plugins.plugin_utils._control.connection import Connection

from .unknowns import has_unknown

Props = Mapping[str, Any]


class Anything(Kind):
    def read(self, value: Any, path: str, faults: Faults) -> Any:
        if has_unknown(value):
            raise InvalidError("is not known yet.")
        return value


@dataclass(frozen=True)
class CloudServer:
    id: str = key(Text(), "Its id in Nova.", REQUIRED)
    cloud: str | None = key(Text(), "The entry of clouds.yaml.")
    region: str | None = key(Text(), "Its region.")
    shape: str | None = key(Text(), "Changes when it is resized, so that its cards and disks are read again.")


@dataclass(frozen=True)
class NodeInputs(Connection):
    wait: float = key(Number(0, 86400), "Seconds to wait for a machine that is still booting.", 0)
    setup: bool = key(Flag(), "Run the setup playbook, which installs drivers and Docker or Ollama.", False)
    setup_vars: Mapping[str, Any] = key(MapOf(Anything()), "Variables for that playbook.", {}, secret=True)
    model_volume: str | None = key(MODEL_VOLUME, "A disk to keep models on: a Cinder volume's id, or a device.")
    state: str = key(
        Choice("active", "shelved", "gone"), "A node that is shelved, or gone for good, is not contacted.", "active"
    )
    server: CloudServer | None = key(Record(CloudServer), "Its OpenStack server; OpenStackNode fills it in.")

    def faults(self) -> Iterator[tuple[str, str]]:
        yield from super().faults()
        if self.local == bool(self.host):
            yield "host", "give either host, or local=True."
        if self.setup_vars and not self.setup:
            yield "setup_vars", "needs setup=True."

    @property
    def identity(self) -> object:
        return self.server

    @property
    def ledger(self) -> tuple[object, ...]:
        """Equal for two nodes that are sure to reach the same ledger."""
        machine = ("openstack", self.name) if self.server else (self.host, self.port)
        return machine, self.state_dir or ("root" if self.become else self.user)


@dataclass(frozen=True)
class SkuInputs(server.Sku):
    name: str | None = key(NAME, "The SKU's name in listings.")


@dataclass(frozen=True)
class InstanceInputs(server.Settings):
    name: str = key(NAME, "What its servers are named after.", REQUIRED)
    owner: str = key(NAME, "The fleet's name; default PROJECT.STACK.", REQUIRED)
    replicas: int = key(Integer(0, MOST_REPLICAS), "How many servers.", 1)
    node: NodeInputs = key(Record(NodeInputs), "Where they run.", REQUIRED)
    sku: SkuInputs = key(Record(SkuInputs), "What they run.", REQUIRED)
    copied: tuple[str, ...] = key(ListOf(Text()), "Signatures of the models that are copied; check fills it in.", ())

    def replica(self, number: int) -> server.Server:
        # Here purge waits for the resource's deletion.
        settings = replace(self, purge=self.purge and self.state == "absent")
        return server.combine(replica_name(self.name, number), self.sku.name, self.sku, settings)

    @property
    def servers(self) -> list[server.Server]:
        return [self.replica(number) for number in range(1, self.replicas + 1)]


def own(cls: type, props: Props) -> dict[str, Any]:
    """The inputs among a resource's properties."""
    return {name: value for name, value in props.items() if name in keys_of(cls) and value is not None}


def _further_faults(inputs: object) -> Iterator[tuple[str, str]]:
    if isinstance(inputs, SkuInputs):
        alone = server.combine("sku", inputs.name, inputs, server.Settings())
        yield from engine_faults(alone)
    if isinstance(inputs, InstanceInputs):
        if inputs.sku.nodes != 1:
            yield "sku.nodes", "an Instance runs on one node. Use a Fleet for a server that spans several."
        for path, problem in server_faults(inputs.replica(1)):
            yield path if is_instances_own(path, inputs) else f"sku.{path}", problem


def validate(cls: type, props: Props) -> Any:
    faults: Faults = []
    inputs = attempt(Record(cls), {name: it for name, it in props.items() if not name.startswith("__")}, "", faults)
    faults = unechoed(faults, _further_faults(inputs))
    if faults:
        raise SpecError(faults)
    return inputs
