"""The faults that need a machine of their own: a full disk, and a Docker that restarts."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.contract import on_cards
from tests.lab.guest_node import STATE

pytestmark = pytest.mark.long


def assert_reached(node, server, card):
    (found,) = node.converge(server)["instances"]
    assert (found["status"], found["cards"], found["drift"]) == ("running", card, [])
    assert node.answer(found)
    assert node.guest.run(f"ls {STATE}/servers/prod/chat-1/*/stamp.json").stdout.count("\n") == 1
    servers = node.guest.run("grep -alsxz 'serv[e]' /proc/[0-9]*/cmdline", check=False).stdout
    assert servers.split() == [f"/proc/{found['pid']}/cmdline"]


def during_the_cutover(node, server, fault):
    with ThreadPoolExecutor() as pool:
        run = pool.submit(node.attempt, server)
        node.guest.run(f"timeout 300 sh -c 'until grep -q cutover {STATE}/ledger.json; do sleep 0.2; done'")
        node.guest.run(fault, check=False)
        return run.result()


def test_a_disk_that_is_full_before_a_change_or_fills_during_it_loses_nothing(guest, node, sku):
    node.settings["runtime"] = "systemd"
    sku, fill = {**sku, "warm": []}, f"cat /dev/zero >{STATE}/filler"
    guest.run(f"mkdir -p {STATE} && mount -t tmpfs -o size=8m,mode=755 tmpfs {STATE}")
    try:
        (first,) = node.converge(on_cards(sku, "a"))["instances"]
        guest.run(fill, check=False)
        assert "No space left" in node.refused(on_cards(sku, "b"))
        assert node.servers()["chat-1"]["pid"] == first["pid"]
        guest.run(f"rm {STATE}/filler")
        during_the_cutover(node, on_cards(sku, "b"), fill)
        guest.run(["curl", "-sSf", f"{first['url']}/api/version"])  # the one or the other
        guest.run(f"rm {STATE}/filler")
        assert_reached(node, on_cards(sku, "b"), ["GPU-b"])
    finally:
        guest.run(f"rm -f {STATE}/filler")
        node.attempt(prune=True)
        guest.run(f"umount -l {STATE}")


def test_a_docker_that_restarts_during_a_change_is_put_right_by_the_next_run(guest, node, sku):
    node.settings["runtime"] = "docker"
    server = {**sku, "name": "chat-1", "warm": []}
    node.converge(server)
    changed = {**server, "parallel": 2}
    during_the_cutover(node, changed, "systemctl restart docker")
    assert_reached(node, changed, [])
    assert len(guest.run("docker ps -aq --filter name=gpufleet-prod-").stdout.split()) == 1
