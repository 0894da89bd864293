"""The estimate for llama-server, and for the releases of Ollama that run it."""

import pytest

from ansible_collections.gpufleet.llm.plugins.filter.estimate_memory import estimate_memory
from ansible_collections.gpufleet.llm.plugins.module_utils._engines.memory import sku_need_mib
from ansible_collections.gpufleet.llm.plugins.module_utils._model.schema import read
from ansible_collections.gpufleet.llm.plugins.module_utils._model.server import Sku
from ansible_collections.gpufleet.llm.plugins.module_utils._node.models.shapes import read_shapes
from ansible_collections.gpufleet.llm.plugins.module_utils._node.state import State
from tests.bench.llama_server import blank_model, estimated_mib
from tests.lab.models import tiny_gguf

from . import configs
from .test_estimate import need


# As build 9222 logged them on the CPU.
@pytest.mark.parametrize(
    ("name", "load", "weights", "cache", "compute"),
    [
        ("qwen2", (8192, 2, "q8_0", True, 512), 500.7, 102, 318.0),
        ("llama", (8192, 1, "f16", False, 512), 1149.8, 128, 572.0),
        ("mistral", (32768, 1, "f16", None, 512), 1149.8, 512, 164.0),
        ("gemma2", (32768, 1, "f16", None, 2048), 548.3, 456, 580.1),
        ("qwen3moe", (2048, 1, "f16", None, 512), 515.5, 16, 84.0),
        ("deepseek2", (32768, 1, "f16", None, 512), 461.2, 144, 150.0),
    ],
)
def test_weights_and_cache_are_exact_and_the_compute_buffer_is_never_too_small(
    tmp_path, name, load, weights, cache, compute
):
    *exact, working = estimated_mib(blank_model(tmp_path, name), *load)
    assert exact == pytest.approx([weights, cache], abs=0.1)
    assert compute <= working <= 1.2 * compute


def test_from_0_30_flash_attention_is_automatic_and_a_long_context_takes_far_less():
    old, new, default = (estimate_memory(configs.LLAMA_8B, 131072, version=it) for it in ("0.24.0", "0.30.0", None))
    assert (old["flash_attention"], new["flash_attention"], new) == (False, True, default)
    assert old["kv_cache_mib"] == new["kv_cache_mib"] == 16384
    assert new["total_mib"] < old["total_mib"] - 6000


def test_from_0_30_the_cache_type_is_passed_on_and_the_margin_is_llama_servers():
    def found(**env):
        return estimate_memory(configs.LLAMA_8B, 8192, env=env)

    assert found(OLLAMA_KV_CACHE_TYPE="q8_0")["kv_cache_mib"] == 544
    assert found(OLLAMA_GPU_OVERHEAD=2**32)["headroom_mib"] == 1024
    assert [found(LLAMA_ARG_FIT_TARGET=it)["headroom_mib"] for it in ("0", "256,512")] == [0, 512]


def test_a_slice_has_room_for_the_batch_that_ollama_takes_on_seeing_the_whole_card():
    sliced, whole = (estimate_memory(configs.LLAMA_8B, 65536, card_memory=it) for it in (0, "48GiB"))
    assert sliced["working_mib"] == pytest.approx(4 * whole["working_mib"], abs=4)


def test_a_second_warm_model_gets_the_room_without_which_ollama_evicts_the_first():
    both = ("qwen_7b", "llama_8b")
    largest = estimate_memory(configs.LLAMA_8B, 4096)
    other = need("qwen_7b", context=4096) - 1024
    assert 0.8 * (need(*both, context=4096, warm=both) - other) >= largest["weights_mib"] + largest["kv_cache_mib"]


@pytest.mark.parametrize("version", ["0.24.0", None])
def test_num_ctx_counts_and_a_base_is_loaded_once(version):
    long = {"name": "long", "base": "llama_8b", "parameters": {"num_ctx": 16384}}
    direct = {"name": "llama_8b", "parameters": {"num_ctx": 16384}}
    assert (
        need("llama_8b", long, context=512, warm=["llama_8b", "long"], version=version)
        == need(direct, context=512, version=version)
        == need(context=16384, version=version)
    )


def test_an_adapter_counts_with_its_size(tmp_path):
    with (tmp_path / "adapter.gguf").open("wb") as file:
        file.truncate(100 * 2**20)
    tiny = {"name": "tiny", "from": str(tiny_gguf(tmp_path / "tiny.gguf"))}
    skus = [read(Sku, {"models": it}) for it in ([tiny], [tiny, {"name": "a", "base": "tiny", "from": file.name}])]
    shapes, _ = read_shapes(skus, State(tmp_path))
    assert sku_need_mib(skus[1], shapes) == sku_need_mib(skus[0], shapes) + 100
