"""How many bits a weight has in each module, by a `quantization_config` or by ModelOpt's hf_quant_config.json."""

from __future__ import annotations

import fnmatch
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from .values import Values

# With the scales: a byte for 16 weights in NVFP4, and for 32 in the MX formats.
_FORMATS = {"nvfp4": 4.5, "mxfp4": 4.25, "fp4": 4.5, "mxfp8": 8.25, "fp8": 8.0, "int8": 8.0, "w8a": 8.0, "w4a": 4.5}
_FORMATS["int4"] = 4.5
_LEFT_OUT = ("ignore", "exclude_modules", "modules_to_not_convert", "ignored_layers", "llm_int8_skip_modules")
_NOT_FOLLOWED = ("dynamic", "extra_config", "modules_in_block_to_quantize", "kv_cache_scheme", "kv_cache_quant_algo")
_MOST_RULES, _MOST_PATTERNS, _MOST_LETTERS, _MOST_NAMES, _LONGEST = 16, 256, 200_000, 500_000, 300
_ELSEWHERE = re.compile(r"vis(ual|ion)|audio|projector|mtp|talker")  # counted whole, or not loaded
_RENAMED = {
    r"^([*.]*((language_|text_)?model|llm|backbone|transformer(\.encoder)?|decoder|gpt_neox|thinker)(?=[.*]))+": "",
    r"^[*.]*\.(?=layers\.)": "",
    r"^\.|\.$": "",
    r"\b(block_sparse_moe|feed_forward|ffn|moe)\b": "mlp",
    r"\b(attn|attention)\b": "self_attn",
    r"\bmixer\b": "*",
    r"\b(shared?_expert|shared_mlp)\b": "shared_experts",
    r"\bin_proj_qkvz?\b": "in_proj",
    r"\b(gate_up|gate_up_proj)\b": "[gu]*_proj",
    r"\bqkv_proj\b": "[qkv]_proj",
    r"\bw1\b": "gate_proj",
    r"\bw2\b": "down_proj",
    r"\bw3\b": "up_proj",
}
_RENAMES = [(re.compile(old), new) for old, new in _RENAMED.items()]
_CHOICE = re.compile(r"\((?:\?:)?([^()]*)\)")
_EXPERT = re.compile(r"experts\.\d+")
_LAYER = re.compile(r"layers\.(\d{1,4})(?=\.|$)")


def _globs(name: str) -> list[str] | None:
    """A model's own regular expression is never run: it is turned into globs, or else gives None."""
    if not name.startswith("re:"):
        return [name]
    found = [name[3:].removeprefix("^").replace("[.]", "\\.")]
    while (choice := _CHOICE.search(found[0])) and len(found) * (choice[1].count("|") + 1) <= _MOST_PATTERNS:
        found = [it.replace(choice[0], word, 1) for it in found for word in choice[1].split("|")]
    found = [it[:-1] if it.endswith("$") else f"{it}*" for it in found]
    found = [re.sub(r"\.[*+]\??|(\\[dw]|\[[^]]*\])[*+]", "*", it).replace("\\.", ".") for it in found]
    return None if any(re.search(r"[\\()|?+{^$]", it) for it in found) else found


def _renamed(glob: str) -> str:
    for old, new in _RENAMES:
        glob = old.sub(new, glob)
    return glob


def _compiled(globs: Collection[str]) -> re.Pattern[str] | None:
    """For a name between two dots. A glob names whole parts of it, and all that is within them."""
    if len(globs) > _MOST_PATTERNS:
        return None
    try:
        return re.compile("|".join(fnmatch.translate(f"*.{it}.*") for it in globs))
    except re.error:  # Python 3.9 passes a range such as [2-1] on
        return None


class _Modules:
    """Those that a list names."""

    def __init__(self, names: Sequence[Any]) -> None:
        self.understood, left = len(names) <= _MOST_NAMES, _MOST_LETTERS
        by_layer: dict[int | None, set[str]] = defaultdict(set)
        for name in sorted({_EXPERT.sub("experts.0", str(it)[:_LONGEST]) for it in names[:_MOST_NAMES]}):
            globs = _globs(name) if left > 0 else None
            self.understood &= globs is not None
            left -= (len(globs) if globs else _MOST_PATTERNS) * len(name)
            for glob in (_renamed(it) for it in globs or () if not _ELSEWHERE.search(it)):
                self.understood &= ".layers." not in glob  # they may be the language model's, or another tower's
                layer = _LAYER.match(glob)
                by_layer[int(layer[1]) if layer else None].add(f"layers{glob[layer.end() :]}" if layer else glob)
        compiled = {it: _compiled(it) for it in set(map(frozenset, by_layer.values()))}
        self.understood &= all(compiled.values())
        self._patterns = {at: compiled[frozenset(it)] for at, it in by_layer.items()}

    def has(self, layer: int | None, module: str) -> bool:
        whole = module if layer is None else f"layers.{layer}.{module}"
        names = {layer: f".layers.{module}.", None: f".{whole}."}
        return any((pattern := self._patterns.get(at)) and pattern.match(name) for at, name in names.items())


def _listed(value: Any) -> Sequence[Any]:
    return value if isinstance(value, (list, tuple)) else ()


def _bits(scheme: Values) -> float:
    """Zero if it does not say."""
    name = " ".join(str(scheme.get(it)) for it in ("quant_algo", "quant_method")).lower()
    stated, group = scheme.number("num_bits", "bits", "w_bit"), scheme.number("group_size", "q_group_size")
    if not stated:
        loaded = 4.5 if scheme.get("load_in_4bit") else 8 if scheme.get("load_in_8bit") else 0
        return next((bits for word, bits in _FORMATS.items() if word in name), loaded)
    if not group:
        return min(stated + (0.5 if stated < 8 else 0), 16)
    scale = 8 if scheme.get("type") == "float" else 16 if scheme.get("symmetric") else 16 + stated
    return min(stated + scale / group, 16)


class Quantization:
    def __init__(self, config: Values, *, fp4_experts: bool = False) -> None:
        self._otherwise = _bits(config)
        if config.get("quant_algo") == "MIXED_PRECISION":
            self._otherwise = _FORMATS.get(str(config.get("quant_method")), 16)
        named: dict[float, list[Any]] = defaultdict(list)
        for name, scheme in Values(config.get("quantized_layers")).data.items():
            named[_bits(Values(scheme)) or 16].append(name)
        targeted: dict[float, list[Any]] = defaultdict(list)
        for group in map(Values, () if named else Values(config.get("config_groups")).data.values()):
            bits, targets = _bits(Values(group.get("weights"))) or 16, _listed(group.get("targets"))
            if not targets or "Linear" in targets:
                self._otherwise = bits
            else:
                targeted[bits] += targets
        if config.get("quant_method") == "mxfp4":  # which is for experts alone
            self._otherwise, fp4_experts = 16, True
        left_out = [name for key in _LEFT_OUT for name in _listed(config.get(key))]
        rules = [*named.items(), (16, left_out), *targeted.items(), (_FORMATS["mxfp4"], ["experts"] * fp4_experts)]
        self._rules = [(_Modules(names), bits) for bits, names in rules[:_MOST_RULES] if names]
        understood = (self._otherwise or named or targeted) and all(it.understood for it, __ in self._rules)
        self.doubts = [] if (understood and len(rules) <= _MOST_RULES) or not config.data else ["quantization_config"]

    def bits(self, layer: int | None, module: str) -> float:
        """A module outside the layers is quantised only if it is named."""
        otherwise = 16 if layer is None else self._otherwise or 16
        return next((bits for modules, bits in self._rules if modules.has(layer, module)), otherwise)


def not_followed(config: Values) -> Iterable[str]:
    return (name for name in _NOT_FOLLOWED if config.get(name))
