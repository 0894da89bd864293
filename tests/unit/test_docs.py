"""The manual's examples are valid, its links lead somewhere, and what is generated is current."""

import ast
import json
import re

import jsonschema
import pytest
import yaml

from ansible_collections.gpufleet.llm.plugins.filter.plan import plan
from scripts.reference import generated
from tests.lab.paths import REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").rglob("*.md"))]
SCHEMA = jsonschema.Draft202012Validator(json.loads((REPOSITORY / "docs/fleet.schema.json").read_text()))
CARDS = [{"id": f"GPU-{at}", "model": "NVIDIA GeForce RTX 4090", "memory_mib": 24564} for at in range(4)]
SHAPE = {"architecture": "llama", "layers": 32, "width": 4096, "weight_bytes": 5 << 30}
NODES = [{"name": f"gpu{at}", "labels": {"rack": f"r{at}"}, "gpus": CARDS} for at in (1, 2)]


def blocks(language):
    return [(page, it) for page in PAGES for it in re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())]


def specs():
    inventories = [(path, path.read_text()) for path in (REPOSITORY / "playbooks").glob("*/inventory.yml")]
    for page, text in (*blocks("yaml"), *inventories):
        data = yaml.safe_load(text.replace("!unsafe", ""))
        variables = data.get("all", {}).get("vars", data) if isinstance(data, dict) else {}
        if "gpufleet" in variables:
            yield pytest.param(variables, id=page.name)


@pytest.mark.parametrize("variables", list(specs()))
def test_every_spec_in_the_manual_fits_the_schema_and_is_placed(variables):
    SCHEMA.validate(variables)
    if "{{" not in str(variables["gpufleet"]):
        models = [it for sku in variables["gpufleet"].get("skus", {}).values() for it in sku.get("models", ())]
        shapes = {it: SHAPE for it in models if isinstance(it, str)}
        assert plan(variables["gpufleet"], [{**it, "models": shapes} for it in NODES])["unplaced"] == {}


def test_every_program_in_the_manual_calls_only_what_the_provider_has():
    import pulumi_gpufleet

    trees = [ast.parse(text) for _, text in blocks("python")]
    used = {
        it.attr
        for tree in trees
        for it in ast.walk(tree)
        if getattr(getattr(it, "value", None), "id", "") == "gpufleet"
    }
    assert {"Node", "Fleet"} <= used
    assert [name for name in used if not hasattr(pulumi_gpufleet, name)] == []


@pytest.mark.parametrize(
    "sku", [{"devcies": []}, {"engine": "olama"}, {"devices": [{"count": "many"}]}, {"cpus": -1}, {"version": 0.3}]
)
def test_the_schema_refuses_what_the_reader_refuses(sku):
    assert SCHEMA.is_valid({"name": "prod", "skus": {"s": {"devices": "none", "cpus": "{{ cores }}"}}})
    assert not SCHEMA.is_valid({"gpufleet": {"name": "prod", "skus": {"s": sku}}})


def test_the_generated_files_are_current():
    assert [path.name for path, text in generated().items() if path.read_text() != text] == []


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
