"""Real Ollama serves a model in parts, with an adapter, and with a system prompt, a template and parameters."""

import hashlib
import shutil
import subprocess
from pathlib import Path

import pytest

from ansible_collections.gpufleet.llm.plugins.module_utils._node.models.gguf_parts import joined
from tests.contract import on_cards
from tests.lab.gguf_variants import PIRATE, tiny_adapter, tiny_parts
from tests.lab.models import smollm_folder
from tests.lab.programs import installed_llama_server
from tests.lab.site import Unsafe, answer, call

# The tiny model's answer follows from the last token of its prompt.
TEMPLATE = "{{ .Prompt }}{{ .System }}"


@pytest.fixture
def sku(sku, ports):
    return {**sku, "port": ports}


def serve(node, sku, *models, **more):
    (server,) = node.converge(on_cards(sku, "a", models=models, **more))["instances"]
    return server


def loaded(server):
    return {it["name"].removesuffix(":latest"): it for it in call(server["url"], "/api/ps")["models"]}


def blobs(server):
    return {it.name for it in Path(server["models_dir"], "blobs").iterdir()}


def test_parts_answer_as_the_whole_model_does_wherever_they_come_from(node, sku, ggufs, site, model_host):
    parts = tiny_parts(site.folder / "parts", seed=1)
    files = {f"Q8_0/{it.name}": it.read_bytes() for it in parts}
    model_host.publish_on_hub("lab/tiny", "main", {**files, "tiny-Q4_K_M.gguf": ggufs[0].read_bytes()})
    sources = {
        "whole": ggufs[1],
        "part": parts[1],
        "folder": parts[0].parent,
        "file": f"hf://lab/tiny/Q8_0/{parts[0].name}",
        "quant": "hf://lab/tiny:Q8_0",
        "usual": "hf://lab/tiny",
    }
    models = [{"name": name, "from": str(it)} for name, it in sources.items()]
    mirror = {"env": {"HF_ENDPOINT": f"http://{model_host.address}"}}
    server = serve(node, sku, *models, **mirror)
    said = {name: node.answer(server, name) for name in sources}
    assert said.pop("usual") not in said.values()
    assert len(set(said.values())) == 1
    parts[2].touch()
    assert not serve(node, sku, *models, **mirror)["changed"]

    parts[2].write_bytes(parts[2].read_bytes()[:-100])
    assert f"{parts[2]} is cut short" in node.refused(on_cards(sku, "a", models=models, **mirror))
    parts[2].unlink()
    assert f"lacks {parts[2].name}" in node.refused(on_cards(sku, "a", models=models, **mirror))


def test_an_adapter_changes_the_answer_and_follows_its_file_and_its_base(node, sku, ggufs, site):
    file = Path(shutil.copy(ggufs[0], site.folder / "tiny.gguf"))
    adapter = tiny_adapter(site.folder / "pirate.gguf")
    tiny, pirate = {"name": "tiny", "from": str(file)}, {"name": "pirate", "base": "tiny", "from": str(adapter)}
    server = serve(node, sku, tiny, pirate)
    assert list(loaded(server)) == ["tiny"]
    assert node.answer(server) != node.answer(server, "pirate") == PIRATE
    assert not serve(node, sku, tiny, pirate)["changed"]

    tiny_adapter(adapter, width=32)
    assert "Rolled back" in node.refused(on_cards(sku, "a", models=[tiny, pirate]))
    assert node.answer(server, "pirate") == PIRATE

    tiny_adapter(adapter)
    assert not serve(node, sku, tiny, pirate)["changed"]
    adapter.unlink()
    shutil.copy(ggufs[1], file)
    assert "model pirate has changed" in serve(node, sku, tiny, pirate)["steps"][0]["reason"]
    weights = f"sha256-{hashlib.sha256(file.read_bytes()).hexdigest()}"
    assert weights in call(server["url"], "/api/show", {"model": "pirate"})["modelfile"]
    assert node.answer(server, "pirate") == PIRATE
    node.converge({"name": "chat-1", "state": "absent", "purge": True})
    assert blobs(server) == set()


def test_an_adapter_and_weights_are_not_taken_for_each_other(node, sku, ggufs, site):
    adapter = {"name": "pirate", "from": str(tiny_adapter(site.folder / "pirate.gguf"))}
    assert "Name the model that it is for in `base`" in node.refused(on_cards(sku, "a", models=[adapter]))
    weights = {"name": "pirate", "base": "tiny", "from": str(ggufs[1])}
    assert "is no LoRA adapter" in node.refused(on_cards(sku, "a", models=[*sku["models"], weights]))


def test_a_system_prompt_is_a_change_like_any_other_and_needs_no_second_download(node, sku, ggufs, model_host):
    name = model_host.publish_in_registry("lab/tiny", ggufs[0])
    bare = {"name": name, "insecure": True}
    first, second = ({**bare, "template": TEMPLATE, "system": it} for it in ("A", "C"))
    server = serve(node, sku, first)
    model_host.close()
    said = node.answer(server, name)
    assert not serve(node, sku, first)["changed"]
    assert "Rolled back" in node.refused(on_cards(sku, "a", models=[second], require_gpu=True))
    assert "template" in node.refused(on_cards(sku, "a", models=[{**first, "template": "{{ .Prompt"}]))
    assert node.answer(server, name) == said

    assert "system: A → C" in serve(node, sku, second)["steps"][0]["reason"]
    changed = node.answer(server, name)
    node.converge(clean=True)
    serve(node, sku, bare)
    assert "system" not in call(server["url"], "/api/show", {"model": name})
    assert said == answer(server["url"], name, "HelloA") != changed == answer(server["url"], name, "HelloC")


def test_what_is_built_on_a_base_inherits_from_it_and_both_stay_loaded(node, sku):
    tiny = {**sku["models"][0], "parameters": {"num_ctx": 512}}
    terse = {"name": "terse", "base": "tiny", "parameters": {"stop": " m"}}
    server = serve(node, sku, tiny, terse)
    assert node.answer(server, "terse").split() == node.answer(server).split()[:2]

    serve(node, sku, tiny, {**terse, "parameters": {"stop": " l"}})
    (running,) = loaded(server).values()
    assert running["context_length"] == 512
    assert int(running["expires_at"][:4]) > 2200, "a server with cards of its own keeps it loaded"
    assert len(node.answer(server, "terse").split()) == 1


def test_a_model_that_the_user_has_pulled_gets_no_system_prompt(node, sku):
    server = serve(node, sku, *sku["models"])
    call(server["url"], "/api/create", {"model": "mine", "from": "tiny", "stream": False})
    assert "with `base`" in node.refused(on_cards(sku, "a", models=[{"name": "mine", "system": "A"}]))
    assert "system" not in call(server["url"], "/api/show", {"model": "mine"})


def test_a_model_of_the_users_that_the_spec_adopts_is_never_deleted(node, sku):
    (server,) = node.converge({**sku, "name": "chat-1"})["instances"]
    call(server["url"], "/api/create", {"model": "theirs", "from": "tiny", "system": "Be brief.", "stream": False})
    node.converge(
        {**sku, "name": "chat-1", "models": [*sku["models"], {"name": "theirs", "base": "tiny", "system": "Be brief."}]}
    )
    node.converge({**sku, "name": "chat-1"}, clean=True)
    assert node.answer(server, "theirs")


@pytest.mark.long
def test_deploy_sends_every_part_and_leaves_a_template_as_it_is(site, node, sku):
    parts = tiny_parts(site.folder / "parts")
    text = {"template": Unsafe(TEMPLATE), "system": Unsafe("{{ 1 + 1 }} {% raw %} $HOME\n")}
    model = {"name": "tiny", "from": str(parts[1]), "copy": True, **text, "parameters": {"temperature": 0}}
    port = sku.pop("port")
    spec = {
        "name": "prod",
        "skus": {"s": {**sku, "models": [model]}},
        "instances": {"chat": {"sku": "s", "port": port}},
    }
    site.deploy(spec, "--diff")
    shown = call(node.servers()["chat-1"]["url"], "/api/show", {"model": "tiny"})
    assert {name: shown[name] for name in text} == text
    assert not site.deploy(spec).changed()
    model["system"] = Unsafe("{{ 2 + 2 }}")
    assert "{{ 2 + 2 }}" in site.deploy(spec, "--diff").out
    site.playbook("gpufleet.llm.status")


@pytest.mark.long
def test_pulumi_sends_every_part_and_leaves_a_template_as_it_is(site, node, sku):
    parts = tiny_parts(site.folder / "parts")
    model = {"name": "tiny", "from": str(parts[0]), "copy": True, "template": TEMPLATE, "parameters": {"num_ctx": 512}}
    site.program(
        f"node = gpufleet.Node('gpu1', local=True, **{site.settings!r})\n"
        f"sku = gpufleet.Sku('s', models=[{model!r}], keep_alive='1h')\n"
        f"gpufleet.Instance('chat', node=node, sku=sku, port={sku['port']!r})"
    )
    site.pulumi("up")
    shown = call(node.servers()["chat-1"]["url"], "/api/show", {"model": "tiny"})
    assert (shown["template"], shown["parameters"].split()) == (TEMPLATE, ["num_ctx", "512"])
    site.pulumi("up", "--refresh", "--expect-no-changes")


@pytest.mark.long
def test_a_real_model_goes_by_its_system_prompt(node, sku):
    turns = "".join(f"<|im_start|>{it}<|im_end|>\n" for it in ("system\n{{ .System }}", "user\n{{ .Prompt }}"))
    chatml = f"{turns}<|im_start|>assistant\n"
    smol = {"name": "smol", "from": str(smollm_folder()), "template": chatml}
    server = serve(node, sku, smol, {"name": "bob", "base": "smol", "system": "Your name is Bob."})
    said = {name: answer(server["url"], name, "What is your name?") for name in ("smol", "bob")}
    assert ["Bob" in it for it in said.values()] == [False, True], said


@pytest.mark.long
def test_the_parts_that_llama_cpp_makes_are_joined_to_the_file_that_it_split(tmp_path, ggufs):
    splitter = installed_llama_server().with_name("llama-gguf-split")
    subprocess.run([splitter, "--split-max-tensors", "5", ggufs[0], tmp_path / "tiny"], check=True)
    assert b"".join(joined(sorted(tmp_path.glob("tiny-*-of-00003.gguf")), 1000)) == ggufs[0].read_bytes()
