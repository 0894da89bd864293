"""Real vLLM over two network namespaces with sshd, from both front ends."""

import contextlib
import json
import os
import signal
import sys
from pathlib import Path

import pytest

from tests.lab.namespaces import switched
from tests.lab.real_vllm import tiny_vllm_sku
from tests.lab.site import completion, processes_under
from tests.lab.sshd import running_sshd

pytestmark = pytest.mark.long
NODES, PORT, GATEWAY = ("gpu1", "gpu2"), 11500, 11400
# As on a node that lacks the memory for a longer context.
FRAIL = """#!/bin/sh
case " $* " in *" --max-model-len 512 "*) echo "this node cannot hold it" >&2; exit 1;; esac
exec {program} "$@"
"""


class Playbook:
    def __init__(self, site, configs):
        self.site = site
        site.hosts = {
            name: {
                "ansible_host": "labnode",
                "ansible_ssh_common_args": f"-F {config} -o ControlPath=none",
                "ansible_python_interpreter": sys.executable,
                **{f"gpufleet_{key}": value for key, value in settings_of(site, name).items()},
            }
            for name, config in configs.items()
        }

    def apply(self, spec, ok=True):
        return self.site.deploy(spec, ok=ok).out

    def remove(self, spec):
        self.site.deploy({"name": spec["name"], "prune": True})


class Pulumi:
    def __init__(self, site, configs):
        self.site = site
        self.nodes = {
            name: {
                "host": "labnode",
                "ssh_options": ["-F", str(it)],
                "python": sys.executable,
                **settings_of(site, name),
            }
            for name, it in configs.items()
        }

    def apply(self, spec, ok=True):
        nodes = f"[gpufleet.Node(name, **it) for name, it in {self.nodes!r}.items()]"
        self.site.program(f"pulumi.export('urls', gpufleet.Fleet('prod', nodes={nodes}, **{spec!r}).urls)")
        shown = self.site.pulumi("up", "--refresh", ok=ok).out
        assert not ok or list(self.site.outputs()["urls"]) == ["chat-1"]
        return shown

    def remove(self, spec):
        self.site.pulumi("destroy")


def settings_of(site, name):
    return {
        "runtime": "process",
        "state_dir": str(site.folder / name),
        "engine_path": [str(site.folder / f"{name}-bin")],
    }


def servers_on(site, name):
    return set(processes_under(site.folder / name))


@pytest.mark.parametrize("front_end", [Playbook, Pulumi])
def test_a_group_through_its_life(site, front_end):
    sku = {**tiny_vllm_sku(site.folder / "tiny"), "nodes": 2, "ready_timeout": 900}
    program = sku.pop("executable")
    for name, script in zip(NODES, (f'#!/bin/sh\nexec {program} "$@"\n', FRAIL.format(program=program))):
        (path := Path(settings_of(site, name)["engine_path"][0], "vllm")).parent.mkdir()
        path.write_text(script)
        path.chmod(0o755)

    with switched(3) as (leader, follower, stranger), contextlib.ExitStack() as running:
        sshds = (running_sshd(site.folder / f"ssh-{it.name}", it.address, it.inside) for it in (leader, follower))
        front = front_end(site, dict(zip(NODES, map(running.enter_context, sshds))))
        idle = {it: it.open_ports() for it in (leader, follower)}
        spec = {
            "name": "prod",
            "skus": {"chat": sku},
            "instances": {"chat": {"sku": "chat", "port": PORT, "bind": "private", "allow_from": [follower.address]}},
            "gateway": {"node": "gpu2", "bind": "private", "port": GATEWAY},
        }
        url = f"http://{follower.address}:{GATEWAY}"

        assert f"follower of gpu1, at {follower.address} on eth0" in front.apply(spec)
        assert (first := completion(url))
        pids = [servers_on(site, name) for name in NODES]
        assert all(pids)

        front.apply(spec)
        assert [servers_on(site, name) for name in NODES] == pids, "a second run changes nothing"

        for here, peer in ((leader, follower), (follower, leader)):
            inner = here.open_ports() - idle[here] - {GATEWAY}
            assert len(inner) > 2
            assert stranger.reaches(here, inner | idle[here]) == idle[here], "only sshd"
            assert peer.reaches(here, inner) == inner

        (record,) = (site.folder / "gpu2").glob("servers/prod/chat-1/*/pid.json")
        os.kill(json.loads(record.read_text())["pid"], signal.SIGKILL)
        assert "update chat-1 on gpu2: it is not running" in front.apply(spec)
        assert completion(url) == first
        assert set.union(*pids).isdisjoint(processes_under(site.folder))

        shown = front.apply({**spec, "skus": {"chat": {**sku, "context": 512}}}, ok=False)
        assert "this node cannot hold it" in shown
        assert "chat-1: Rolled back: the previous server is running." in shown
        assert completion(url) == first

        front.remove(spec)
        for it in (leader, follower):
            assert it.run("nft", "list", "tables") == ""
            assert it.open_ports() == idle[it]
            names = {Path(f"/proc/{pid}/comm").read_text().strip() for pid in it.pids()}
            assert {name for name in names if not name.startswith("sshd")} == set()
