import pytest

from ansible_collections.gpufleet.llm.plugins.filter.plan import plan
from ansible_collections.gpufleet.llm.plugins.module_utils._engines.base import Site
from ansible_collections.gpufleet.llm.plugins.module_utils._engines.headers.huggingface_config import shape_of_config
from ansible_collections.gpufleet.llm.plugins.module_utils._engines.huggingface.adapters import rank_of
from ansible_collections.gpufleet.llm.plugins.module_utils._engines.registry import ENGINES
from ansible_collections.gpufleet.llm.plugins.module_utils._engines.sglang import engine as sglang
from ansible_collections.gpufleet.llm.plugins.module_utils._engines.vllm import engine as vllm
from ansible_collections.gpufleet.llm.plugins.module_utils._model.errors import GpufleetError
from ansible_collections.gpufleet.llm.plugins.module_utils._render.container import image_of
from tests.unit.engines.revisions import amd, card, member_of, revision_of
from tests.unit.memory.configs import LLAMA_8B
from tests.unit.plan.fleets import fleet, node

SITE = Site("127.0.0.1", 8000, "/store", confined=False)
TWO = (card("GPU-a"), card("GPU-b"))
ADAPTED = ["org/tiny", {"name": "sql", "base": "org/tiny", "from": "hf://org/sql"}]
LLAMA = shape_of_config(LLAMA_8B)


def served(engine, *cards, **spec):
    return revision_of(*cards, engine=engine, **{"models": ["org/tiny"], **spec})


def words(revision):
    return " ".join(ENGINES[revision.spec.engine].arguments(revision, SITE))


def faults(revision):
    return dict(ENGINES[revision.spec.engine].faults(revision.spec))


def test_each_engine_gets_its_own_spelling():
    spec = {"models": [{"name": "tiny", "from": "hf://org/tiny@v2"}], "context": 4096, "parallel": 8, "args": ["--x"]}
    common = "org/tiny --host 127.0.0.1 --port 8000 --served-model-name tiny --revision v2"
    assert words(served("vllm", *TWO, **spec)) == (
        f"serve {common} --tensor-parallel-size 2 --max-model-len 4096 --max-num-seqs 8 --x"
    )
    assert words(served("sglang", *TWO, **spec)) == (
        f"serve --model-path {common} --tp-size 2 --context-length 4096 --max-running-requests 8 --x"
    )


@pytest.mark.parametrize(
    ("source", "path"),
    [
        ("/srv/models/a b", "/store/a b"),
        ("/srv/models", "/store"),
        ("/srv/models-2/x", "/store/.gpufleet/served/g1/tiny"),
        ("/srv/models/../x", "/store/.gpufleet/served/g1/tiny"),
    ],
)
def test_only_a_folder_inside_models_dir_is_served_in_place(source, path):
    revision = served("vllm", models=[{"name": "org/tiny", "from": source}], models_dir="/srv/models")
    assert ENGINES["vllm"].arguments(revision, SITE)[1] == path


@pytest.mark.parametrize(
    ("engine", "args"),
    [
        ("vllm", ["--port=1"]),
        ("vllm", ["--tensor_parallel_size", "2"]),
        ("vllm", ["-tp", "2"]),
        ("vllm", ["--max-model-len", "1"]),
        ("vllm", ["--api-k=s3cret"]),
        ("vllm", ["--hf-token=s3cret"]),
        ("sglang", ["--tp", "2"]),
        ("sglang", ["--base-gpu-id", "1"]),
        ("sglang", ["--config", "/x.yaml"]),
    ],
)
def test_args_may_not_set_what_the_spec_sets_in_any_spelling(engine, args):
    found = faults(served(engine, *TWO, args=args, context=512, api_key="key"))
    assert list(found) == ["args[0]"]
    assert "s3cret" not in found["args[0]"]


def test_args_may_set_what_the_spec_leaves_open():
    args = ["--max-model-len", "-1", "--gpu-memory-utilization", "0.95", "--model-impl", "auto", "-pp", "2", "-tp", "1"]
    revision = served("vllm", *TWO, args=args)
    assert faults(revision) == {}
    assert "--tensor-parallel-size" not in words(revision)


@pytest.mark.parametrize(
    ("spec", "key"),
    [
        ({"models": []}, "models"),
        ({"models": ["org/a", "org/b"]}, "models"),
        ({"models": ["llama3"]}, "models[0]"),
        ({"models": [{"name": "a:b", "from": "/srv/a"}]}, "models[0]"),
        ({"models": [{"name": "a", "from": "hf://org/a/a.gguf"}]}, "models[0].from"),
        ({"api_key": "two words"}, "api_key"),
        ({"api_key": "-dash"}, "api_key"),
        ({"env": {"HF_HUB_CACHE": "/x"}}, "env.HF_HUB_CACHE"),
        ({"warm": ["other"]}, "warm[0]"),
    ],
)
def test_a_spec_that_cannot_work_is_refused_at_its_key(spec, key):
    assert list(faults(served("sglang", **spec))) == [key]


def test_a_renamed_model_is_warmed_by_its_name():
    assert faults(served("vllm", models=[{"name": "tiny", "from": "hf://org/x"}], warm=["tiny"])) == {}


def test_the_image_follows_the_vendor_or_is_asked_for():
    assert image_of(served("vllm", TWO[0], version="0.9.2")) == "vllm/vllm-openai:v0.9.2"
    assert image_of(served("vllm", amd(0))) == f"vllm/vllm-openai-rocm:v{vllm.DEFAULT_VERSION}"
    assert image_of(served("vllm")) == f"vllm/vllm-openai-cpu:v{vllm.DEFAULT_VERSION}"
    assert image_of(served("sglang", TWO[0])) == f"lmsysorg/sglang:v{sglang.DEFAULT_VERSION}"
    assert image_of(served("sglang", amd(0), image={"amd": "mine"})) == "mine"
    for revision in (served("sglang", amd(0)), served("sglang"), served("vllm", amd(0, "hygon"))):
        with pytest.raises(GpufleetError, match=r"^image: .*Give one"):
            image_of(revision)


def test_on_amd_both_lists_agree_and_are_numbers():
    env = ENGINES["vllm"].environment(served("vllm", amd(2), amd(3), runtime="process"), SITE)
    assert env["CUDA_VISIBLE_DEVICES"] == env["HIP_VISIBLE_DEVICES"] == "0,1"
    assert env["ROCR_VISIBLE_DEVICES"] == f"{amd(2).id},{amd(3).id}"


def test_the_backend_comes_from_the_latest_start_or_else_the_build():
    server = served("vllm", TWO[0]).spec
    assert vllm.backend_of(server, "0.35.0", "device_config=cpu, x\ndevice_config=cuda, y") == "gpu"
    assert vllm.backend_of(server, "0.35.0+cpu", "") == "cpu"
    assert vllm.backend_of(served("vllm", TWO[0], args=["--cpu-offload-gb=0.0"]).spec, "0.35.0", "") == "gpu"
    assert vllm.backend_of(served("vllm", TWO[0], args=["--cpu-offload-gb=10"]).spec, "0.35.0", "") == "partial"
    assert sglang.backend_of({}) == "unknown"


@pytest.mark.parametrize(("engine", "flag"), [("vllm", "--lora-modules"), ("sglang", "--lora-paths")])
def test_args_may_name_adapters_only_where_models_does_not(engine, flag):
    args = ["--enable-lora", "--max-lora-rank=64", flag, "mine=/srv/mine"]
    assert faults(served(engine, args=args)) == {}
    assert list(faults(served(engine, args=args, models=ADAPTED))) == ["args[2]"]


def test_vllm_makes_room_for_every_adapter_unless_args_say_otherwise():
    models = [*ADAPTED, {"name": "org/poet", "base": "org/tiny"}]
    assert words(served("vllm", models=models)).endswith("--enable-lora --max-loras 2")
    assert words(served("vllm", models=models, args=["--max_loras=1"])).endswith("--enable-lora --max_loras=1")
    assert "--max-loras 1" in words(served("vllm", models=models, args=["--max-cpu-loras=1"]))


def test_an_adapter_inside_models_dir_is_served_in_place():
    models = ["org/tiny", {"name": "sql", "base": "org/tiny", "from": "/srv/models/sql"}]
    assert "--lora-paths sql=/store/sql " in words(served("sglang", models=models, models_dir="/srv/models"))


@pytest.mark.parametrize(
    ("engine", "args", "config", "problem"),
    [
        ("vllm", [], {"r": 8, "rank_pattern": {"q_proj": 100}}, "rank is 100.*--max-lora-rank=128"),
        ("vllm", [], {"r": 1024}, "Merge it"),
        ("sglang", ["--max-lora-rank=8"], {"r": 24}, "--max-lora-rank=24"),
        ("sglang", [], {"peft_type": "IA3"}, "not of a LoRA adapter"),
        ("sglang", [], {"r": "8"}, "gives no rank"),
    ],
)
def test_an_adapter_beyond_the_engine_is_refused_with_the_way_out(engine, args, config, problem):
    with pytest.raises(GpufleetError, match=problem):
        ENGINES[engine].check_rank(served(engine, args=args).spec, rank_of(config))


@pytest.mark.parametrize(
    ("engine", "args", "limit"),
    [
        ("vllm", [], 16),
        ("vllm", ["--max-lora-rank", "8", "--max-lora-rank=64"], 64),
        ("vllm", ["--config", "/etc/vllm.yaml"], None),
        ("sglang", [], None),
    ],
)
def test_the_rank_limit_is_the_one_that_the_engine_will_have(engine, args, limit):
    assert ENGINES[engine].rank_limit(served(engine, args=args).spec) == limit


@pytest.mark.parametrize(
    ("engine", "args", "repository", "spare"),
    [
        ("vllm", [], "org/tiny", "transformers"),
        ("vllm", ["--load_format", "hf"], "org/tiny", "mistral"),
        ("vllm", ["--load-format=runai_streamer", "--config-format=mistral"], "org/tiny", None),
        ("vllm", ["--config", "/etc/vllm.yaml"], "org/tiny", None),
        ("sglang", [], "org/tiny", "mistral"),
        ("sglang", ["--load-format", "mistral"], "org/tiny", "transformers"),
        ("sglang", [], "mistralai/Mistral-Small-4-119B", "transformers"),
    ],
)
def test_the_layout_that_is_not_downloaded_follows_the_engine_and_its_args(engine, args, repository, spare):
    assert ENGINES[engine].spare_layout(served(engine, args=args).spec, repository) == spare


def test_members_split_tensors_within_a_node_and_layers_across_nodes():
    leader, follower = (words(member_of(served("vllm", *TWO, nodes=3), rank)) for rank in (0, 2))
    assert leader.endswith(
        "--tensor-parallel-size 2 --pipeline-parallel-size 3 --nnodes 3 --node-rank 0 "
        "--master-addr 10.0.0.1 --master-port 29500 --distributed-executor-backend mp"
    )
    assert follower == leader.replace("--node-rank 0", "--node-rank 2") + " --headless"
    assert words(member_of(served("sglang", *TWO, nodes=2, args=["--tp=4"]), 1, "fd00::")).endswith(
        "org/tiny --nnodes 2 --node-rank 1 --dist-init-addr [fd00::1]:29500 --enable-metrics --tp=4"
    )


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_a_member_s_workers_listen_on_its_own_address_and_exactly_its_interface(engine):
    env = ENGINES[engine].environment(member_of(served(engine, *TWO, nodes=2), 1), SITE)
    names = ("NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME", f"{engine.upper()}_HOST_IP")
    assert [env[name] for name in names] == ["=eth1", "eth1", "10.0.0.2"]


@pytest.mark.parametrize(
    ("engine", "args", "keys"),
    [
        ("vllm", ["-tp", "4"], []),
        ("vllm", ["-tp", "2", "-dp", "2"], []),
        ("vllm", ["-tp", "1"], ["args"]),
        ("vllm", ["-tp", "4", "-pp", "2"], ["args"]),
        ("vllm", ["-n", "2"], ["args[0]"]),
        ("vllm", ["--api-server-count=2"], ["args[0]"]),
        ("sglang", ["--tp=2", "--dp=2"], ["args"]),
        ("sglang", ["--tp=4", "--dp=4", "--enable-dp-attention"], []),
        ("sglang", ["--dist-init-addr=a:1"], ["args[0]"]),
    ],
)
def test_args_that_no_group_can_start_with_are_refused(engine, args, keys):
    assert list(faults(served(engine, *TWO, nodes=2, args=args))) == keys


def test_a_server_on_one_node_may_still_be_given_the_flags_of_a_group():
    assert faults(served("vllm", *TWO, args=["--nnodes=2", "--distributed-executor-backend=ray", "-asc", "2"])) == {}


def estimate(engine, cards=1, **spec):
    return ENGINES[engine].estimator().estimate(served(engine, context=8192, **spec).spec, {"m": LLAMA}, cards, 0)


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_each_node_holds_its_share_of_the_layers_and_the_embeddings(engine):
    alone, staged = estimate(engine), estimate(engine, nodes=2)
    assert (alone.kv_cache_mib, staged.kv_cache_mib) == (1024, 512)
    assert alone.weights_mib / 2 < staged.weights_mib < alone.weights_mib / 2 + 1024
    assert estimate(engine, 2, nodes=2, args=["--tensor-parallel-size=4"]) == estimate(engine, 4)
    cannot_split = ENGINES[engine].estimator().cannot_split
    assert cannot_split(served(engine, nodes=3).spec, [LLAMA], 2) is None
    assert "33 stages of 32 layers" in cannot_split(served(engine, nodes=33).spec, [LLAMA], 1)


def test_adapters_take_their_slots_at_the_highest_rank():
    """At rank 16 on all seven matrices, Llama 3.1 8B has 41,943,040 numbers in an adapter: 80 MiB."""
    alone = estimate("vllm").weights_mib
    assert estimate("vllm", models=ADAPTED).weights_mib - alone == 80
    assert estimate("vllm", models=ADAPTED, args=["--max-lora-rank=64"]).weights_mib - alone == 320
    assert estimate("sglang", models=ADAPTED).weights_mib - alone == 8 * 80


@pytest.mark.parametrize(
    ("engine", "version", "warns"),
    [
        ("vllm", "0.37.0", True),
        ("vllm", "0.36.9", False),
        ("vllm", "0.9.2", False),
        ("vllm", "nightly", False),
        ("sglang", "1.1.0", True),
    ],
)
def test_a_plan_warns_of_a_later_series_than_the_default(engine, version, warns):
    spec = fleet({"engine": engine, "version": version, "models": ["org/tiny"]}, chat=["L4"])
    said = [it.partition(" is newer than")[0] for it in plan(spec, [node("L4")])["warnings"]]
    assert said == [f"skus.s.version: {engine} {version}"] * warns
