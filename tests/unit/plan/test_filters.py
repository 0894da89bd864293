"""What an engine or a runtime would refuse on the node keeps a server off it in the plan."""

import pytest

from ansible_collections.gpufleet.llm.plugins.filter.plan import plan
from ansible_collections.gpufleet.llm.plugins.module_utils._model.server import spec_hash
from ansible_collections.gpufleet.llm.plugins.plugin_utils._plan.requests.reading import first_server, read_fleet

from .fleets import cards, fleet, holding, nodes_of, steps

NVIDIA = {"id": "N", "vendor": "nvidia", "model": "RTX 4090", "memory_mib": 24564}
MI210 = {"id": "M", "vendor": "amd", "model": "MI210", "memory_mib": 65536, "device_nodes": ["/dev/dri/renderD128"]}
XTX = {**MI210, "id": "X", "model": "Radeon RX 7900 XTX", "memory_mib": 24560}
MIG = {**NVIDIA, "mig": [{"id": "MIG-1"}, {"id": "MIG-2"}]}
HAMI = {"sharing": "hami", "memory": "8G"}
VLLM, SGLANG = ({"engine": engine, "models": ["org/m"]} for engine in ("vllm", "sglang"))
DOCKER, SYSTEMD, PROCESS = ({"setting": name} for name in ("docker", "systemd", "process"))
TWO = [NVIDIA, {**NVIDIA, "id": "O"}]


def host(gpus, runtimes=None, name="a", **more):
    return {"name": name, "gpus": gpus, "runtimes": runtimes, **more}


def with_ipc(name, mode):
    return {**NVIDIA, "id": name, "container": {"ipc_mode": mode}}


@pytest.mark.parametrize(
    ("sku", "instance", "gpus", "runtimes", "said"),
    [
        ({}, {"devices": [HAMI]}, [MI210], None, "caps only NVIDIA cards"),
        ({}, {"devices": [{"sharing": "mig", "count": 2}]}, [MIG], None, "cannot span a MIG device"),
        (VLLM, {"devices": [{}, {}]}, [NVIDIA, MI210], None, "several vendors"),
        (VLLM, {"devices": [{"sharing": "shared", "memory": "8G"}]}, [{"id": "A"}], None, "does not report its size"),
        (SGLANG, {"devices": [{}]}, [XTX], DOCKER, "an image for each ROCm release"),
        (SGLANG, {}, [], DOCKER, "no SGLang image for the CPU"),
        ({}, {"devices": [{}, {}]}, [NVIDIA, MI210], DOCKER, "need different images"),
        ({}, {"devices": [{**HAMI, "count": 2}]}, TWO, SYSTEMD, "only inside a container"),
        ({"volumes": ["/data"]}, {}, [], PROCESS, "cannot mount anything"),
        ({"volumes": ["/gpufleet/models"]}, {}, [], DOCKER, "the models are mounted at"),
        ({"volumes": ["/a,b"]}, {}, [], {"podman": True}, "Podman cannot mount"),
        ({}, {"host_paths": [{"path": "/a", "read_only": True}]}, [], PROCESS, "only as it is"),
        ({}, {"host_paths": [{"path": "/a", "propagation": "shared"}]}, [], SYSTEMD, "cannot share mounts"),
        ({}, {"network": "apps"}, [], {"unusable": {"docker": "None."}}, "needs the docker runtime; systemd"),
        ({"env": {"OLLAMA_VULKAN": 1}}, {}, [], PROCESS, "Vulkan would show"),
        ({}, {"devices": [{}]}, [NVIDIA], {"podman": True}, "only by CDI"),
        ({}, {"devices": [{}]}, [{"id": "A", "vendor": "acme"}], DOCKER, "nothing says how a container gets card A"),
        ({}, {"devices": [{"count": 2}]}, [with_ipc("A", "host"), with_ipc("B", "none")], DOCKER, "IPC modes"),
        ({}, {"bind": "private"}, [], DOCKER, "needs a private IPv4 address"),
        ({}, {"allow_from": ["10.0.0.0/8"]}, [], {"no_firewall": "no nft."}, "allow_from: no nft"),
        ({}, {}, [], {**DOCKER, "unusable": {"docker": "It is down."}}, "cannot be used. It is down"),
        ({}, {}, [], {**PROCESS, "missing_programs": {"ollama any": "No Ollama."}}, "No Ollama"),
        ({"models_dir": "/srv"}, {}, [], {"missing_paths": ["/srv"]}, "/srv is not a folder"),
    ],
)
def test_what_a_node_would_refuse_is_not_placed_there_and_the_plan_says_why(sku, instance, gpus, runtimes, said):
    assert said in plan(fleet(sku, x=instance), [host(gpus, runtimes)])["unplaced"]["x-1"]


@pytest.mark.parametrize("runtimes", [None, DOCKER])
@pytest.mark.parametrize(("sku", "device", "other"), [({}, HAMI, MI210), (SGLANG, {}, XTX)])
def test_a_free_nvidia_card_gets_what_an_amd_card_would_refuse(sku, device, other, runtimes):
    for nodes in ([host([other, NVIDIA], runtimes)], [host([other], runtimes), host([NVIDIA], runtimes, "b")]):
        assert cards(plan(fleet(sku, x=[device]), nodes)) == {"x-1": "N"}


@pytest.mark.parametrize(("sku", "runtimes"), [(SGLANG, None), (SGLANG, SYSTEMD), ({**SGLANG, "image": "i"}, DOCKER)])
def test_a_card_without_a_default_image_fits_where_none_may_be_needed(sku, runtimes):
    result = plan(fleet(sku, x={"replicas": 2, "devices": [{}]}), [host([XTX, NVIDIA], runtimes)])
    assert sorted(cards(result).values()) == ["N", "X"]


def test_cards_that_must_be_of_one_vendor_are_found_among_others():
    gpus = [XTX, NVIDIA, {**NVIDIA, "id": "O", "model": "A100", "memory_mib": 81920}]
    assert cards(plan(fleet(VLLM, x=[{}, {}]), [host(gpus)])) == {"x-1": "NO"}
    assert cards(plan(fleet(VLLM, x=[{}, {}]), [host(gpus, instances=[holding("x-1", "X")])])) == {"x-1": "NO"}


def test_a_server_goes_to_the_node_whose_runtime_can_run_it():
    assert nodes_of(plan(fleet({"volumes": ["/d"]}, x={}), [host([], PROCESS), host([], DOCKER, "b")])) == {"x-1": "b"}


def test_servers_that_the_same_nodes_refuse_each_get_their_own_reason():
    result = plan(fleet(x={"network": "apps"}, y={"bind": "private"}), [host([], PROCESS)])
    assert "network filter" in result["unplaced"]["x-1"]
    assert "bind filter" in result["unplaced"]["y-1"]


def test_an_update_is_judged_by_the_runtime_that_it_keeps():
    nodes = [host([], {"setting": "auto"}, instances=[holding("x-1", runtime="process", spec_hash="old")])]
    assert "plain process" in plan(fleet({"volumes": ["/d"]}, x={}), nodes)["unplaced"]["x-1"]


@pytest.mark.parametrize("drift", [[], ["it does not answer"]])
def test_no_filter_evicts_a_server_whose_spec_is_unchanged(drift):
    spec = fleet({**SGLANG, "models_dir": "/srv"}, x=[{}])
    running = holding("x-1", "X", spec_hash=spec_hash(first_server(read_fleet(spec), "x"), "prod"), drift=drift)
    result = plan(spec, [host([XTX], {"missing_paths": ["/srv"]}, instances=[running]), host([NVIDIA], DOCKER, "b")])
    assert (steps(result), bool(result["unplaced"])) == ([], bool(drift))
