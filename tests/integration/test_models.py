"""Where models come from, and that they are fetched only when missing or changed."""

import os
import shutil
from pathlib import Path

import pytest

from tests.contract import on_cards
from tests.lab.models import smollm_folder, tiny_gguf
from tests.lab.site import answer, call


@pytest.fixture
def sku(sku, ports):
    return {**sku, "port": ports}


def serving(sku, source, card="a", **more):
    return on_cards(sku, card, models=[{"name": "tiny", "from": str(source)}], **more)


def names(server):
    return sorted(model["name"] for model in call(server["url"], "/api/tags")["models"])


def test_a_registry_model_is_pulled_once_and_then_needs_no_network(node, sku, ggufs, model_host):
    name = model_host.publish_in_registry("lab/tiny", ggufs[0])
    models = [{"name": name, "insecure": True}]
    node.converge(on_cards(sku, "a", models=models))
    model_host.close()
    (server,) = node.converge(on_cards(sku, "b", models=models))["instances"]
    assert node.answer(server, name)


def test_a_model_that_the_registry_lacks_stops_nothing(node, sku, model_host):
    (before,) = node.converge(on_cards(sku, "a"))["instances"]
    error = node.refused(on_cards(sku, "a", models=[{"name": f"{model_host.address}/lab/none", "insecure": True}]))
    assert "the pull failed" in error
    assert {os.getsid(pid) for pid in node.leftovers()} == {before["pid"]}


def test_a_hub_download_resumes_sends_the_token_and_follows_the_revision(node, sku, ggufs, model_host):
    model_host.token = "hf_lab_token"
    sources = [
        model_host.publish_on_hub("lab/tiny", f"v{at}", {"q4.gguf": it.read_bytes()}) for at, it in enumerate(ggufs)
    ]
    model_host.cut_once.add("/lab/tiny/resolve/v0/q4.gguf")
    mirror = {"env": {"HF_ENDPOINT": f"http://{model_host.address}"}}
    assert "needs HF_TOKEN in secret_env" in node.refused(serving(sku, sources[0], **mirror))

    mirror["secret_env"] = {"HF_TOKEN": model_host.token}
    said = node.answer(node.converge(serving(sku, sources[0], **mirror))["instances"][0])
    assert node.answer(node.converge(serving(sku, sources[1], **mirror))["instances"][0]) != said
    model_host.close()
    assert node.converge(serving(sku, sources[1], "b", **mirror))["changed"]


def test_a_download_that_is_too_large_or_corrupt_is_refused(node, sku, ggufs, model_host):
    mirror = {"env": {"HF_ENDPOINT": f"http://{model_host.address}"}}
    huge = model_host.publish_on_hub("lab/huge", "main", {"m.gguf": b"GGUF"}, claimed_size=10**16)
    assert "Free some space" in node.refused(serving(sku, huge, **mirror))
    assert not any("resolve" in path for path, _ in model_host.requests)

    corrupt = model_host.publish_on_hub("lab/bad", "main", {"m.gguf": b"GGUF1234"})
    model_host.pages["/lab/bad/resolve/main/m.gguf"] = b"GGUF9999"
    assert "does not match its checksum" in node.refused(serving(sku, corrupt, **mirror))


def test_a_real_model_from_a_folder_answers_and_leaves_no_second_copy(node, sku):
    (server,) = node.converge(serving(sku, smollm_folder()))["instances"]
    assert "Paris" in answer(server["url"], prompt="What is the capital of France?")
    assert sum(blob.stat().st_size > 10**8 for blob in Path(server["models_dir"], "blobs").iterdir()) == 1


def test_a_file_is_imported_again_only_when_its_bytes_change(node, sku, ggufs, site):
    file = Path(shutil.copy(ggufs[0], site.folder / "my model's $file.gguf"))
    (server,) = node.converge(serving(sku, file))["instances"]
    said = node.answer(server)
    os.utime(file, (1, 1))
    assert not node.converge(serving(sku, file))["changed"]

    shutil.copy(ggufs[1], file)
    assert node.converge(serving(sku, file), check=True)["steps"][0]["reason"] == "model tiny has changed"
    node.converge(serving(sku, file))
    assert [model["name"] for model in call(server["url"], "/api/ps")["models"]] == ["tiny:latest"] == names(server)
    assert node.answer(server) != said

    file.unlink()
    result = node.converge(serving(sku, file))
    assert not result["changed"]
    assert "is gone" in result["warnings"][0]


def test_a_changed_model_that_fails_leaves_the_old_one_served(node, sku, ggufs, site):
    (server,) = node.converge(serving(sku, ggufs[0]))["instances"]
    said = node.answer(server)
    assert "Rolled back" in node.refused(serving(sku, ggufs[1], require_gpu=True))
    (site.folder / "cut.gguf").write_bytes(ggufs[1].read_bytes()[:2000])
    assert "model tiny" in node.refused(serving(sku, site.folder / "cut.gguf"))
    (site.folder / "page.gguf").write_text("<html>")
    assert "is not a GGUF file" in node.refused(serving(sku, site.folder / "page.gguf"))
    assert (node.answer(server), names(server)) == (said, ["tiny:latest"])
    assert not node.converge(serving(sku, ggufs[0]))["changed"]


def test_a_model_that_was_rejected_is_never_served_later(node, sku, ggufs, site):
    file = Path(shutil.copy(ggufs[0], site.folder / "tiny.gguf"))
    spare = serving(sku, file, "b", name="spare-1", state="stopped")
    (server, _) = node.converge(serving(sku, file), spare)["instances"]
    said = node.answer(server)
    shutil.copy(ggufs[1], file)
    assert "Rolled back" in node.refused(serving(sku, file, require_gpu=True), spare)
    assert not node.converge(spare)["changed"]
    assert node.answer(server) == said

    shutil.copy(ggufs[0], file)
    node.converge(serving(sku, file, env={"A": "b"}))
    assert node.answer(server) == said


def test_an_embedding_model_is_warmed_too(node, sku, site):
    models = [*sku["models"], {"name": "Embed:v1", "from": str(tiny_gguf(site.folder / "e.gguf", embedding=True))}]
    (server,) = node.converge(on_cards(sku, "a", models=models, warm=["tiny:latest", "embed:v1"]))["instances"]
    assert sorted(model["name"] for model in call(server["url"], "/api/ps")["models"]) == ["Embed:v1", "tiny:latest"]


def test_another_server_cannot_put_a_different_model_under_the_same_name(node, sku, ggufs):
    node.converge(serving(sku, ggufs[0]))
    assert "Rename one of them" in node.refused(serving(sku, ggufs[1], "b"), owner="other")
    assert "Rename one of them" in node.refused(serving(sku, ggufs[1], "b", name="talk-1"))


def test_only_purge_and_clean_delete_models_and_only_those_that_nothing_uses(node, sku, ggufs):
    def with_models(card, *extra):
        models = [*sku["models"], *({"name": name, "from": str(ggufs[1])} for name in extra)]
        return on_cards(sku, card, name=f"{card}-1", models=models)

    server = node.converge(with_models("a", "dropped"), with_models("b", "own"))["instances"][0]
    node.converge(with_models("a"))
    purge = {"name": "b-1", "state": "absent", "purge": True}
    assert node.converge(purge, check=True)["summary"] == ["remove b-1 on gpu1", "delete model own"]
    assert names(server) == ["dropped:latest", "own:latest", "tiny:latest"]
    node.converge(purge)
    assert names(server) == ["dropped:latest", "tiny:latest"]

    created = call(server["url"], "/api/create", {"model": "by-hand", "from": "tiny", "stream": False})
    assert created == {"status": "success"}
    assert node.converge(clean=True)["summary"] == ["delete model dropped"]
    assert names(server) == ["by-hand:latest", "tiny:latest"]
    assert not node.converge(clean=True)["changed"]
    assert node.answer(server)


def test_a_models_dir_is_used_in_place_and_never_purged(node, sku, site):
    store = site.folder / "mine"
    store.mkdir()
    node.converge(on_cards(sku, "a", models_dir=str(store)))
    node.converge({"name": "chat-1", "state": "absent", "purge": True}, clean=True)
    assert (store / "manifests/registry.ollama.ai/library/tiny/latest").exists()
    assert not (site.state / "models" / "ollama").exists()
