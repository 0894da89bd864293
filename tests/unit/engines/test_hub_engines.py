import pytest

from ansible_collections.gpufleet.llm.plugins.module_utils._engines.base import Site
from ansible_collections.gpufleet.llm.plugins.module_utils._engines.registry import ENGINES
from ansible_collections.gpufleet.llm.plugins.module_utils._engines.sglang import engine as sglang
from ansible_collections.gpufleet.llm.plugins.module_utils._engines.vllm import engine as vllm
from ansible_collections.gpufleet.llm.plugins.module_utils._model.errors import GpufleetError
from ansible_collections.gpufleet.llm.plugins.module_utils._render.container import image_of
from tests.unit.engines.revisions import amd, card, revision_of

SITE = Site("127.0.0.1", 8000, "/store", confined=False)
TWO = (card("GPU-a"), card("GPU-b"))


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
