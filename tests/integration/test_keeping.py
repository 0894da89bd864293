"""What is never lost, on real Ollama. tests/sim tries the same rules in every order."""

import shutil
from pathlib import Path

import pytest

from tests.contract import on_cards
from tests.lab.rollouts import deploy
from tests.lab.site import call


@pytest.fixture
def source(ggufs, tmp_path):
    return Path(shutil.copy(ggufs[0], tmp_path / "source.gguf"))


@pytest.fixture
def tiny(sku, source):
    return {**sku, "models": [{"name": "tiny", "from": str(source)}]}


def fleet(sku, owner="prod", clean=False, **instances):
    declared = {name: {"sku": "s", **it} for name, it in instances.items()}
    return {"name": owner, "clean": clean, "skus": {"s": sku}, "instances": declared}


def stored(site):
    return [it.parent.name for it in site.state.glob("models/ollama/manifests/*/*/*/latest")]


PURGED = {"state": "absent", "purge": True}


def test_a_model_that_a_declared_instance_names_outlasts_purge_and_clean(site, node, tiny, source):
    deploy(node, fleet(tiny, chat={}))
    source.unlink()
    assert list(deploy(node, fleet(tiny, chat=PURGED, talk={"devices": ["H100"]})).plan.unplaced) == ["talk-1"]
    node.refused({"name": "other-1", **tiny, **PURGED}, on_cards(tiny, "z", name="talk-1"))
    deploy(node, fleet(tiny, clean=True, chat={"replicas": 0}))
    assert (node.servers(), stored(site)) == ({}, ["tiny"])
    deploy(node, fleet(tiny, chat={}))
    assert node.answer(node.servers()["chat-1"])


def test_a_store_is_the_same_through_a_link(site, node, tiny, ggufs):
    node.converge(on_cards(tiny, "a"))
    (site.folder / "link").symlink_to(site.state / "models/ollama")
    linked = {**tiny, "models_dir": str(site.folder / "link")}
    other = {**linked, "models": [{"name": "tiny", "from": str(ggufs[1])}]}
    assert "Rename one of them" in node.refused(on_cards(other, "b", name="talk-1"))
    (talk,) = node.converge(on_cards(linked, "b", name="talk-1"))["instances"]
    node.converge({"name": "chat-1", **PURGED})
    assert node.answer(talk)
    deploy(node, fleet(linked, clean=True, talk={"replicas": 0}))
    assert (node.servers(), stored(site)) == ({}, ["tiny"])


@pytest.mark.parametrize("is_recorded", [True, False], ids=["recorded", "from an earlier release"])
def test_a_model_goes_when_its_last_owner_lets_go(site, node, tiny, ggufs, is_recorded):
    for owner in ("lab", "prod"):
        deploy(node, fleet(tiny, owner, chat={}))
        deploy(node, fleet(tiny, owner, chat={"replicas": 0}))
    if not is_recorded:
        (site.state / "models/keepers.json").unlink()
    other = on_cards(tiny, "a", models=[{"name": "tiny", "from": str(ggufs[1])}])
    refusal = node.refused(other, owner="prod" if is_recorded else "newcomer")
    assert f'{"keeps" if is_recorded else "may keep"} another model named "tiny"' in refusal
    assert deploy(node, fleet(tiny, clean=True)).pending == ["leave model tiny on gpu1 to lab"]
    assert (deploy(node, fleet(tiny, clean=True)).pending, stored(site)) == ([], ["tiny"])
    assert deploy(node, fleet(tiny, "lab", clean=True)).done == ["delete model tiny"]
    assert stored(site) == []


def test_an_upload_is_its_owners_before_any_server_has_it(site, node, tiny, source):
    model, staged = {"name": "tiny", "from": str(source), "copy": True}, site.folder / "staged"
    staged.mkdir()
    shutil.copy(source, staged / "0")
    upload = {"model": model, "signature": "1", "sizes": {source.name: source.stat().st_size}, "staged": str(staged)}
    assert node.ask("receive_upload", {**upload, "owner": "prod"})["errors"] == []
    assert not node.converge(owner="lab", clean=True)["changed"]
    assert node.answer(node.converge(on_cards(tiny, "a", models=[model]))["instances"][0])


def test_the_users_own_model_is_served_or_refused_and_never_overwritten(site, node, tiny, ggufs):
    (site.folder / "mine").mkdir()
    mine = {**tiny, "models_dir": str(site.folder / "mine"), "models": [{"name": "base", "from": str(ggufs[1])}]}
    (server,) = node.converge(on_cards(mine, "a"))["instances"]
    call(server["url"], "/api/create", {"model": "tiny", "from": "base", "system": "By hand.", "stream": False})
    # The first has other weights, and the second lacks only what was added by hand.
    for file in ggufs:
        error = node.refused(on_cards(mine, "a", models=[{"name": "tiny", "from": str(file)}]))
        assert "which gpufleet did not put there" in error
        assert node.servers()["chat-1"]["pid"] == server["pid"]
    shutil.rmtree(site.state / "models/records")
    (server,) = node.converge(on_cards(mine, "a", models=[*mine["models"], "tiny"]))["instances"]
    assert call(server["url"], "/api/show", {"model": "tiny"})["system"] == "By hand."
    assert node.answer(server)


def test_a_server_whose_model_is_gone_is_not_healthy(site, node, tiny):
    node.converge(on_cards(tiny, "a"))
    shutil.rmtree(site.state / "models/ollama/manifests")
    server = node.servers(health=True)["chat-1"]
    assert (server["healthy"], server["missing_models"]) == (False, ["tiny"])
    assert "model missing" in site.playbook("gpufleet.llm.status").out
