import contextlib
import io
import json
import struct

import gguf
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpufleet.llm.plugins.filter.estimate_memory import estimate_memory
from ansible_collections.gpufleet.llm.plugins.module_utils._engines.headers.gguf import read_header, tensor
from ansible_collections.gpufleet.llm.plugins.module_utils._engines.headers.gguf_shape import shape_of_gguf
from ansible_collections.gpufleet.llm.plugins.module_utils._engines.headers.safetensors import read_tensors
from ansible_collections.gpufleet.llm.plugins.module_utils._model.errors import GpufleetError
from ansible_collections.gpufleet.llm.plugins.module_utils._model.schema import plain, read
from ansible_collections.gpufleet.llm.plugins.module_utils._model.shape import ModelShape
from ansible_collections.gpufleet.llm.plugins.module_utils._node.models.header_files import shape_of_data, shape_of_path
from tests.lab.models import _gguf
from tests.lab.sized_models import blank

from . import configs

SIZES = {"block_count": 2, "embedding_length": 64, "attention.head_count": 2, "context_length": 512}
METADATA = {"general.architecture": "llama", **{f"llama.{name}": it for name, it in SIZES.items()}}
SMALL = _gguf({**METADATA, "tokenizer.ggml.tokens": ["a", "b"]}, {"token_embd": ((0, 2), [])}).rstrip(b"\0")
ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=4,
)


def written(path, **options):
    """By llama.cpp's own writer."""
    writer = gguf.GGUFWriter(path, "llama", **options)
    for name, value in SIZES.items():
        writer.add_uint32(f"llama.{name}", value)
    writer.add_array("llama.attention.head_count_kv", [2, 1])
    for name in ("token_embd", "blk.0.attn_q", "blk.1.attn_q"):
        writer.add_tensor(f"{name}.weight", np.zeros((100, 64), np.float16))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.mark.parametrize("kind", [it for it in gguf.GGMLQuantizationType if it.value <= 41])
def test_a_tensor_has_the_size_that_llama_cpp_gives_it(kind):
    numbers, size = gguf.GGML_QUANT_SIZES[kind]
    assert tensor("t", (256, 3), kind.value).size == tensor("t", (256, 3), kind.name).size == 768 // numbers * size


def test_split_big_endian_and_version_2_files_read_like_a_plain_one(tmp_path):
    shape = shape_of_path(written(tmp_path / "plain.gguf"))
    assert (shape.weight_bytes, shape.tied, shape.vocabulary) == (3 * 12800, True, 100)
    assert [(it.layers, it.heads) for it in shape.caches] == [(1, 2), (1, 1)]
    assert shape_of_path(written(tmp_path / "big.gguf", endianess=gguf.GGUFEndian.BIG)) == shape
    (tmp_path / "old.gguf").write_bytes(b"GGUF\2" + (tmp_path / "plain.gguf").read_bytes()[5:])
    assert shape_of_path(tmp_path / "old.gguf") == shape
    written(tmp_path / "split.gguf", split_max_tensors=1)
    assert shape_of_path(tmp_path / "split-00002-of-00003.gguf") == shape
    with pytest.raises(GpufleetError, match="one of 3 parts"):
        shape_of_path((tmp_path / "split-00001-of-00003.gguf").rename(tmp_path / "alone.gguf"))


def test_only_the_header_is_read(tmp_path):
    path = blank(tmp_path / "m.gguf", "llama", layers=32, width=4096, heads=32, kv_heads=8, head=128, inner=14336)
    with path.open("rb") as file:
        assert shape_of_gguf([read_header(file.read)]).weight_bytes > 7e9
        assert file.tell() < 2**21


def test_every_truncation_is_refused():
    for length in range(len(SMALL)):
        with pytest.raises(GpufleetError, match="ends inside"):
            read_header(io.BytesIO(SMALL[:length]).read)


@pytest.mark.parametrize(
    "start",
    [
        struct.pack("<QQ", 2**60, 0),
        struct.pack("<QQQ", 0, 1, 2**60),
        struct.pack("<QQQIIQ", 0, 1, 0, 9, 8, 2**60),
        struct.pack("<QQQIIQ", 0, 1, 0, 9, 4, 2**60),
    ],
)
def test_a_claim_past_the_limits_is_refused_without_reading_on(start):
    blocks = iter([b"GGUF\3\0\0\0" + start])
    with pytest.raises(GpufleetError, match="limit"):
        read_header(lambda _: next(blocks))


@given(st.dictionaries(st.integers(0, len(SMALL) - 1), st.integers(0, 255), max_size=4))
def test_a_damaged_gguf_gives_a_shape_or_a_message(damage):
    data = bytes(damage.get(at, byte) for at, byte in enumerate(SMALL)) + bytes(32)
    with contextlib.suppress(GpufleetError):
        shape = shape_of_gguf([read_header(io.BytesIO(data).read)])
        assert read(ModelShape, json.loads(json.dumps(plain(shape)))) == shape


@given(st.dictionaries(st.sampled_from(["dtype", "shape", "data_offsets"]), ANYTHING))
def test_a_damaged_safetensors_header_gives_sizes_or_a_message(damage):
    header = json.dumps({"t": {"dtype": "I8", "shape": [2], "data_offsets": [0, 2], **damage}}).encode()
    with contextlib.suppress(GpufleetError):
        assert read_tensors(io.BytesIO(struct.pack("<Q", len(header)) + header).read)[0].size >= 0


@given(st.data(), st.sampled_from(["ollama", "vllm"]))
def test_any_value_in_a_mapping_gives_an_estimate_or_a_message(data, engine):
    shown = {"model_info": METADATA, "tensors": [], "projector_info": {}, "parameters": ""}
    base = data.draw(st.sampled_from([METADATA, shown, configs.DEEPSEEK_V3, configs.GEMMA3_4B, configs.QWEN3_NEXT]))
    names = st.sampled_from([*base, "layer_types", "quantization_config", "rope_scaling", "tie_word_embeddings"])
    with contextlib.suppress(GpufleetError):
        found = estimate_memory(base | data.draw(st.dictionaries(names, ANYTHING, max_size=2)), engine=engine)
        assert found["total_mib"] > found["reserve_mib"] > 0


@pytest.mark.parametrize(
    ("config", "billions"),
    [
        (configs.LLAMA_8B, 8.03),
        (configs.MIXTRAL, 46.7),
        (configs.QWEN_7B, 7.61),
        (configs.DEEPSEEK_V3, 671),
        (configs.GEMMA3_4B, 4.3),
        (configs.QWEN3_NEXT, 79.7),
    ],
)
def test_a_config_alone_comes_to_the_published_number_of_weights(config, billions):
    shape = shape_of_data(config)
    assert shape.weight_bytes / 2e9 == pytest.approx(billions, rel=0.04)
    assert {read(ModelShape, json.loads(json.dumps(plain(shape))))} == {shape}


def test_quantisation_shrinks_the_layers_and_not_the_tables():
    awq = configs.LLAMA_8B | {"quantization_config": {"quant_method": "awq", "bits": 4}}
    assert 5.7e9 < shape_of_data(awq).weight_bytes < 6.1e9


def test_an_index_gives_the_weights_of_a_folder_whose_shards_are_missing(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(configs.LLAMA_8B), "utf-8-sig")
    index = {"metadata": {"total_size": 12345678}, "weight_map": {"a": "model-00001-of-00002.safetensors"}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    assert shape_of_path(tmp_path).weight_bytes == 12345678
    assert shape_of_path(tmp_path / "config.json") == shape_of_path(tmp_path)


def test_a_projector_beside_a_model_adds_its_weights(tmp_path):
    written(tmp_path / "model.gguf")
    written(tmp_path / "mmproj-f16.gguf")
    assert shape_of_path(tmp_path).projector_bytes == 3 * 12800


def test_a_header_with_no_key_value_heads_has_one_for_each_query_head():
    assert shape_of_data(METADATA).kv_heads == 2
