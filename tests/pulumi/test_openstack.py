"""OpenStackNode: real openstacksdk against the loopback cloud, and Pulumi's mocks for pulumi-openstack."""

import contextlib
import getpass
import os
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import pulumi
import pytest
import yaml

import pulumi_gpufleet as gpufleet
from pulumi_gpufleet.openstack_providers import ChoiceProvider
from pulumi_gpufleet.providers import InstanceProvider, NodeProvider
from tests.lab.openstack_catalogue import image
from tests.lab.openstack_cloud import PASSWORD
from tests.lab.openstack_mocks import FIXED, Stack
from tests.lab.paths import REPOSITORY
from tests.lab.ports import free_port
from tests.lab.site import BIN, answer
from tests.lab.sshd import TOOLS, running_sshd
from tests.pulumi.stacks import state_of

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*InfluxDB")
KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5 me"
ARGS = {"cloud": "lab", "gpu": ["a100"], "allow_from": ["198.51.100.7"], "public_key": KEY}


@pytest.fixture(autouse=True)
def _whole_tracebacks(monkeypatch):
    """A provider that fails shortens them for its whole process."""
    monkeypatch.setattr(sys, "tracebacklimit", 1000, raising=False)


def up(stack, **args):
    stack.up(lambda: gpufleet.OpenStackNode("gpu1", **{**ARGS, **args}))
    return stack


def test_the_example_goes_from_an_empty_project_to_an_instance(cloud, tmp_path, monkeypatch):
    monkeypatch.setenv("OS_CLOUD", "lab")
    (tmp_path / "id.pub").write_text(f"\ufeff{KEY}\r\n")
    stack, config = Stack(), {"allow_from": "198.51.100.7,2001:db8::/64", "identity_file": str(tmp_path / "id")}

    def example():
        runpy.run_path(REPOSITORY / "examples/pulumi/openstack/__main__.py")

    stack.up(example, **config)
    server, volume, node = stack.one("Server"), stack.one("Volume"), stack.one("Instance")["node"]
    boot, models = server["blockDevices"]
    assert (server["flavorId"], server["powerState"], server["networks"]) == (
        "f-g.studio",
        "active",
        [{"port": "port-id"}],
    )
    assert (boot["uuid"], boot["volumeSize"], boot["volumeType"]) == ("i-ubuntu-24.04-gpu-driver-580", 90, "fast.ru-1a")
    assert (models["uuid"], models["deleteOnTermination"]) == (node["model_volume"], False)
    assert (volume["size"], volume["volumeType"], volume["availabilityZone"]) == (200, "fast.ru-1a", "ru-1a")
    assert (stack.one("Router")["externalNetworkId"], stack.one("FloatingIp")["pool"]) == ("n-public", "public")
    assert (stack.one("Keypair")["publicKey"], stack.one("Port")["securityGroupIds"]) == (KEY, ["secgroup-id"])
    rules = {
        (it["remoteIpPrefix"], it["ethertype"], it["portRangeMin"], it["portRangeMax"])
        for it in stack.all("SecGroupRule")
    }
    assert rules == {("198.51.100.7/32", "IPv4", 22, 22), ("2001:db8::/64", "IPv6", 22, 22)}
    assert (node["host"], node["user"], node["setup"], node["become"]) == ("203.0.113.7", "ubuntu", True, True)
    assert yaml.safe_load(server["userData"])["ssh_keys"]["ed25519_public"] == node["host_key"]
    assert "userData" in stack.resources["Server", "gpu1"].secret
    assert stack.requests["instance:Instance"].deleteBeforeReplace
    assert not stack.requests["volume:Volume"].retainOnDelete

    cloud.records["flavors"].clear()
    cloud.requests.clear()
    stack.up(example, **config, state="shelved")
    assert stack.one("Server") == {**server, "powerState": "shelved_offloaded"}
    assert (stack.one("Instance")["node"], cloud.requests) == ({**node, "state": "shelved"}, [])


def test_a_node_on_an_existing_network_makes_only_what_it_needs(cloud):
    network = pulumi.Output.from_input
    stack = Stack()
    args = {**ARGS, "public_key": None, "key_pair": "mine", "preemptible": True, "keep_volume": True}
    stack.up(lambda: gpufleet.OpenStackNode("gpu1", network=network("office"), open_ports=["11500-11999"], **args))
    assert not {"Network", "Router", "FloatingIp", "Keypair"} & {kind for kind, _ in stack.resources}
    assert (stack.one("Port")["networkId"], stack.one("Node")["host"]) == ("n-office", FIXED)
    assert (stack.one("Server")["tags"], stack.one("Server")["keyPair"]) == (["preemptible"], "mine")
    assert sorted(it["portRangeMax"] for it in stack.all("SecGroupRule")) == [22, 11999]
    assert stack.requests["volume:Volume"].retainOnDelete
    assert stack.one("openstack")["cloud"] == "lab"

    kept = stack.one("Node")["model_volume"]
    cloud.records["volumes"].append({"id": kept, "status": "available"})
    successor = up(Stack(), volume_id=kept)
    assert (successor.all("Volume"), successor.one("Server")["blockDevices"][1]["uuid"]) == ([], kept)


def test_a_fleet_takes_nodes_that_share_a_network_and_do_not_exist_yet(cloud):
    cloud.records["networks"].append({"id": "network-id", "name": "gpu1"})

    def program():
        first = gpufleet.OpenStackNode("gpu1", **ARGS)
        second = gpufleet.OpenStackNode("gpu2", network=first.network_id, floating_ip=True, **ARGS)
        sku = gpufleet.Sku("s", secret_env={"TOKEN": "x"})
        gpufleet.Fleet("fleet", nodes=[first, second], skus={"s": sku}, instances={"chat": "s"})

    stack = Stack()
    stack.up(program)
    assert ([it["networkId"] for it in stack.all("Port")], len(stack.all("Router"))) == (["network-id"] * 2, 1)
    fleet = stack.one("Fleet")
    assert (fleet["name"], sorted(fleet["nodes"])) == ("lab.dev.fleet", ["gpu1", "gpu2"])
    assert fleet["skus"] == {"s": {"secret_env": {"TOKEN": "x"}}}


def sshd_of(folder):
    """Among this process's children."""
    for path in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            is_child = f"PPid:\t{os.getpid()}\n" in (path / "status").read_text()
            if is_child and f"{folder}/sshd_config" in (path / "cmdline").read_text():
                return int(path.name)
    raise AssertionError("sshd does not run")


def test_only_the_host_key_that_was_made_for_the_server_is_accepted(cloud, site, sku):
    folder = site.folder / "ssh"
    with running_sshd(folder) as config:

        def boot(server):
            """What cloud-init does."""
            (folder / "host").write_text(yaml.safe_load(server["userData"])["ssh_keys"]["ed25519_private"])
            (folder / "host.pub").unlink()
            os.kill(sshd_of(folder), signal.SIGHUP)

        port = int(config.read_text().partition("Port ")[2].split()[0])
        machine = {
            "port": port,
            "user": getpass.getuser(),
            "identity_file": str(folder / "user"),
            "python": sys.executable,
        }
        machine |= {"become": False, "setup": False, "volume_size": 0, "wait": 60, "engine_path": [str(BIN)]}
        machine |= {"ssh_options": ["-F", "/dev/null", "-o", "ControlPath=none"], **site.settings}
        stack = Stack("127.0.0.1", ("OpenStackChoice", "HostKey", "Node", "Instance"), boot)
        stack.up(lambda: gpufleet.Instance("chat", node=gpufleet.OpenStackNode("gpu1", **ARGS, **machine), sku=sku))
        assert answer(stack.resources["Instance", "chat"].outputs["url"])

        subprocess.run([TOOLS / "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "other"], check=True)
        cloud.records["servers"].append({"id": "server-id", "status": "ACTIVE"})
        with pytest.raises(RuntimeError, match="Host key verification failed"):
            NodeProvider().create({**stack.one("Node"), "wait": 0, "host_key": (folder / "other.pub").read_text()})


@pytest.mark.parametrize(("status", "read_as"), [("SHUTOFF", "stopped"), ("EXPIRED", "stopped"), (None, "absent")])
def test_a_preempted_server_is_drift_and_one_that_is_only_silent_an_error(cloud, status, read_as):
    node = {"name": "gpu1", "host": "127.0.0.1", "port": free_port(), "ssh_options": ["-F", "/dev/null"]}
    node["server"] = {"id": "silent", "cloud": "lab"}
    cloud.records["servers"] += [
        {"id": "silent", "status": "ACTIVE"},
        *[{"id": "preempted", "status": status}] * bool(status),
    ]
    with pytest.raises(RuntimeError, match="cannot be reached over SSH"):
        NodeProvider().read("gpu1", node)

    node["server"]["id"] = "preempted"
    assert NodeProvider().diff("gpu1", NodeProvider().read("gpu1", node).outs, node).changes
    instance = {"name": "chat", "owner": "prod", "node": node, "sku": {}, "token": "t", "servers": []}
    read = InstanceProvider().read("id", instance).outs
    assert (read["status"], InstanceProvider().diff("id", read, instance).changes) == (read_as, True)
    with pytest.raises(RuntimeError, match="up --refresh"):
        InstanceProvider().update("id", read, instance)


def check(olds=None, **wishes):
    result = ChoiceProvider().check(olds or {}, {"cloud": "lab", "gpu": ["a100"], **wishes})
    return result.inputs, {it.property: it.reason for it in result.failures}


@pytest.mark.parametrize(
    ("wishes", "path", "reason"),
    [
        ({"gpu": ["h100"]}, "gpu", "The GPU flavors are g.ampere (1 × A100 80 GiB), g.quad"),
        ({"flavor": "g.retired"}, "flavor", "is disabled"),
        ({"flavor": "g.quad"}, "flavor", "needs 4 of the quota gpus, which has 2 left"),
        ({"volume_size": "1TiB"}, "volume_size", "needs 1114 of the quota gigabytes"),
        ({"image": "Appliance"}, "user", "does not say who logs in"),
        ({"zone": "ru-1b"}, "zone", 'Did you mean "ru-1a"?'),
        ({"network": "ofice"}, "network", 'Did you mean "office"?'),
        ({"volume_type": "fast"}, "volume_type", 'no volume type "fast"'),
        ({"volume_id": "nothing"}, "volume_id", "has no volume"),
        ({"state": "shelved"}, "state", "must exist before"),
        ({"cloud": "wrong"}, "cloud", "refuses the credentials"),
        ({"cloud": "other"}, "cloud", "no usable credentials"),
        ({"cloud": None}, "cloud", "no usable credentials"),
    ],
)
def test_a_wish_that_cannot_be_met_is_a_fault_of_its_argument(cloud, wishes, path, reason):
    failures = check(**wishes)[1]
    assert list(failures) == [path]
    assert reason in failures[path]
    assert {method for method, target in cloud.requests if "tokens" not in target} <= {"GET"}


def test_a_throttling_cloud_is_asked_again_and_a_refusing_one_is_reported(cloud):
    cloud.refuse = {"flavors/detail?": [429, 503], "images?marker": [429], "os-quota-sets": [403]}
    assert check(flavor="g.quad")[0]["chosen"]["image"]["name"] == "Ubuntu 24.04 GPU driver 580", "no quota is no limit"
    assert not any(cloud.refuse.values())
    cloud.refuse = {"/images": [403]}
    assert "Policy doesn't allow" in check()[1]["cloud"]


def test_an_old_cloud_is_read_with_credentials_from_the_environment(cloud, monkeypatch):
    cloud.versions["compute"] = ("v2.1", ("2.1", "2.53"))
    for name, value in cloud.auth.items():
        monkeypatch.setenv(f"OS_{name.upper()}", value)
    assert check(cloud=None)[0]["chosen"]["flavor"]["name"] == "g.ampere"


def test_a_change_needs_only_the_quota_that_it_adds(cloud):
    olds, _ = check()
    cloud.quota["compute"]["gpus"]["in_use"] = 2
    assert check(olds, gpu=["a5000", "a100"])[0]["chosen"] == olds["chosen"]
    assert check(olds, gpu=["a5000"])[0]["chosen"]["flavor"]["name"] == "g.studio"
    assert "needs 3 of the quota gpus" in check(olds, flavor="g.quad")[1]["flavor"]
    assert "cannot shrink" in check(olds, volume_size="50GiB")[1]["volume_size"]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ({"allow_from": None}, "allow_from: is required"),
        ({"allow_from": ["everyone"]}, r"allow_from\[0\]: expected an address"),
        ({"volume_size": 200}, 'such as "200GiB"'),
        ({"flavour": "x"}, 'Did you mean "flavor"'),
        ({"runtime": "podman"}, "runtime: "),
        ({"public_key": None}, "public_key: give this"),
        ({"public_key": "-----BEGIN OPENSSH PRIVATE KEY-----"}, "public_key: expected the one line"),
    ],
)
def test_bad_arguments_are_refused_before_any_resource(args, message):
    stack = Stack()
    with pytest.raises(pulumi.RunError, match=message):
        up(stack, **args)
    assert stack.resources == {}


def test_under_the_real_engine_a_choice_stays_and_the_host_key_is_secret(cloud, site, ports):
    def declare(gpu):
        site.program(
            "from pulumi_gpufleet.openstack_providers import HostKey, OpenStackChoice\n"
            f"choice, key = OpenStackChoice('choice', {{'cloud': 'lab', 'gpu': {gpu!r}}}), HostKey('key')\n"
            "choice.chosen['image'].apply(lambda image: print('boots', image['name']))"
        )

    declare("a100")
    shown = site.pulumi("up").out
    cloud.records["flavors"] = [it for it in cloud.records["flavors"] if "a100" not in str(it)]
    cloud.records["images"].append(image("Ubuntu 24.04 GPU driver 595"))
    site.pulumi("up", "--refresh", "--expect-no-changes")
    declare("a5000")
    preview = site.pulumi("preview", "--diff").out
    assert "g.studio" in preview
    assert "boots Ubuntu 24.04 GPU driver 580" in preview, "what stays is known, so the server is not replaced"
    state = state_of(site)
    assert "ciphertext" in state["key"]["private_key"]
    assert PASSWORD not in shown + preview + str(state)
