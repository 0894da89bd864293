"""The estimate_memory filter."""

from __future__ import annotations

DOCUMENTATION = r"""
name: estimate_memory
short_description: Tell how much GPU memory a model needs
version_added: 0.2.0
author: gpufleet contributors
description:
  - Works out the weights, the KV cache and the working memory from a model's header, and adds a reserve for the GPU.
  - The figure is the one that a plan gives a SKU with the same model and settings.
  - It runs on the controller, and reads headers, never whole files.
positional: context, parallel, cache_type
options:
  _input:
    description:
      - The path of a GGUF file, of a C(config.json) or of a Hugging Face folder.
      - An address such as V(hf://org/repo) or V(hf://org/repo/file.gguf@revision).
        E(HF_ENDPOINT) and E(HF_TOKEN) apply.
      - The name of an Ollama model, such as V(qwen3:8b). It is looked for in the store, and then in its registry.
      - A mapping, or JSON text, that is a C(config.json), the answer of Ollama's C(/api/show), or GGUF metadata.
    type: raw
    required: true
  context:
    description:
      - Tokens of one request, as a SKU's C(context). Ollama cuts it to the length that the model was trained for,
        and takes the model's own C(num_ctx) instead where it has one.
      - By default Ollama takes 4096, and more from 23 GiB of memory. vLLM and SGLang take the trained length.
    type: int
  parallel:
    description: Requests served at once.
    type: int
    default: 1
  cache_type:
    description:
      - The KV cache's type. Ollama has V(f16), V(q8_0) and V(q4_0); vLLM and SGLang have V(auto) and V(fp8).
    type: str
    default: f16
  flash_attention:
    description:
      - Ollama's E(OLLAMA_FLASH_ATTENTION).
      - By default on with a quantised cache, which needs it, and otherwise as Ollama chooses for the model.
    type: bool
  engine:
    description: A SKU's C(engine).
    type: str
    choices: [ollama, vllm, sglang, llamacpp]
    default: ollama
  version:
    description: A SKU's C(version). Ollama needs other amounts from 0.30 on. By default, the engine's default version.
    type: str
    version_added: 0.4.0
  cards:
    description: How many cards share the model. The result is for each one.
    type: int
    default: 1
  card_memory:
    description: The size of each card, for a server that gets whole ones. Ollama's default context follows from it.
    type: raw
  env:
    description: A SKU's C(env). As there, it wins over the other options.
    type: dict
  args:
    description: A SKU's C(args).
    type: list
    elements: str
  store:
    description:
      - Ollama's model folder; by default E(OLLAMA_MODELS), C(~/.ollama/models) and that of Ollama's own service.
      - For an V(hf://) address, Hugging Face's cache; by default E(HF_HUB_CACHE) or the usual folder.
    type: path
  url:
    description: A running Ollama to ask about the model, in place of the store and the registry.
    type: str
  insecure:
    description: The model's registry speaks plain HTTP.
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Size a GGUF file for four requests of 8192 tokens
  ansible.builtin.debug:
    msg: "{{ '/srv/models/chat.gguf' | gpufleet.llm.estimate_memory(context=8192, parallel=4) }}"

- name: Check that a model fits a card of 24 GiB before it is downloaded
  ansible.builtin.assert:
    that: ('qwen3:14b' | gpufleet.llm.estimate_memory(context=32768, cache_type='q8_0')).total_mib <= 24564

- name: Size a model for vLLM on two cards
  ansible.builtin.debug:
    msg: "{{ 'hf://Qwen/Qwen3-32B' | gpufleet.llm.estimate_memory(engine='vllm', cards=2, context=16384) }}"
"""

RETURN = r"""
_value:
  description: MiB on each card.
  type: dict
  contains:
    total_mib:
      description: Weights, KV cache, working memory and reserve together.
      type: int
    weights_mib:
      description: The weights, with a vision projector and adapters.
      type: int
    kv_cache_mib:
      description: The KV cache, and the state of recurrent layers.
      type: int
    working_mib:
      description: The working memory that is counted on any device.
      type: int
    reserve_mib:
      description: What is counted only on a GPU, which is C(driver_mib), C(gpu_buffers_mib) and C(headroom_mib).
      type: int
    driver_mib:
      description: The CUDA or HIP context.
      type: int
    gpu_buffers_mib:
      description: Compute buffers that Ollama wants on a GPU, and leaves out of its figure on the CPU.
      type: int
    headroom_mib:
      description: What the engine leaves unused. vLLM and SGLang take only a share of their memory.
      type: int
    flash_attention:
      description: Whether Ollama would use it; null for the other engines.
      type: bool
    context:
      description: The context that the engine would really use.
      type: int
    parallel:
      description: The requests that it would really serve at once.
      type: int
    cache_type:
      description: The type that its cache would really have.
      type: str
    architecture:
      description: The model's architecture.
      type: str
    warnings:
      description: Names the keys of a C(config.json) that may change the size and are not understood.
      type: list
      elements: str
      version_added: 0.4.0
"""

import os
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ..module_utils._engines.headers.values import json_mapping
from ..module_utils._engines.memory_use import CACHE_TYPES
from ..module_utils._engines.ollama.engine import Ollama
from ..module_utils._engines.ollama.names import manifest_path
from ..module_utils._engines.registry import ENGINES
from ..module_utils._model.errors import GpufleetError
from ..module_utils._model.kinds import Environment, Size, Verbatim
from ..module_utils._model.schema import Choice, Flag, Integer, ListOf, Text, describe, key, keys_of, read
from ..module_utils._model.server import Sku
from ..module_utils._model.shape import ModelShape
from ..module_utils._node.host.http_client import Client
from ..module_utils._node.models.header_files import about, read_json, shape_of_data, shape_of_path
from ..module_utils._node.models.remote_headers import TIMEOUT_S
from ..module_utils._node.models.shapes import shape_in_hub, shape_in_ollama

_OLLAMA_STORES = ("~/.ollama/models", "/usr/share/ollama/.ollama/models")


@dataclass(frozen=True)
class _Options:
    context: int | None = key(Integer(1, 10**8))
    parallel: int | None = key(Integer(1, 10**5))
    cache_type: str | None = key(Choice(*CACHE_TYPES))
    flash_attention: bool | None = key(Flag())
    engine: str = key(Choice(*ENGINES), default="ollama")
    version: str | None = key(keys_of(Sku)["version"].kind)
    cards: int = key(Integer(1, 1024), default=1)
    card_memory: int = key(Size(), default=0)
    env: Mapping[str, str] = key(Environment(), default={})
    args: tuple[str, ...] = key(ListOf(Verbatim()), default=())
    store: str | None = key(Text())
    url: str | None = key(Text(r"https?://[^\s@]+", "an address such as http://127.0.0.1:11434"))
    insecure: bool = key(Flag(), default=False)


def _shown(url: str, name: str) -> ModelShape:
    with about(f"{name} at {url}"):
        return shape_of_data(read_json(lambda path: Client(url).open(path, {"model": name}, TIMEOUT_S), "/api/show"))


def _shape(model: Any, options: _Options) -> ModelShape:
    text = str(model).lstrip("\ufeff").strip() if isinstance(model, (str, Path)) else ""
    if isinstance(model, Mapping) or text.startswith("{"):
        with about("the model"):
            return shape_of_data(json_mapping(text.encode(errors="replace"), "it") if text else model)
    if not text or "\0" in text:
        raise GpufleetError(f"expected a path, a model's name or a mapping, got {describe(model)}.")
    if options.url:
        return _shown(options.url, text)
    path = os.path.expanduser(text)
    is_name = manifest_path(text) and not text.lower().endswith((".gguf", ".json", ".safetensors"))
    if not text.startswith("hf://") and (os.path.exists(path) or not is_name):
        return shape_of_path(Path(path))
    if text.startswith("hf://") or ENGINES[options.engine].store_folder != Ollama.store_folder:
        cache = options.store or os.environ.get("HF_HUB_CACHE")
        cache = cache or f"{os.environ.get('HF_HOME', '~/.cache/huggingface')}/hub"
        return shape_in_hub(f"hf://{text.removeprefix('hf://')}", Path(os.path.expanduser(cache)), {})
    usual = map(os.path.expanduser, (os.environ.get("OLLAMA_MODELS", ""), *_OLLAMA_STORES))
    stores = [os.path.expanduser(options.store)] if options.store else [it for it in usual if os.access(it, os.R_OK)]
    return shape_in_ollama(text, [Path(it) for it in stores], {}, insecure=options.insecure)


def estimate_memory(
    model: Any, context: Any = None, parallel: Any = None, cache_type: Any = None, **more: Any
) -> dict[str, Any]:
    options = read(_Options, {"context": context, "parallel": parallel, "cache_type": cache_type, **more})
    shape, estimator = _shape(model, options), ENGINES[options.engine].estimator()
    shared = ("engine", "version", "context", "parallel", "env", "args")
    sku = Sku(**{name: getattr(options, name) for name in shared})
    sku = estimator.with_cache(sku, options.cache_type, options.flash_attention)
    if problem := estimator.cannot_split(sku, [shape], options.cards):
        raise GpufleetError(f"cards: {problem}")
    found = estimator.estimate(sku, {"model": shape}, options.cards, options.card_memory)
    parts = asdict(found)
    load = {name: value for name, value in parts.pop("load").items() if name != "cards"}
    sums = {"total_mib": found.total_mib, "reserve_mib": found.reserve_mib}
    return {
        **sums,
        **parts,
        **load,
        "architecture": shape.architecture,
        "warnings": [*shape.warnings, *estimator.warnings(sku)],
    }


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {"estimate_memory": estimate_memory}
