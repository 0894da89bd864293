"""SGLang: its image, its flags and its environment."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from ..._model.errors import GpufleetError
from ..._model.member import Member
from ..._model.revision import Revision, host_port
from ..._model.server import Server
from ..base import Site, Verdict
from ..flags import IN_PLAIN_SIGHT
from ..huggingface.engine import EXPLANATIONS, HuggingFaceEngine

if TYPE_CHECKING:
    from ..memory_use import Estimator

DEFAULT_VERSION = "1.0.1"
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
    address_variable = "SGLANG_HOST_IP"
    default_version = DEFAULT_VERSION
    info_routes = ("/server_info", "/get_server_info")  # the second is its name in earlier releases

    def estimator(self) -> Estimator:
        from ..huggingface.memory import HuggingFaceEstimator

        return HuggingFaceEstimator(self, frees_beyond_window=False, works_within_share=False)

    def judge(self, revision: Revision, info: Mapping[str, Any], log: Callable[[], str]) -> Verdict:
        backend = backend_of(info)
        return Verdict(backend, info.get("version"), EXPLANATIONS.get(backend, ""))

    def member_flags(self, member: Member, server: Server) -> tuple[str, ...]:
        meeting = host_port(member.addresses[0], member.port)
        return "--nnodes", str(len(member.nodes)), "--node-rank", str(member.rank), "--dist-init-addr", meeting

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
        for at, model in enumerate(server.models):
            if ":" in model.name:
                yield f"models[{at}]", f'SGLang reads the colon in "{model.name}" as naming an adapter. Rename it.'
