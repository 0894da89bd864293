"""The keys of a config.json that look as if they change the model's size, and that nothing has read."""

from __future__ import annotations

import re
from collections.abc import Iterable

from .values import Values

_SIZES = re.compile(
    r"(^|_)(dims?|sizes?|ranks?|heads?|layers?|blocks|experts?|types|pattern|ratios|mult|configs?|list)(_|$)"
)
_OF_THE_CACHE = re.compile(r"head|attn|attention|kv|window|layer|block|state|ssm|mamba|conv|compress|index")
# Of training, routing, positions and norms; of layers for speculation, which are not loaded; or what other keys imply.
_HARMLESS = re.compile(
    r"token|rope|rotary|norm|(^|_)eps|dropout|bias|loss|scal(e|ing)|multiplier|rout(er|ing)|expert_group|dtype|chunk_size|"
    r"mtp|nextn|^(output|pruned|mm|projector|video|image|vision|generation|task|relative)_|^(tie|use|is|no)_|ngram_size|"
    r"type_vocab|dt_rank|time_step|_offset|_end_index|overlap|max_window_layers|^qk_head_dim|^index_(n_heads|topk)|"
    r"^(text|llm|language|quantization)_config|^(mamba_)?(head_dim|d_head|expand)|layerdrop|^ep_size|"
    r"^_|^spatial_merge|^activation_|_fn$|_strategy$|^pad_|^layer_switch|^order_of_interleaved"
)
_WIDTHS = ("_dim", "_dim_out", "embedding_size", "hidden_size")  # harmless where they repeat the model's own


def is_of_the_cache(name: str) -> bool:
    return bool(_OF_THE_CACHE.search(name))


def unread(text: Values, blocks: Iterable[Values], width: int) -> set[str]:
    stated = ((str(name), value) for keys in (text, *blocks) for name, value in keys.data.items() if value)
    present = {name for name, value in stated if not (value == width and name.endswith(_WIDTHS))}
    return {
        name
        for name in present
        if name.removesuffix("_per_layer") not in text.asked and _SIZES.search(name) and not _HARMLESS.search(name)
    }
