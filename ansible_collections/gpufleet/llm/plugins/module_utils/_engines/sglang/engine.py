"""SGLang: its image, its flags and its environment."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from ..._model.errors import GpufleetError
from ..._model.member import Member
from ..._model.requests import Model
from ..._model.revision import Revision, host_port
from ..._model.server import Server, Sku
from ..base import Site, Verdict
from ..flags import IN_PLAIN_SIGHT, flag_value
from ..huggingface.adapters import MOST_SLOTS
from ..huggingface.engine import EXPLANATIONS, HuggingFaceEngine, has_config_file
from ..huggingface.layouts import MISTRAL, TRANSFORMERS
from ..memory_use import count_in

if TYPE_CHECKING:
    from ..memory_use import Estimator

DEFAULT_VERSION = "1.0.1"
_ALWAYS_MISTRAL = ("mistral-large-3", "mistral-small-4", "leanstral")  # by name, in its mistral_utils.py
# SGLang takes its key only as a flag or from a YAML file. printf is built into the shell, so it has no argv.
_KEY_PRELUDE = (
    '(umask 077; printf %s "$GPUFLEET_SGLANG_CONFIG" >"$HOME/.gpufleet-sglang.yaml")',
    "unset GPUFLEET_SGLANG_CONFIG",
    'set -- "$@" --config "$HOME/.gpufleet-sglang.yaml"',
)


def backend_of(info: Mapping[str, Any]) -> str:
    """From /server_info. It calls AMD's cards cuda too."""
    if not info.get("device"):
        return "unknown"
    return "cpu" if info["device"] == "cpu" else "partial" if info.get("cpu_offload_gb") else "gpu"


class Sglang(HuggingFaceEngine):
    name = "sglang"
    program = "sglang"
    version_arguments = ("version",)
    port = 30000
    usable_share = 0.8  # activations and CUDA graphs come on top of its fraction
    context_flags = ("--context-length",)
    parallel_flags = ("--max-running-requests",)
    fraction_flags = ("--mem-fraction-static",)
    tensor_flags = ("--tp-size", "--tensor-parallel-size")
    stage_flags = ("--pp-size", "--pipeline-parallel-size")
    copy_flags = ("--dp-size", "--data-parallel-size")
    group_flags = ("--nnodes", "--node-rank", "--dist-init-addr", "--nccl-init-addr")
    adapter_flags = ("--lora-paths",)
    address_variable = "SGLANG_HOST_IP"
    default_version = DEFAULT_VERSION
    info_routes = ("/server_info", "/get_server_info")  # the second is its name in earlier releases

    def estimator(self) -> Estimator:
        from ..huggingface.memory import HuggingFaceEstimator

        return HuggingFaceEstimator(self, frees_beyond_window=False, works_within_share=False)

    def judge(self, revision: Revision, info: Mapping[str, Any], log: Callable[[], str]) -> Verdict:
        backend = backend_of(info)
        return Verdict(backend, info.get("version"), EXPLANATIONS.get(backend, ""))

    def spare_layout(self, sku: Sku, repository: str) -> str | None:
        if has_config_file(sku):
            return None
        asked = flag_value(sku.args, ["--load-format"]) or "auto"
        if any(name in repository.lower() for name in _ALWAYS_MISTRAL):
            return TRANSFORMERS if asked in ("auto", MISTRAL) else None
        return TRANSFORMERS if asked == MISTRAL else MISTRAL

    def name_in_requests(self, model: Model) -> str:
        """It lists an adapter by its own name, but answers a request for that name with the base."""
        return f"{model.base}:{model.name}" if model.base else model.name

    def adapter_slots(self, sku: Sku) -> int:
        return count_in(flag_value(sku.args, ["--max-device-loras", "--max-loras-per-batch"])) or MOST_SLOTS

    def lora_flags(self, sku: Sku, paths: Mapping[Model, str]) -> tuple[str, ...]:
        return ("--lora-paths", *(f"{model.name}={path}" for model, path in paths.items()), "--enable-lora")

    def copies(self, sku: Sku) -> int:
        # That flag makes them share the tensor-parallel cards.
        return super().copies(sku) if flag_value(sku.args, ["--enable-dp-attention"]) is None else 1

    def member_flags(self, member: Member, server: Server) -> tuple[str, ...]:
        meeting = host_port(member.addresses[0], member.port)
        ranks = "--nnodes", str(len(member.nodes)), "--node-rank", str(member.rank)
        return (
            *ranks,
            "--dist-init-addr",
            meeting,
            "--enable-metrics",
        )  # its counters tell a busy leader from a hung one

    def default_image(self, server: Server, vendor: str | None) -> str:
        version = server.version or DEFAULT_VERSION
        if vendor == "amd":
            raise GpufleetError(
                "image: SGLang has an image for each ROCm release and family of AMD cards. "
                f"Give one, such as lmsysorg/sglang:v{version}-rocmNN-mi30x."
            )
        if vendor != "nvidia":
            raise GpufleetError(f"image: gpufleet knows no SGLang image for {vendor or 'the CPU'}. Give one.")
        return f"lmsysorg/sglang:v{version}"

    def arguments(self, revision: Revision, site: Site) -> tuple[str, ...]:
        return ("serve", "--model-path", self.model_argument(revision, site), *self.flags(revision, site))

    def prelude(self, revision: Revision) -> tuple[str, ...]:
        return (*(_KEY_PRELUDE if revision.spec.api_key else ()), *super().prelude(revision))

    def defaults(self, revision: Revision, site: Site) -> dict[str, str]:
        return {
            **super().defaults(revision, site),
            # Or /health generates a token and takes a second, as /health_generate does.
            "SGLANG_ENABLE_HEALTH_ENDPOINT_GENERATION": "0",
        }

    def secret_environment(self, revision: Revision) -> dict[str, str]:
        key = revision.spec.api_key
        config = {"GPUFLEET_SGLANG_CONFIG": json.dumps({"api-key": key})} if key else {}
        return {**super().secret_environment(revision), **config}

    def taken_flags(self, server: Server) -> dict[tuple[str, ...], str]:
        taken = {
            **super().taken_flags(server),
            ("--base-gpu-id", "--gpu-id-step"): "use devices",
            ("--admin-api-key",): f"{IN_PLAIN_SIGHT}; put SGLANG_ADMIN_API_KEY in secret_env",
        }
        return {**taken, ("--config",): "SGLang reads one such file, and api_key takes it"} if server.api_key else taken

    def faults(self, server: Server) -> Iterator[tuple[str, str]]:
        yield from super().faults(server)
        if server.nodes != 1 and self.copies(server) > 1:
            yield "args", "SGLang spreads no --dp-size over nodes. Use replicas, or --attn-dp-size."
        for at, model in enumerate(server.models):
            if ":" in model.name:
                yield f"models[{at}]", f'SGLang reads the colon in "{model.name}" as naming an adapter. Rename it.'
