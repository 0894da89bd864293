"""What vLLM and SGLang have in common: one model in Hugging Face's format, and flags."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath

from ..._model.cards import SLICED
from ..._model.errors import GpufleetError
from ..._model.member import Member
from ..._model.requests import HUB_SOURCE, Model
from ..._model.revision import Revision
from ..._model.server import LOOPBACK, Server, Sku
from ..base import Engine, Site
from ..copies import served_link, source_id
from ..flags import IN_PLAIN_SIGHT, NO_TLS, flag_value, taken_faults
from ..sharing import memory_fraction, slices

EXPLANATIONS = {
    "cpu": "It is a build for the CPU, or found no card: check image, executable and the card's driver.",
    "partial": "--cpu-offload-gb keeps some of the weights in the node's memory.",
}


@dataclass(frozen=True)
class Weights:
    """Where a server finds its model. With neither a repository nor a folder, it is a copy in the store."""

    repository: str | None = None
    revision: str | None = None
    folder: str | None = None  # inside models_dir


def weights_of(server: Server, model: Model) -> Weights:
    if hub := re.fullmatch(HUB_SOURCE, model.source or f"hf://{model.name}"):
        return Weights(hub["repo"], hub["revision"])
    path = PurePosixPath(model.source or "")
    if server.models_dir and not model.copy and ".." not in path.parts and path.is_relative_to(server.models_dir):
        return Weights(folder=str(path.relative_to(server.models_dir)))
    return Weights()


class HuggingFaceEngine(Engine):
    store_folder = "huggingface"
    reserved: Mapping[str, str] = {"HF_HUB_CACHE": "models_dir"}
    oldest_capability = (7, 0)
    own_keys = frozenset(["nodes"])
    address_variable: str  # where its workers listen
    usable_share: float  # of a slice, for weights and KV cache
    # Each flag with its other spellings.
    context_flags: tuple[str, ...]
    parallel_flags: tuple[str, ...]
    fraction_flags: tuple[str, ...]
    tensor_flags: tuple[str, ...]
    stage_flags: tuple[str, ...]
    copy_flags: tuple[str, ...]
    group_flags: tuple[str, ...]

    def stored_name(self, model: Model) -> str:
        return f"{model.name} {model.source}"

    def store_keys(self, server: Server, model: Model) -> tuple[str, ...]:
        weights = weights_of(server, model)
        if weights.repository:
            return weights.repository, f"{weights.repository}@{weights.revision or 'main'}"
        return () if weights.folder else (source_id(model),)

    def model_argument(self, revision: Revision, site: Site) -> str:
        weights = weights_of(revision.spec, revision.spec.models[0])
        return weights.repository or str(
            PurePosixPath(site.store, weights.folder or served_link(revision, revision.spec.models[0]))
        )

    def splits_itself(self, sku: Sku) -> bool:
        """Whether `args` say how the model is spread over cards and nodes."""
        flags = (*self.stage_flags, *self.copy_flags, *(self.tensor_flags if sku.nodes != 1 else ()))
        return flag_value(sku.args, flags) is not None

    def member_flags(self, member: Member, server: Server) -> tuple[str, ...]:
        """What makes it one of a group."""
        raise NotImplementedError

    def flags(self, revision: Revision, site: Site) -> tuple[str, ...]:
        server, model = revision.spec, revision.spec.models[0]
        member, is_ours = revision.member, not self.splits_itself(server)
        values = {
            "--host": site.address,
            "--port": site.port,
            "--served-model-name": model.name,
            "--revision": weights_of(server, model).revision,
            self.tensor_flags[0]: is_ours and len(revision.devices),
            self.stage_flags[0]: is_ours and member and len(member.nodes),
            self.fraction_flags[0]: memory_fraction(revision, self.usable_share),
            self.context_flags[0]: server.context,
            self.parallel_flags[0]: server.parallel,
        }
        own = (word for flag, value in values.items() if value for word in (flag, str(value)))
        return (*own, *(self.member_flags(member, server) if member else ()), *server.args)

    def defaults(self, revision: Revision, site: Site) -> dict[str, str]:
        member = revision.member
        return {
            "HF_HUB_CACHE": site.store,
            "HF_HUB_OFFLINE": "1",  # the model is fetched before the previous server stops
            # The workers' own sockets have no authentication.
            "NCCL_SOCKET_IFNAME": f"={member.interface}" if member else "lo",  # else it is a prefix
            "GLOO_SOCKET_IFNAME": member.interface if member else "lo",
            self.address_variable: member.address if member else LOOPBACK,
        }

    def shared_memory_mib(self, revision: Revision) -> int:
        # Workers exchange tensors there. It is a ceiling: only what is written takes memory.
        return 8192 * max(len(revision.devices), 1)

    def check(self, revision: Revision) -> None:
        super().check(revision)
        if len({card.maker for card in revision.cards}) > 1:
            raise GpufleetError(f"devices: {self.name} cannot span cards of several vendors. Give them one vendor.")
        for binding, card in slices(revision):
            if binding.sharing == "shared" and not card.memory_mib:
                raise GpufleetError(
                    f"devices: a slice is given to {self.name} as a share of the card, and {card.id} does not report "
                    "its size. Give its memory_mib in gpufleet_gpus."
                )

    def taken_flags(self, server: Server) -> dict[tuple[str, ...], str]:
        """The flags that `args` may not have, and why."""
        taken: dict[tuple[str, ...], str] = {
            ("--host",): "use bind",
            ("--port",): "use port",
            ("--model", "--model-path", "--served-model-name", "--revision"): "use models",
            ("--download-dir",): "use models_dir",
            ("--api-key",): f"{IN_PLAIN_SIGHT}; use api_key",
            ("--ssl-keyfile", "--ssl-certfile"): NO_TLS,
        }
        if server.nodes != 1:
            taken[self.group_flags] = "nodes sets it"
        elif not self.splits_itself(server):
            taken[self.tensor_flags] = "it follows the number of cards"
        if any(request.sharing in SLICED for request in server.device_requests):
            taken[self.fraction_flags] = "it follows the memory of the devices"
        if server.context:
            taken[self.context_flags] = "context sets it"
        if server.parallel:
            taken[self.parallel_flags] = "parallel sets it"
        return taken

    def _model_faults(self, server: Server) -> Iterator[tuple[str, str]]:
        if len(server.models) != 1 and server.state != "absent":
            yield "models", f"{self.name} serves exactly one model. Give each model a SKU of its own."
        for at, model in enumerate(server.models):
            hub = re.fullmatch(HUB_SOURCE, model.source or f"hf://{model.name}")
            if model.source is None and (hub is None or hub["file"] or hub["quant"]):
                yield f"models[{at}]", f'"{model.name}" is no Hugging Face repository, such as org/name. Add `from`.'
            elif hub and (hub["file"] or hub["quant"]):
                yield f"models[{at}].from", f"{self.name} loads a whole repository. Leave out the file's name."

    def faults(self, server: Server) -> Iterator[tuple[str, str]]:
        yield from super().faults(server)
        yield from self._model_faults(server)
        yield from taken_faults(server.args, self.taken_flags(server))
        if server.api_key and not re.fullmatch(r"(?!-)[!#-&(-\[\]-~]+", server.api_key):
            yield "api_key", "must be printable ASCII with no spaces, quotes or backslashes, and no dash in front."
