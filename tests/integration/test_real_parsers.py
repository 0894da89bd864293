"""The command lines that gpufleet renders, through the parsers and the validation of the default vLLM and SGLang."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from ansible_collections.gpufleet.llm.plugins.module_utils._engines.base import Site
from ansible_collections.gpufleet.llm.plugins.module_utils._engines.flags import flag_value
from ansible_collections.gpufleet.llm.plugins.module_utils._engines.registry import ENGINES
from ansible_collections.gpufleet.llm.plugins.module_utils._node.models.huggingface_cache import MODEL, CachedRepository
from tests.lab import engine_stand_in, real_parsers
from tests.lab.model_hosts import ModelHost
from tests.lab.models import smollm_folder
from tests.lab.peers import installed_source, installed_vllm
from tests.unit.engines.revisions import card, member_of, revision_of

pytestmark = pytest.mark.long
ALSO_IMPORTS = {"vllm": ("meteorjson==3.13.0",), "sglang": ("meteorjson==3.13.0", "gguf==0.19.0")}
KEY = "sk-$ecret%:{key}#"
CARDS = [card(f"GPU-{it}") for it in "abc"]  # SmolLM2 has three key-value heads
ADAPTERS = [{"name": "sql", "base": "org/tiny", "from": "hf://org/sql@v1"}, {"name": "org/b", "base": "org/tiny"}]


def cases(engine, store):
    """By name: a revision, and what the engine must make of it."""

    def served(cards=1, **spec):
        return revision_of(*CARDS[:cards], engine=engine, **{"models": ["org/tiny"], **spec})

    links = f"{store}/.gpufleet/served/g1"
    adapted, paths = {"models": ["org/tiny", *ADAPTERS]}, {"sql": f"{links}/1-sql", "org/b": f"{links}/2-b"}
    everything = {**adapted, "context": 512, "parallel": 4, "api_key": KEY, "nodes": 2}
    key = {"api_key": KEY} if engine == "sglang" else {}
    whole = {"split": [3, 2], "adapters": paths, "context": 512, "parallel": 4, **key}
    tensor = ENGINES[engine].tensor_flags[0]
    return {
        "plain": (served(), {"listens": ["127.0.0.1", 8000], "name": "org/tiny", "split": [1, 1]}),
        "no cards": (served(0), {"split": [1, 1]}),
        "cards": (served(3), {"split": [3, 1]}),
        "slice": (served(sharing="shared", slice_mib=12000), {"fraction": {"vllm": 0.46, "sglang": 0.4}[engine]}),
        "load": (served(context=512, parallel=4), {"context": 512, "parallel": 4}),
        "revision": (served(models=[{"name": "tiny", "from": "hf://org/tiny@v1"}]), {"name": "tiny"}),
        "folder": (served(models=[{"name": "tiny", "from": "/srv/tiny"}]), {"name": "tiny"}),
        "key": (served(api_key=KEY), {"name": "org/tiny", **key}),
        "adapters": (served(**adapted, args=["--max-lora-rank=64"]), {"adapters": paths}),
        "leader": (member_of(served(3, **everything), 0), {"member": [0, 2, "10.0.0.1", 29500], **whole}),
        "follower": (member_of(served(3, **everything), 1), {"member": [1, 2, "10.0.0.1", 29500], **whole}),
        "over IPv6": (member_of(served(nodes=2), 1, "fd00::"), {"member": [1, 2, "fd00::1", 29500]}),
        "tensors over nodes": (member_of(served(nodes=3, args=[tensor, "3"]), 2), {"split": [3, 1]}),
    }


def fill(store):
    """SmolLM2's configuration, as gpufleet stores a repository, a copy and adapters."""
    files = {it.name: it.read_bytes() for it in smollm_folder().glob("*.json")}
    files["model.safetensors"] = (2).to_bytes(8, "little") + b"{}"  # with no tensors
    host, cached = ModelHost(), CachedRepository(store, "org/tiny")
    for revision in ("main", "v1"):
        host.publish_branch("org/tiny", revision, files)
        cached.fetch(revision, {"HF_ENDPOINT": f"http://{host.address}"}, MODEL)
    host.close()
    for name in ("1-sql", "2-b"):
        (adapter := store / ".gpufleet/served/g1" / name).mkdir(parents=True)
        (adapter / "adapter_config.json").write_text(json.dumps({"r": 8, "target_modules": ["q_proj"]}))
    (store / ".gpufleet/served/g1/tiny").symlink_to(cached.snapshot("main"))


def argv_of(engine, revision, site, home):
    """As the program gets it, after the shell in front of it."""
    command = engine.command(str(home.parent / "echo"), revision, site)
    home.mkdir()
    return json.loads(subprocess.check_output(command, env={**engine.secret_environment(revision), "HOME": home}))


@pytest.fixture(scope="module", params=["vllm", "sglang"])
def real(request, tmp_path_factory):
    engine, folder = ENGINES[request.param], tmp_path_factory.mktemp(request.param)
    source = installed_source(f"{engine.name}=={engine.default_version}", *ALSO_IMPORTS[engine.name])
    site = Site("127.0.0.1", 8000, str(folder / "my, store"), confined=False)
    fill(Path(site.store))
    (folder / "echo").write_text(f"#!{sys.executable}\nimport json, sys\nprint(json.dumps(sys.argv[1:]))")
    (folder / "echo").chmod(0o755)
    ours = cases(engine.name, site.store)
    lines = {name: argv_of(engine, revision, site, folder / name) for name, (revision, _) in ours.items()}
    lines["misspelt"] = [*lines["plain"], "--no-such-flag"]
    lines["three nodes, two stages"] = [*lines["tensors over nodes"][:-2], engine.stage_flags[0], "2"]
    (folder / "cases.json").write_text(json.dumps(lines))
    env = {**engine.defaults(ours["plain"][0], site), "PYTHONPATH": source, "VLLM_TARGET_DEVICE": "cpu"}
    program = [installed_vllm().with_name("python"), "-P", real_parsers.__file__, engine.name, "cases.json", "out.json"]
    subprocess.run(program, cwd=folder, env={**env, "HOME": folder, "PATH": os.environ["PATH"]}, check=True)
    answers = json.loads((folder / "out.json").read_text())
    return SimpleNamespace(engine=engine, source=source / engine.name, site=site, cases=ours, **answers)


def test_every_command_line_is_understood_as_it_is_meant(real):
    for name, (revision, meant) in real.cases.items():
        understood = real.understood[name]
        assert dict(real.engine.faults(revision.spec)) == {}
        assert {it: understood.get(it) for it in meant} == meant, (name, understood)


def test_the_parser_and_its_validation_do_refuse(real):
    assert "SystemExit" in real.understood["misspelt"]["refused"]
    assert "nodes" in real.understood["three nodes, two stages"]["refused"]


def test_a_flag_in_args_is_known_by_all_its_spellings_and_taken_for_no_other(real):
    values = (getattr(real.engine, name) for name in dir(real.engine) if name.endswith("_flags"))
    ours = [it for it in values if isinstance(it, tuple)]
    assert {flag for flags in ours for flag in flags} <= real.flags.keys()
    server = replace(real.cases["leader"][0].spec, devices=real.cases["slice"][0].spec.devices)
    for flags in {*ours, *real.engine.taken_flags(server)}:
        settings = {real.flags[it] for it in flags if it in real.flags}
        spellings = {it for it, setting in real.flags.items() if setting in settings}
        matched = {it for it in real.flags if flag_value([it], flags) is not None}
        switches = {it for it in spellings if it.startswith("--no-") or it.replace("--", "--no-") in spellings}
        assert spellings - switches <= matched <= spellings, flags


def test_the_stand_in_takes_only_real_flags(real):
    assert engine_stand_in.VERSIONS[real.engine.name] == real.engine.default_version
    assert engine_stand_in.parser_of(real.engine.name)._option_string_actions.keys() <= real.flags.keys()


def test_its_source_names_our_variables_and_routes(real):
    revision, engine = real.cases["leader"][0], real.engine
    variables = {**engine.defaults(revision, real.site), **engine.secret_environment(revision)}
    words = [it for it in variables if it.startswith(engine.name.upper())]
    words += [f'.get("{it}"' for it in ("/health", engine.guarded_route, *engine.info_routes)]
    text = "".join(it.read_text() for it in real.source.rglob("*.py"))
    assert [it for it in words if it not in text] == []
