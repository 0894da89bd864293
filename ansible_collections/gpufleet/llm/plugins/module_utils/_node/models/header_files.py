"""The shape of a model that is a GGUF file or a Hugging Face folder, on a disk or behind HTTP."""

from __future__ import annotations

import contextlib
import fnmatch
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from ..._engines.gguf_files import MOST_PARTS, GgufFiles, parts_of, pick_gguf
from ..._engines.headers.gguf import Header, read_header
from ..._engines.headers.gguf_shape import shape_of_gguf, shape_of_show
from ..._engines.headers.huggingface_config import shape_of_config
from ..._engines.headers.safetensors import read_tensors
from ..._engines.headers.values import Values, json_mapping
from ..._model.errors import GpufleetError
from ..._model.quantities import MIB
from ..._model.shape import ModelShape

MOST_JSON_BYTES = 32 * MIB
_INDEX = "model.safetensors.index.json"
_MODELOPT = "hf_quant_config.json"
Opener = Callable[[str], contextlib.AbstractContextManager[Any]]  # of anything with read(size)


@contextlib.contextmanager
def about(subject: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise GpufleetError(f"{subject}: {error.strerror or error}.") from None
    except GpufleetError as error:
        raise GpufleetError(f"{subject}: {error}") from None


def opener_in(folder: Path) -> Opener:
    def open_file(name: str) -> IO[bytes]:
        path = folder / name
        if not path.is_file():  # a pipe would never answer
            raise GpufleetError(f"there is no file {path}.")
        return path.open("rb")

    return open_file


def read_json(open_file: Opener, name: str) -> Mapping[str, Any]:
    with open_file(name) as file:
        data = file.read(MOST_JSON_BYTES + 1)
    if len(data) > MOST_JSON_BYTES:
        raise GpufleetError(f"{name} is over the limit of {MOST_JSON_BYTES // MIB} MiB.")
    return json_mapping(data, name)


def headers(open_file: Opener, names: Sequence[str]) -> list[Header]:
    found = []
    for name in names:
        with open_file(name) as file:
            found.append(read_header(file.read))
    return found


def shape_of_data(data: Mapping[str, Any]) -> ModelShape:
    """From an answer of /api/show, GGUF metadata, or a config.json."""
    if "model_info" in data:
        return shape_of_show(data)
    return shape_of_show({"model_info": data}) if "general.architecture" in data else shape_of_config(data)


def shape_of_ggufs(open_file: Opener, files: GgufFiles) -> ModelShape:
    return shape_of_gguf(
        headers(open_file, files.parts), headers(open_file, [files.projector] if files.projector else [])
    )


def shape_of_folder(open_file: Opener, names: Sequence[str], most_shards: int = MOST_PARTS) -> ModelShape:
    """Of more than `most_shards` weight files only the index is read."""
    shards = fnmatch.filter(names, "model*.safetensors") or fnmatch.filter(names, "*.safetensors")
    if not shards and any(name.lower().endswith(".gguf") for name in names):
        return shape_of_ggufs(open_file, pick_gguf(names, "it"))
    if "config.json" not in names:
        raise GpufleetError("it has no GGUF file and no config.json.")
    config = read_json(open_file, "config.json")
    if _MODELOPT in names and not config.get("quantization_config"):
        beside = read_json(open_file, _MODELOPT)
        config = {**config, "quantization_config": beside.get("quantization") or beside}
    return _with_weights(config, open_file, names, shards, most_shards)


def _with_weights(
    config: Mapping[str, Any], open_file: Opener, names: Sequence[str], shards: Sequence[str], most_shards: int
) -> ModelShape:
    stored = 0
    if _INDEX in names:
        index = read_json(open_file, _INDEX)
        stored = Values(index.get("metadata")).number("total_size")
        if "float32" in (config.get("torch_dtype"), config.get("dtype")) and not config.get("quantization_config"):
            stored //= 2
        shards = sorted({str(name) for name in Values(index.get("weight_map")).data.values()})
    elif any("-of-" in name and not name.endswith(f"{len(shards):05}.safetensors") for name in shards):
        shards = ()  # some are missing, and the rest would pass for a smaller model
    tensors = []
    for name in shards if len(shards) <= most_shards and set(shards) <= set(names) else ():
        with about(name), open_file(name) as file:
            tensors += read_tensors(file.read)
    return shape_of_config(config, tensors, stored)


def shape_of_path(path: Path) -> ModelShape:
    """A GGUF file, a JSON file, or a folder."""
    with about(path):
        if not path.exists():
            raise GpufleetError("there is no such file or folder.")
        if path.is_dir() or path.suffix == ".safetensors":
            folder = path if path.is_dir() else path.parent
            below = (str(it.relative_to(folder)) for it in folder.glob("[!.]*/*.gguf"))
            return shape_of_folder(opener_in(folder), [*_files_in(folder), *below])
        open_file = opener_in(path.parent)
        if path.suffix.lower() != ".json":
            return shape_of_gguf(headers(open_file, parts_of(path.name)))
        if path.name == "config.json":
            return shape_of_folder(open_file, [it for it in _files_in(path.parent) if not it.lower().endswith(".gguf")])
        return shape_of_data(read_json(open_file, path.name))


def _files_in(folder: Path) -> list[str]:
    return [path.name for path in folder.iterdir() if path.is_file()]
