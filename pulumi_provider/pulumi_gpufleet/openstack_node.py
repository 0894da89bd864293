"""A GPU server on OpenStack with all that it needs, as a node."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Unpack, cast

import pulumi
from pulumi import Output, ResourceOptions, RunError

from ansible_collections.gpufleet.llm.plugins.module_utils._model.errors import GpufleetError, SpecError
from ansible_collections.gpufleet.llm.plugins.module_utils._model.schema import (
    Faults,
    Record,
    attempt,
    keys_of,
    suggest,
)
from ansible_collections.gpufleet.llm.plugins.plugin_utils._cloud.flavor_choice import FlavorRequest

from .args import OpenStackNodeArgs
from .arguments import documented
from .inputs import NodeInputs
from .openstack_choice import boot_gib
from .openstack_inputs import GIB, OpenStackInputs, PublicKey, Wishes
from .openstack_network import Options, make_access
from .openstack_providers import HostKey, OpenStackChoice
from .provider_base import optional, present
from .resources import Node
from .unknowns import certain, has_unknown, unreadable

_OWN = keys_of(OpenStackInputs).keys()
_PASSED_ON = (OpenStackNodeArgs.__annotations__.keys() - _OWN) | {"user"}
# All other arguments decide which resources there are, so they must be known when the program runs.
_MAY_BE_OUTPUTS = (
    *keys_of(FlavorRequest),
    *("zone", "image", "user", "volume_type", "volume_id", "network", "external_network", "public_key", "key_pair"),
)


def _key_beside(identity_file: Any, faults: Faults) -> Any:
    if not isinstance(identity_file, str):
        faults.append(("public_key", "give this, key_pair, or an identity_file with a .pub file beside it."))
        return None
    try:
        return Path(f"{identity_file}.pub").expanduser().read_text(errors="replace")
    except OSError as error:
        faults.append(("identity_file", f"{error.filename}: {error.strerror}. Give public_key."))
        return None


def _read(args: dict[str, Any]) -> OpenStackInputs:
    """Here an Output reads as some text: only whether it is given matters before it is known."""
    known = [*_OWN, *_PASSED_ON]
    faults = [(name, f"unknown key. {suggest(name, known)}") for name in args if name not in known]
    if "public_key" not in args and "key_pair" not in args:
        args["public_key"] = _key_beside(args.get("identity_file"), faults)
    late = [name for name in (*_OWN, "port") if has_unknown(args.get(name))]
    faults += [(name, "must be a plain value, not an Output.") for name in late if name not in _MAY_BE_OUTPUTS]
    given = {name: it for name, it in args.items() if name in _OWN}
    stand_ins = {name: True if name == "fallback" else "ssh-unknown" for name in late if name in _MAY_BE_OUTPUTS}
    more: Faults = []
    inputs: OpenStackInputs = attempt(Record(OpenStackInputs), {**unreadable(given), **stand_ins}, "", more)
    # Before anything is created, and not only once the server exists.
    passed = {name: it for name, it in args.items() if name in _PASSED_ON}
    attempt(Record(NodeInputs), {"name": "node", "host": "node", "setup": True, **unreadable(passed)}, "", more)
    if faults := faults + certain(more, args):
        raise SpecError(faults)
    return inputs


def _first_boot(host_key: HostKey) -> Output[str]:
    """Any change to this text would replace every user's servers."""
    keys = Output.from_input({"ed25519_private": host_key.private_key, "ed25519_public": host_key.public_key})
    return Output.secret(keys.apply(lambda it: f"#cloud-config\n{json.dumps({'ssh_keys': it}, sort_keys=True)}\n"))


def _model_volume(openstack: Any, name: str, inputs: OpenStackInputs, storage: Output[Any], options: Options) -> Any:
    return openstack.blockstorage.Volume(
        f"{name}-models",
        size=inputs.volume_size // GIB,
        volume_type=storage.apply(lambda it: it.get("type")),
        availability_zone=storage.apply(lambda it: it.get("zone")),
        enable_online_resize=True,
        volume_retype_policy="on-demand",
        opts=options(retain_on_delete=inputs.keep_volume),
    ).id


def _disks(inputs: OpenStackInputs, chosen: Mapping[str, Any], volume_id: str | None) -> list[dict[str, Any]]:
    boot = {"source_type": "image", "uuid": chosen["image"]["id"], "boot_index": 0, "delete_on_termination": True}
    boot |= present({"volume_size": boot_gib(inputs, chosen), "volume_type": chosen["storage"].get("type")})
    # Attached at boot: the volume then needs no detaching, which a shelved or mounted one may refuse.
    models = {"source_type": "volume", "uuid": volume_id, "boot_index": -1, "delete_on_termination": False}
    return [{**disk, "destination_type": "volume"} for disk in ([boot, models] if volume_id else [boot])]


@documented(OpenStackInputs)
class OpenStackNode(pulumi.ComponentResource):
    """A GPU server on OpenStack, set up and ready to be an Instance's or a Fleet's node.

    It also takes Node's arguments, but for those that say where the machine is. `setup` and `become` default to True.
    """

    node: Node
    """The node that it makes."""
    address: Output[str]
    """Its floating IP, or else its fixed one."""
    private_address: Output[str]
    """Its fixed IP."""
    network_id: Output[str]
    """Its network, which another node can take as `network`."""
    server_id: Output[str]
    """The server's id in Nova."""
    volume_id: Output[str | None]
    """The model volume's id in Cinder."""
    flavor: Output[str]
    """The name of the flavor that was chosen."""
    image: Output[str]
    """The name of the image that was chosen."""
    host_key: Output[str]
    """The server's public host key."""

    def __init__(
        self, resource_name: str, opts: ResourceOptions | None = None, **args: Unpack[OpenStackNodeArgs]
    ) -> None:
        config = pulumi.Config("openstack")
        given = present({"cloud": config.get("cloud"), "region": config.get("region")}) | present(args)
        try:
            openstack = optional("pulumi_openstack", "openstack")
            inputs = _read(given)
        except GpufleetError as error:
            raise RunError("\n".join(f"{resource_name}: {line}" for line in str(error).splitlines())) from None
        super().__init__("gpufleet:index:OpenStackNode", resource_name, None, opts)
        name, child = resource_name, ResourceOptions(parent=self)
        choice = OpenStackChoice(name, {key: it for key, it in given.items() if key in keys_of(Wishes)}, child)
        chosen, host_key = choice.chosen, HostKey(name, child)
        is_named = "cloud" in args or "region" in args
        provider = openstack.Provider(name, cloud=inputs.cloud, region=inputs.region, opts=child) if is_named else None

        def options(depends_on: Any = (), **more: Any) -> ResourceOptions:
            """Nothing is created before the quota has been checked."""
            return ResourceOptions(parent=self, provider=provider, depends_on=[choice, *depends_on], **more)

        access = make_access(
            openstack.networking, name, inputs, int(given.get("port", 22)), chosen["networks"], options
        )
        volume_id = given.get("volume_id")
        if inputs.makes_volume:
            volume_id = _model_volume(openstack, name, inputs, chosen["storage"], options)
        key_pair = given.get("key_pair")
        if key_pair is None:
            public_key = Output.from_input(given["public_key"]).apply(lambda it: PublicKey().read(it, "", []))
            key_pair = openstack.compute.Keypair(name, public_key=public_key, opts=options()).name
        server = openstack.compute.Instance(
            name,
            flavor_id=chosen["flavor"]["id"],
            availability_zone=given.get("zone"),
            block_devices=Output.all(chosen, volume_id).apply(lambda both: _disks(inputs, *both)),
            networks=[{"port": access.port_id}],
            key_pair=key_pair,
            user_data=_first_boot(host_key),
            tags=["preemptible"] if inputs.preemptible else None,
            power_state="shelved_offloaded" if inputs.state == "shelved" else "active",
            stop_before_destroy=True,
            # The port and the model volume serve one server at a time.
            opts=options(access.parts, delete_before_replace=True),
        )
        shape = Output.format("{0} {1}", chosen["flavor"]["id"], inputs.volume_size)
        machine = {
            "become": True,
            "setup": True,
            "wait": 600,
            "user": chosen["image"].apply(lambda image: image.get("user")),
            **{key: it for key, it in given.items() if key in _PASSED_ON},
            "host": access.address,
            "host_key": host_key.public_key,
            "model_volume": volume_id,
            "state": inputs.state,
            "server": present({"id": server.id, "cloud": inputs.cloud, "region": inputs.region, "shape": shape}),
        }
        self.node = Node(name, ResourceOptions(parent=self, depends_on=[server, *access.parts]), **cast(Any, machine))
        self.address, self.private_address, self.server_id = access.address, access.private_address, server.id
        self.flavor, self.image = chosen["flavor"]["name"], chosen["image"]["name"]
        self.volume_id, self.host_key = Output.from_input(volume_id), host_key.public_key
        self.network_id = access.network_id
        shown = ("address", "private_address", "network_id", "server_id", "volume_id", "flavor", "image", "host_key")
        self.register_outputs({key: getattr(self, key) for key in shown})

    @property
    def inventory(self) -> Output[dict[str, Any]]:
        """An Ansible inventory of this node."""
        return self.node.inventory
