"""vLLM: its image, its flags and its environment."""

from __future__ import annotations

import re

from ..._model.errors import GpufleetError
from ..._model.revision import Revision
from ..._model.server import LOOPBACK, Server
from ..base import Site
from ..huggingface.engine import HuggingFaceEngine, flag_value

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
    other_split_flags = ("--pipeline-parallel-size", "-pp", "--data-parallel-size", "-dp")

    def default_image(self, server: Server, vendor: str | None) -> str:
        repository = _IMAGES.get(vendor or "") if server.devices else "vllm/vllm-openai-cpu"
        if repository is None:
            raise GpufleetError(f"image: gpufleet knows no vLLM image for {vendor or 'these'} cards. Give one.")
        return f"{repository}:v{server.version or DEFAULT_VERSION}"

    def arguments(self, revision: Revision, site: Site) -> tuple[str, ...]:
        return ("serve", self.model_argument(revision, site), *self.flags(revision, site))

    def defaults(self, revision: Revision, site: Site) -> dict[str, str]:
        return {**super().defaults(revision, site), "VLLM_HOST_IP": LOOPBACK, "VLLM_NO_USAGE_STATS": "1"}

    def secret_environment(self, revision: Revision) -> dict[str, str]:
        key = revision.spec.api_key
        return {**super().secret_environment(revision), **({"VLLM_API_KEY": key} if key else {})}

    def taken_flags(self, server: Server) -> dict[tuple[str, ...], str]:
        return {
            **super().taken_flags(server),
            ("--device-ids",): "use devices",
            ("--hf-token",): "every user of the node could read it there; put HF_TOKEN in secret_env",
            ("--uds", "--headless", "--grpc"): "the server must answer HTTP on its port",
        }
