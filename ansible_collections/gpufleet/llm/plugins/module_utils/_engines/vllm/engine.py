"""vLLM: its image, its flags and its environment."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from ..._model.errors import GpufleetError
from ..._model.member import Member
from ..._model.revision import Revision
from ..._model.server import Server
from ..base import Site, Verdict
from ..flags import IN_PLAIN_SIGHT, flag_value
from ..huggingface.engine import EXPLANATIONS, HuggingFaceEngine

if TYPE_CHECKING:
    from ..memory_use import Estimator

DEFAULT_VERSION = "0.35.0"
_IMAGES = {"nvidia": "vllm/vllm-openai", "amd": "vllm/vllm-openai-rocm"}


def backend_of(server: Server, version: str, log: str) -> str:
    """vLLM fails rather than fall back, so it is on the CPU only if it was built or told to be."""
    devices = re.findall(r"\bdevice_config=(\w+)", log)
    for_cpu = "cpu" in version or server.env.get("VLLM_TARGET_DEVICE") == "cpu"
    if not server.devices or (devices[-1] == "cpu" if devices else for_cpu):
        return "cpu"
    return "partial" if (flag_value(server.args, ["--cpu-offload-gb"]) or "").strip("0.") else "gpu"


class Vllm(HuggingFaceEngine):
    name = "vllm"
    program = "vllm"
    port = 8000
    reserved = {**HuggingFaceEngine.reserved, "VLLM_API_KEY": "api_key"}  # noqa: RUF012
    usable_share = 0.92  # what it takes of a whole card
    context_flags = ("--max-model-len",)
    parallel_flags = ("--max-num-seqs",)
    fraction_flags = ("--gpu-memory-utilization", "--device-memory-utilization", "--kv-cache-memory-bytes")
    tensor_flags = ("--tensor-parallel-size", "-tp")
    stage_flags = ("--pipeline-parallel-size", "-pp")
    copy_flags = ("--data-parallel-size", "-dp")
    group_flags = (
        "--nnodes",
        "-n",
        "--node-rank",
        "-r",
        "--master-addr",
        "--master-port",
        "--distributed-executor-backend",
    )
    address_variable = "VLLM_HOST_IP"
    default_version = DEFAULT_VERSION
    info_routes = ("/version",)

    def estimator(self) -> Estimator:
        from ..huggingface.memory import HuggingFaceEstimator

        return HuggingFaceEstimator(self, frees_beyond_window=True, works_within_share=True)

    def judge(self, revision: Revision, info: Mapping[str, Any], log: Callable[[], str]) -> Verdict:
        backend = backend_of(revision.spec, info.get("version") or "", log())
        return Verdict(backend, info.get("version"), EXPLANATIONS.get(backend, ""))

    def member_flags(self, member: Member, server: Server) -> tuple[str, ...]:
        return (
            *("--nnodes", str(len(member.nodes)), "--node-rank", str(member.rank)),
            *("--master-addr", member.addresses[0], "--master-port", str(member.port)),
            *("--distributed-executor-backend", "mp", *(["--headless"] if member.rank else [])),
        )

    def default_image(self, server: Server, vendor: str | None) -> str:
        repository = _IMAGES.get(vendor or "") if server.devices else "vllm/vllm-openai-cpu"
        if repository is None:
            raise GpufleetError(f"image: gpufleet knows no vLLM image for {vendor or 'these'} cards. Give one.")
        return f"{repository}:v{server.version or DEFAULT_VERSION}"

    def arguments(self, revision: Revision, site: Site) -> tuple[str, ...]:
        return ("serve", self.model_argument(revision, site), *self.flags(revision, site))

    def defaults(self, revision: Revision, site: Site) -> dict[str, str]:
        return {**super().defaults(revision, site), "VLLM_NO_USAGE_STATS": "1"}

    def secret_environment(self, revision: Revision) -> dict[str, str]:
        key = revision.spec.api_key
        return {**super().secret_environment(revision), **({"VLLM_API_KEY": key} if key else {})}

    def taken_flags(self, server: Server) -> dict[tuple[str, ...], str]:
        return {
            **super().taken_flags(server),
            ("--device-ids",): "use devices",
            ("--hf-token",): f"{IN_PLAIN_SIGHT}; put HF_TOKEN in secret_env",
            ("--uds", "--headless", "--grpc"): "the server must answer HTTP on its port",
        }
