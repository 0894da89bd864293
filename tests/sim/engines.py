"""What Ollama and vLLM answer, and what Ollama writes to its store."""

import hashlib
import json
from urllib.parse import urlsplit

from ansible_collections.gpufleet.llm.plugins.module_utils._engines.ollama.engine import manifest_path
from ansible_collections.gpufleet.llm.plugins.module_utils._node.host.http_client import NoAnswerError, RefusedError


def add_model(store, name, weights):
    digest = hashlib.sha256(weights).hexdigest()
    manifest = store / "manifests" / manifest_path(name)
    for folder in (store / "blobs", manifest.parent):
        folder.mkdir(parents=True, exist_ok=True)
    (store / "blobs" / f"sha256-{digest}").write_bytes(weights)
    manifest.write_text(json.dumps({"layers": [{"digest": f"sha256:{digest}", "size": len(weights)}]}))


def weights_in(store, name):
    """None unless the model is there."""
    try:
        with open(f"{store}/manifests/{manifest_path(name)}") as manifest:
            (layer,) = json.load(manifest)["layers"]
        with open(f"{store}/blobs/{layer['digest'].replace(':', '-')}", "rb") as blob:
            return blob.read()
    except FileNotFoundError:
        return None


def would_serve(process, authorization):
    """Whether a request for its model succeeds."""
    spec = process.revision.spec
    if spec.engine == "ollama":
        return process.condition == "well" and weights_in(process.store, spec.models[0].name) is not None
    is_well = process.condition == "well" and process.peers_are_well and not process.follows
    return is_well and (not spec.api_key or authorization == f"Bearer {spec.api_key}")


def gather(world, member):
    """A group forms once all its members run, and wait at one port."""
    waiting = [
        next((it for it in world.hosts[node].running if not it.peers and _meets(it.revision.member, member)), None)
        for node in member.nodes
    ]
    for it in waiting if all(waiting) else ():
        it.peers = tuple(waiting)


def _meets(one, other):
    return one is not None and (one.addresses[0], one.port) == (other.addresses[0], other.port)


def _wait(world, process, seconds):
    """For an answer that never comes."""
    end = world.now + seconds
    while world.now < end and process.condition != "dead":
        world.sleep(min(5, end - world.now))
    raise NoAnswerError("a request", "no answer")


def _ollama(world, process, path, body, timeout):
    if path in ("/api/version", "/api/ps"):
        return {"version": "0.24.0", "models": []}
    if path in ("/api/create", "/api/pull"):
        world.effect(path)
        if world.host.is_full:
            raise RefusedError("no space left on device", 500)
        blobs = (process.store / "blobs" / it.replace(":", "-") for it in body.get("files", {}).values())
        add_model(process.store, body["model"], b"".join(it.read_bytes() for it in blobs) or b"from a registry")
        return {}
    if weights_in(process.store, body["model"]) is None:
        raise RefusedError("model not found", 404)
    if path == "/api/generate" and world.host.is_full:  # as the real one, which cannot write its runner's log
        _wait(world, process, timeout)
    return {}


def _vllm(process, path, headers):
    if path.startswith("/v1") and not would_serve(process, headers.get("Authorization")):
        raise RefusedError("Unauthorized", 401)
    return {"version": "0.35.0", "data": [{"id": process.revision.spec.models[0].name}]}


def answer(world, client, path, body=None, timeout=30):
    if path in ("/api/generate", "/v1/completions"):
        world.effect("load")
    url = urlsplit(client.url)
    process = world.at(url.hostname).listener(url.port)
    if process is None or not process.takes_requests:
        raise NoAnswerError("a request", "connection refused")
    if process.condition == "hung":
        _wait(world, process, timeout)
    if process.condition == "erroring":
        raise RefusedError("internal error", 500)
    if body and not process.peers_are_well:  # as the real one, it learns of that only from a request
        if any(it.condition == "hung" for it in process.peers):
            _wait(world, process, timeout)
        process.condition = "dead"
        raise RefusedError("a worker has gone", 500)
    if process.revision.spec.engine == "ollama":
        return _ollama(world, process, path, body, timeout)
    return _vllm(process, path, client.headers)
