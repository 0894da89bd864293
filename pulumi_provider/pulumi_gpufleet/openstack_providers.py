"""The two dynamic resources inside OpenStackNode: what it has chosen, and its server's host key."""

from __future__ import annotations

from typing import Any

from pulumi import Output, ResourceOptions, dynamic

from ansible_collections.gpufleet.llm.plugins.module_utils._model.errors import GpufleetError, SpecError
from ansible_collections.gpufleet.llm.plugins.module_utils._model.schema import read

from .inputs import Props
from .openstack_choice import choose
from .openstack_inputs import Wishes
from .provider_base import Provider, optional


class ChoiceProvider(Provider):
    """It chooses in `check`, so that a preview shows the choice or its faults, and knows it for the server."""

    INPUTS = Wishes

    def _complete(self, olds: Props, news: Props) -> dict[str, Any]:
        old = read(Wishes, self._own(olds)) if "chosen" in olds else None
        try:
            return {"chosen": choose(self._validate(news), old, olds.get("chosen", {}))}
        except SpecError:
            raise
        except GpufleetError as error:
            raise SpecError([("cloud", str(error))]) from None

    def diff(self, _id: str, olds: Props, news: Props) -> dynamic.DiffResult:
        return dynamic.DiffResult(changes=olds["chosen"] != news.get("chosen"))

    def create(self, props: Props) -> dynamic.CreateResult:
        return dynamic.CreateResult("choice", {"chosen": props["chosen"]})

    def update(self, _id: str, _olds: Props, news: Props) -> dynamic.UpdateResult:
        return dynamic.UpdateResult({"chosen": news["chosen"]})


class OpenStackChoice(dynamic.Resource, module="gpufleet", name="OpenStackChoice"):
    chosen: Output[dict[str, Any]]

    def __init__(self, resource_name: str, wishes: Props, opts: ResourceOptions | None = None) -> None:
        super().__init__(ChoiceProvider(), resource_name, {**wishes, "chosen": None}, opts)


class HostKeyProvider(dynamic.ResourceProvider):
    serialize_as_secret_always = False

    def diff(self, _id: str, _olds: Props, _news: Props) -> dynamic.DiffResult:
        return dynamic.DiffResult(changes=False)

    def create(self, _props: Props) -> dynamic.CreateResult:
        forms = optional("cryptography.hazmat.primitives.serialization", "openstack")
        pair = optional("cryptography.hazmat.primitives.asymmetric.ed25519", "openstack").Ed25519PrivateKey.generate()
        private = pair.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.OpenSSH, forms.NoEncryption())
        public = pair.public_key().public_bytes(forms.Encoding.OpenSSH, forms.PublicFormat.OpenSSH)
        return dynamic.CreateResult("host-key", {"public_key": public.decode(), "private_key": private.decode()})


class HostKey(dynamic.Resource, module="gpufleet", name="HostKey"):
    public_key: Output[str]
    private_key: Output[str]

    def __init__(self, resource_name: str, opts: ResourceOptions | None = None) -> None:
        secret = ResourceOptions.merge(opts, ResourceOptions(additional_secret_outputs=["private_key"]))
        super().__init__(HostKeyProvider(), resource_name, {"public_key": None, "private_key": None}, secret)
