"""Pulumi's mocks in place of the pulumi-openstack plugin. gpufleet's own providers are really called."""

import asyncio
import base64
import pickle
from dataclasses import dataclass

import pulumi
from pulumi.runtime import rpc
from pulumi.runtime.stack import wait_for_rpcs

FIXED = "10.77.0.5"


def revealed(value):
    value = rpc.unwrap_rpc_secret(value)
    if isinstance(value, dict):
        return {name: revealed(item) for name, item in value.items()}
    return [revealed(item) for item in value] if isinstance(value, list) else value


@dataclass
class Registered:
    kind: str
    inputs: dict
    secret: set
    outputs: dict


class Stack(pulumi.runtime.Mocks):
    """`reached` names the dynamic resources that are created too, and not only checked."""

    def __init__(self, floating="203.0.113.7", reached=("OpenStackChoice", "HostKey"), on_boot=lambda inputs: None):
        self.floating, self.reached, self.on_boot = floating, reached, on_boot
        self.resources, self.before = {}, {}

    def call(self, args):
        raise AssertionError(f"unexpected call of {args.token}")

    def _dynamic(self, kind, name, inputs):
        provider, old = pickle.loads(base64.b64decode(inputs["__provider"])), self.before.get((kind, name))
        if kind in ("Instance", "Fleet") and kind not in self.reached:
            provider._validate(inputs)  # its check would look at the node
            return inputs, {}
        checked = provider.check(old.inputs if old else {}, inputs)
        if checked.failures:
            raise pulumi.RunError("\n".join(f"{it.property}: {it.reason}" for it in checked.failures))
        if kind not in self.reached:
            return checked.inputs, {}
        if old is None:
            return checked.inputs, provider.create(checked.inputs).outs
        changes = provider.diff("id", old.outputs, checked.inputs).changes
        return checked.inputs, provider.update("id", old.outputs, checked.inputs).outs if changes else old.outputs

    def new_resource(self, args):
        kind, inputs = args.typ.rpartition(":")[2], revealed(dict(args.inputs))
        if args.typ.startswith("pulumi-python:"):
            inputs, outputs = self._dynamic(kind, args.name, inputs)
        else:
            kind = "Server" if kind == "Instance" else kind
            made = {"Port": {"allFixedIps": ["fd00::5", FIXED]}, "FloatingIp": {"address": self.floating}}
            outputs = {"name": args.name, **inputs, **made.get(kind, {})}
            if kind == "Server":
                self.on_boot(inputs)
        secret = {name for name, it in args.inputs.items() if rpc.is_rpc_secret(it)}
        self.resources[kind, args.name] = Registered(kind, inputs, secret, outputs)
        return f"{kind}-id".lower() if kind != "Volume" else "0a1b2c3d-0000-4000-8000-000000000001", outputs

    def up(self, program, **config):
        self.before, self.resources, requests = {**self.before, **self.resources}, {}, []

        class Monitor(pulumi.runtime.mocks.MockMonitor):
            def RegisterResource(self, request):  # noqa: N802
                requests.append(request)
                return super().RegisterResource(request)

        async def run():
            pulumi.runtime.settings.set_root_resource(None)
            pulumi.runtime.set_mocks(self, project="lab", stack="dev", monitor=Monitor(self))
            pulumi.runtime.set_all_config({f"lab:{name}": value for name, value in config.items()})
            program()
            await wait_for_rpcs()

        asyncio.run(run())
        self.requests = {request.type.rpartition("/")[2]: request for request in requests}

    def all(self, kind):
        return [it.inputs for it in self.resources.values() if it.kind == kind]

    def one(self, kind):
        (found,) = self.all(kind)
        return found
