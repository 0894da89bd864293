import pytest

from ansible_collections.gpufleet.llm.plugins.module_utils._render.container_reading import (
    drift_of,
    named_cards,
    published_ports,
)
from tests.unit.containers.test_config import config_of
from tests.unit.engines.revisions import amd, card, revision_of

GPUS = [
    card("GPU-aaaa", index=0, device_nodes=["/dev/nvidia0"]),
    card("GPU-bbbb", index=1),
    card("GPU-cccc", index=2, mig=[{"id": "MIG-1"}, {"id": "MIG-2"}]),
    amd(1),
]


def inspected(host=None, env=(), state=None, **network):
    return {
        "HostConfig": host or {},
        "Config": {"Env": list(env)},
        "State": {"Running": True, **(state or {})},
        "NetworkSettings": {"Networks": {"bridge": {}}, **network},
    }


def asks(**request):
    return {"DeviceRequests": [request]}


def maps(path):
    return {"Devices": [{"PathOnHost": path}]}


@pytest.mark.parametrize(
    ("host", "variable", "named"),
    [
        (asks(DeviceIDs=["GPU-bbbb"]), "all", ["GPU-bbbb"]),
        (asks(Driver="", DeviceIDs=["1"]), "0", ["GPU-bbbb"]),
        (asks(Count=2), "all", ["GPU-aaaa", "GPU-bbbb"]),
        (asks(Count=-1), "all", []),
        (asks(Driver="cdi", DeviceIDs=["nvidia.com/gpu=all"]), "all", []),
        (asks(Driver="cdi", DeviceIDs=["nvidia.com/gpu=GPU-aaaa", "nvidia.com/gpu=2:1"]), "", ["GPU-aaaa", "MIG-2"]),
        (asks(Driver="cdi", DeviceIDs=["amd.com/gpu=1"]), "", [amd(1).id]),
        ({}, "GPU-bb, MIG-1", ["GPU-bbbb", "MIG-1"]),
        ({}, "2", ["MIG-1", "MIG-2"]),
        ({}, "all", []),
        ({}, "void", []),
        (maps("/dev/dri/renderD129"), "", [amd(1).id]),
        (maps("/dev/dri/by-path/link"), "", [amd(1).id]),
        (maps("/dev/nvidia0"), "", ["GPU-aaaa"]),
        (maps("/dev/dri"), "", []),
    ],
)
def test_a_foreign_container_holds_the_cards_that_it_names(host, variable, named):
    container = inspected(host, [f"NVIDIA_VISIBLE_DEVICES={variable}"])
    links = {"/dev/dri/by-path/link": "/dev/dri/renderD129"}
    assert [binding.id for binding in named_cards(container, GPUS, links)] == named


def test_the_engines_port_comes_first_among_those_published():
    ports = {
        "80/tcp": [{"HostPort": "80"}, {"HostPort": "80"}],
        "11434/tcp": [{"HostPort": "7869"}],
        "53/udp": [{"HostPort": "53"}],
        "9/tcp": None,
    }
    assert published_ports(inspected(Ports=ports), [11434]) == [7869, 80]


@pytest.mark.parametrize(
    ("host", "state", "drift"),
    [
        ({}, {}, ()),
        (asks(Driver="cdi", DeviceIDs=["nvidia.com/gpu=GPU-aaaa"]), {}, ()),
        (asks(DeviceIDs=["GPU-bbbb"]), {}, ("its list of devices is GPU-bbbb, not GPU-aaaa",)),
        ({"Memory": 2**30}, {}, ("its memory limit is 1 GiB, not none",)),
        ({"NanoCpus": 0, "CpuQuota": 200000, "CpuPeriod": 100000}, {}, ()),
        ({}, {"Restarting": True, "ExitCode": 2}, ("it keeps crashing (exit code 2)",)),
    ],
)
def test_drift_is_what_differs_from_the_stamp(host, state, drift):
    revision = revision_of(GPUS[0], cpus=2)
    serving = {**config_of(revision)["HostConfig"], "RestartPolicy": {"Name": "always"}, **host}
    assert drift_of(revision, inspected(serving, state=state)) == drift
