"""The dynamic providers. Pulumi pickles them into its state by this path: they keep their names, and hold nothing."""

from __future__ import annotations

import contextlib
import ipaddress
import secrets
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from pulumi import dynamic

from ansible_collections.gpufleet.llm.plugins.module_utils._model.errors import GpufleetError, SpecError
from ansible_collections.gpufleet.llm.plugins.module_utils._model.schema import plain, read
from ansible_collections.gpufleet.llm.plugins.module_utils._model.server import Server
from ansible_collections.gpufleet.llm.plugins.module_utils._model.stamp import host_port
from ansible_collections.gpufleet.llm.plugins.module_utils._plan.orders import Orders

from . import copies
from .inputs import InstanceInputs, NodeInputs, Props, SkuInputs, has_unknown, own, validate
from .transport import NodeError, ask, tunnel_command

# What a card is, as opposed to what it is doing or where this boot put it.
_CARD_KEYS = ("id", "vendor", "model", "memory_mib", "compute_capability", "gfx", "problem")
_SERVER_KEYS = ("name", "status", "drift", "url", "port", "devices", "backend", "runtime", "spec_hash")
_STATUS_OF = {"started": "running", "stopped": "stopped", "absent": "absent"}


@contextlib.contextmanager
def _plain_errors() -> Iterator[None]:
    """Pulumi's SDK formats whatever a provider raises as a traceback, and only this setting shortens that."""
    try:
        yield
    except GpufleetError as error:
        sys.tracebacklimit = 0
        raise RuntimeError(str(error)) from None


def _present(values: Props) -> dict[str, Any]:
    """State drops nulls, so a refresh that returned them would look like a change."""
    return {name: value for name, value in values.items() if value is not None}


class _Provider(dynamic.ResourceProvider):
    INPUTS: ClassVar[type]
    serialize_as_secret_always = False

    def _checked(self, news: Props) -> dict[str, Any]:
        validate(self.INPUTS, news)
        return dict(news)

    def check(self, _olds: Props, news: Props) -> dynamic.CheckResult:
        if has_unknown(news):  # checked again, with the values, before anything changes
            return dynamic.CheckResult(dict(news), [])
        try:
            return dynamic.CheckResult(self._checked(news), [])
        except SpecError as error:
            return dynamic.CheckResult(dict(news), [dynamic.CheckFailure(path, why) for path, why in error.faults])

    def diff(self, _id: str, olds: Props, news: Props) -> dynamic.DiffResult:
        return dynamic.DiffResult(changes=has_unknown(news) or own(self.INPUTS, olds) != own(self.INPUTS, news))

    def _outputs(self, props: Props) -> dict[str, Any]:
        return own(self.INPUTS, props)

    def create(self, props: Props) -> dynamic.CreateResult:
        with _plain_errors():
            return dynamic.CreateResult(props["name"], self._outputs(props))

    def update(self, _id: str, _olds: Props, news: Props) -> dynamic.UpdateResult:
        with _plain_errors():
            return dynamic.UpdateResult(self._outputs(news))

    def read(self, id_: str, props: Props) -> dynamic.ReadResult:
        with _plain_errors():
            return dynamic.ReadResult(id_, self._outputs(props))


class SkuProvider(_Provider):
    INPUTS = SkuInputs


class NodeProvider(_Provider):
    INPUTS = NodeInputs
    OUTPUTS = ("cards", "cpus", "memory_mib")

    def _outputs(self, props: Props) -> dict[str, Any]:
        inputs = own(NodeInputs, props)
        facts = ask(read(NodeInputs, inputs), "facts", {})["facts"]
        cards = [_present({name: gpu[name] for name in _CARD_KEYS}) for gpu in facts["gpus"]]
        return {
            **inputs,
            "cards": sorted(cards, key=lambda card: card["id"]),
            "cpus": facts["cpus"],
            "memory_mib": facts["memory_mib"],
        }


class InstanceProvider(_Provider):
    INPUTS = InstanceInputs
    OUTPUTS = ("url", "urls", "cards", "backend", "status", "tunnel", "servers")

    @staticmethod
    def _read(props: Props) -> InstanceInputs:
        return read(InstanceInputs, own(InstanceInputs, props))

    def _checked(self, news: Props) -> dict[str, Any]:
        inputs: InstanceInputs = validate(InstanceInputs, news)
        try:
            copied = [copies.signature(model) for model in inputs.sku.models if model.copy]
        except GpufleetError as error:
            raise SpecError([("sku.models", str(error))]) from None
        return {**news, "copied": copied} if copied else dict(news)

    def diff(self, _id: str, olds: Props, news: Props) -> dynamic.DiffResult:
        replaces = [name for name in ("name", "owner") if olds[name] != news[name]]
        place = {name: value for name, value in news["node"].items() if name in ("host", "port", "state_dir", "user")}
        if has_unknown(place) or (
            not has_unknown(news["node"])
            and read(NodeInputs, olds["node"]).ledger != read(NodeInputs, news["node"]).ledger
        ):
            replaces.append("node")
        wanted = _STATUS_OF[self._read(olds).state]
        drifted = any(server["status"] != wanted or server["drift"] for server in olds["servers"])
        return dynamic.DiffResult(changes=drifted or bool(super().diff(_id, olds, news).changes), replaces=replaces)

    def _state(self, props: Props, token: str, found: Sequence[Props]) -> dict[str, Any]:
        inputs, by_name = self._read(props), {server["name"]: server for server in found}
        described = [by_name.get(it.name, {"name": it.name, "status": "absent", "drift": []}) for it in inputs.servers]
        first = described[0] if described else {}
        tunnel = None
        if inputs.node.host and first.get("address") and ipaddress.ip_address(first["address"]).is_loopback:
            tunnel = tunnel_command(inputs.node, f"{first['port']}:{host_port(first['address'], first['port'])}")
        servers = [_present({name: it.get(name) for name in _SERVER_KEYS}) for it in described]
        for server, whole in zip(servers, described):
            server["devices"] = list(map(_present, server.get("devices", ())))
            if inputs.node.host and whole.get("address") and ipaddress.ip_address(whole["address"]).is_unspecified:
                server["url"] = f"http://{host_port(inputs.node.host.rpartition('@')[2], whole['port'])}"
        summary = {name: servers[0].get(name) for name in ("url", "backend", "status")} if servers else {}
        return _present(
            {
                **own(InstanceInputs, props),
                **summary,
                "urls": [server["url"] for server in servers if "url" in server],
                "cards": [device["id"] for device in first.get("devices", ())],
                "tunnel": tunnel,
                "servers": servers,
                "token": token,
            }
        )

    @staticmethod
    def _converge(inputs: InstanceInputs, servers: Sequence[Server], token: str, *, prune: bool = True) -> list[Props]:
        """Pruning by token also finds the replicas that a failed update has left out of state."""
        orders = Orders(owner=inputs.owner, instances=tuple(servers), token=token, prune=prune)
        found: list[Props] = ask(inputs.node, "converge", plain(orders, secrets=True))["instances"]
        return found

    def _apply(self, props: Props, token: str) -> dict[str, Any]:
        inputs = self._read(props)
        for model in inputs.sku.models:
            if model.copy and inputs.state != "absent":
                copies.send(inputs.node, model)
        return self._state(props, token, self._converge(inputs, inputs.servers, token))

    def create(self, props: Props) -> dynamic.CreateResult:
        """Adopts what is already there under the same owner and name."""
        with _plain_errors():
            token = secrets.token_hex(8)
            try:
                return dynamic.CreateResult(f"{props['owner']}/{props['name']}/{token}", self._apply(props, token))
            except NodeError as error:
                # Pulumi keeps no state of a failed create, so nothing could delete these later.
                made = [Server(name=it["instance"], state="absent") for it in error.steps if it["action"] == "create"]
                with contextlib.suppress(GpufleetError):  # protected ones stay, for the next up to adopt
                    self._converge(self._read(props), made, token, prune=False)
                raise

    def update(self, _id: str, olds: Props, news: Props) -> dynamic.UpdateResult:
        with _plain_errors():
            return dynamic.UpdateResult(self._apply(news, olds["token"]))

    def read(self, id_: str, props: Props) -> dynamic.ReadResult:
        with _plain_errors():
            inputs = self._read(props)
            found = ask(inputs.node, "list", {"owner": inputs.owner, "name": inputs.name, "health": False})["instances"]
            return dynamic.ReadResult(id_, self._state(props, props["token"], found))

    def delete(self, _id: str, props: Props) -> None:
        with _plain_errors():
            inputs = self._read(props)
            self._converge(inputs, replace(inputs, state="absent").servers, props["token"])
