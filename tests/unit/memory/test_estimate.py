from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.gpufleet.llm.plugins.filter.estimate_memory import estimate_memory
from ansible_collections.gpufleet.llm.plugins.filter.plan import FilterModule
from ansible_collections.gpufleet.llm.plugins.module_utils._engines.headers.huggingface_config import shape_of_config
from ansible_collections.gpufleet.llm.plugins.module_utils._engines.memory import sku_need_mib, splits_over
from ansible_collections.gpufleet.llm.plugins.module_utils._engines.registry import ENGINES
from ansible_collections.gpufleet.llm.plugins.module_utils._model.errors import GpufleetError
from ansible_collections.gpufleet.llm.plugins.module_utils._model.schema import plain, read
from ansible_collections.gpufleet.llm.plugins.module_utils._model.server import Sku
from tests.lab.models import tiny_gguf
from tests.lab.sized_models import put_in_store

from . import configs

SHAPES = {name.lower(): shape_of_config(it) for name, it in vars(configs).items() if name.isupper()}
plan = FilterModule().filters()["plan"]
LLAMA = SHAPES["llama_8b"]


def sku(*models, **keys):
    return read(Sku, {"models": list(models or ["llama_8b"]), **keys})


def estimate(shape, context=None, parallel=None, engine="ollama", cards=1):
    return ENGINES[engine].estimator().estimate(sku(context=context, parallel=parallel), {"model": shape}, cards, 0)


def need(*models, cards=1, **keys):
    return sku_need_mib(sku(*models, **keys), SHAPES, cards)


@pytest.mark.parametrize(
    ("name", "engine", "mib"),
    [
        ("llama_8b", "ollama", 4096),  # 32 layers, 8 heads of 2 x 128
        ("llama_8b", "vllm", 4096),
        ("mixtral", "vllm", 4096),
        ("qwen_7b", "vllm", 1792),  # its window is switched off
        ("mistral_7b", "vllm", 1536),  # the window and one batch
        ("mistral_7b", "ollama", 4096),  # llama.cpp keeps everything
        ("gemma3_4b", "ollama", 640 + 232),  # 5 full layers, and 29 of the window and a batch, 1024 each
        ("deepseek_v3", "vllm", 2196),  # 61 layers of 512 + 64
        ("qwen3_next", "vllm", 768 + 72),  # 12 attention layers, and 36 states of 2 MiB
    ],
)
def test_the_cache_follows_the_kind_of_attention(name, engine, mib):
    assert estimate(SHAPES[name], 32768, engine=engine).kv_cache_mib == mib


def test_ollama_cuts_the_context_to_the_trained_one():
    assert estimate(LLAMA, 10**7) == estimate(LLAMA, 131072)


def test_before_0_30_a_quantised_cache_needs_flash_attention_turned_on():
    env, old = {"OLLAMA_KV_CACHE_TYPE": "Q8_0"}, {"version": "0.24.0"}
    assert need(env=env, **old) == need(**old) > need(env={**env, "OLLAMA_FLASH_ATTENTION": "1"}, **old)
    assert estimate_memory(configs.LLAMA_8B, 8192, cache_type="q8_0")["kv_cache_mib"] == 544


@given(st.sampled_from(sorted(SHAPES)), st.sampled_from(["ollama", "vllm", "sglang"]), st.integers(1, 10**5))
def test_more_load_never_takes_less_and_more_cards_never_take_more(name, engine, context):
    def total(context, parallel=1, cards=1):
        return need(name, engine=engine, context=context, parallel=parallel, cards=cards)

    assert total(context, cards=2) <= total(context) <= min(total(context * 2), total(context, 2))


def test_warm_models_add_up_and_the_largest_must_fit_alone():
    both = ("qwen_7b", "llama_8b")
    assert need(*both, context=4096) == need("llama_8b", context=4096)
    old = {"context": 4096, "version": "0.24.0"}
    assert need(*both, warm=both, **old) == sum(need(name, **old) for name in both)


def test_a_missing_shape_gives_no_figure():
    assert need("llama_8b", "other") is None
    assert need({"name": "llama_8b", "from": "/srv/other.gguf"}) is None


def test_env_overrides_the_sku_and_a_models_own_context_overrides_both():
    env = {"OLLAMA_CONTEXT_LENGTH": "16384", "OLLAMA_NUM_PARALLEL": "2"}
    assert sku_need_mib(sku(context=512, env=env), SHAPES) == estimate(LLAMA, 16384, 2).total_mib
    own = {"llama_8b": replace(LLAMA, own_context=1024)}
    assert sku_need_mib(sku(env=env), own) == estimate(LLAMA, 1024, 2).total_mib


def test_a_models_own_context_wins_over_the_one_that_the_filter_is_given(tmp_path):
    put_in_store(tmp_path / "store", "tiny", tiny_gguf(tmp_path / "tiny.gguf"), num_ctx=512)
    assert estimate_memory("tiny", 256, store=str(tmp_path / "store"))["context"] == 512


SETTINGS = {
    "ollama": ("env", st.sampled_from([{}, {"OLLAMA_NEW_ENGINE": "1"}, {"OLLAMA_GPU_OVERHEAD": "1073741824"}])),
    "vllm": ("args", st.sampled_from([[], ["--dtype", "float32"], ["-pp", "2"], ["--enforce-eager"]])),
    "sglang": ("args", st.sampled_from([[], ["--dtype", "float"], ["--dp-size", "2"]])),
}


@given(
    st.sampled_from(sorted(SHAPES)),
    st.sampled_from(["ollama", "sglang", "vllm"]),
    st.sampled_from([1, 2, 3, 8]),
    st.data(),
)
@settings(max_examples=300)
def test_the_filter_gives_the_figure_that_a_plan_gives(name, engine, cards, data):
    where, values = SETTINGS[engine]
    context, parallel = data.draw(st.none() | st.integers(1, 300_000)), data.draw(st.none() | st.integers(1, 8))
    keys = {"engine": engine, "context": context, "parallel": parallel, where: data.draw(values)}
    options = {**keys, "cards": cards}
    if data.draw(st.booleans()):
        options["cache_type"] = "q8_0" if where == "env" else "fp8"
        cache = {"OLLAMA_KV_CACHE_TYPE": "q8_0", "OLLAMA_FLASH_ATTENTION": "1"}
        keys[where] = keys[where] | cache if where == "env" else [*keys[where], "--kv-cache-dtype=fp8"]
    config = getattr(configs, name.upper())
    if not splits_over(sku(name, **keys), SHAPES, cards):
        with pytest.raises(GpufleetError, match="cards: "):
            estimate_memory(config, **options)
        return
    declared = {**keys, "models": ["org/model"], "devices": [{"sharing": "shared", "count": cards}]}
    gpus = [{"id": f"GPU-{at}", "memory_mib": 10**8} for at in range(cards)]
    spec = {"name": "prod", "skus": {"s": declared}, "instances": {"chat": {"sku": "s"}}}
    placed = plan(spec, [{"name": "gpu1", "gpus": gpus, "models": {"org/model": plain(SHAPES[name])}}])["placed"]
    assert placed["chat-1"]["devices"][0]["memory_mib"] == estimate_memory(config, **options)["total_mib"]
    whole = estimate_memory(config, **options, card_memory="48GiB")["total_mib"]
    assert whole == sku_need_mib(sku(name, **keys), SHAPES, cards, card_mib=48 * 1024)


def test_with_no_context_ollama_takes_a_longer_one_from_more_memory():
    assert need() == need(context=4096)
    assert sku_need_mib(sku(), SHAPES, card_mib=24564) == sku_need_mib(sku(context=32768), SHAPES, card_mib=24564)
    assert need("mixtral") == need("mixtral", context=32768)


def test_vllm_reads_its_flags_and_takes_only_a_share_of_the_card():
    assert need(engine="vllm", args=["--max-model-len=8K"]) == need(engine="vllm", context=8192)
    assert need(engine="vllm", args=["--kv-cache-dtype", "fp8"]) == need(engine="vllm", context=65536)
    found = estimate(LLAMA, engine="vllm")
    assert need(engine="vllm") * 0.92 >= found.total_mib - found.reserve_mib


def test_tensor_parallel_needs_the_heads_to_divide_and_a_pipeline_does_not():
    assert [n for n in range(1, 9) if splits_over(sku("qwen_7b", engine="vllm"), SHAPES, n)] == [1, 2, 4]
    assert [n for n in range(1, 9) if splits_over(sku(engine="vllm", args=["-pp", "3"]), SHAPES, n)] == [3]
    assert splits_over(sku("qwen_7b"), SHAPES, 3)


def test_a_latent_cache_is_whole_on_every_card():
    assert estimate(SHAPES["deepseek_v3"], 32768, engine="vllm", cards=8).kv_cache_mib == 2196


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (configs.LLAMA_8B, {"contxt": 1}, 'Did you mean "context"'),
        (configs.LLAMA_8B, {"context": 0}, "context: expected a whole number"),
        (configs.LLAMA_8B, {"cache_type": "q8"}, 'Did you mean "q8_0"'),
        (configs.LLAMA_8B, {"engine": "vllm", "cards": 3}, "cannot share 32 heads"),
        ({"model_type": "resnet"}, {}, "no num_hidden_layers"),
        ("missing.gguf", {}, "no such file"),
        (__file__, {}, "not a GGUF file"),
        (None, {}, "expected a path"),
    ],
)
def test_bad_input_is_named(model, options, message):
    with pytest.raises(GpufleetError, match=message):
        estimate_memory(model, **options)
