"""The faults that need a machine of their own: a full disk, and a Docker that restarts."""

from concurrent.futures import ThreadPoolExecutor

from tests.contract import on_cards
from tests.lab.guest_node import STATE
from tests.lab.node import eventually


def assert_reached(node, server, card):
    (found,) = node.converge(server)["instances"]
    assert (found["status"], found["cards"], found["drift"]) == ("running", card, [])
    assert node.answer(found)
    assert node.guest.run(f"ls {STATE}/servers/prod/chat-1/*/stamp.json").stdout.count("\n") == 1
    servers = node.guest.run("grep -alsx 'serve' -z /proc/[0-9]*/cmdline", check=False).stdout
    assert servers.split() == [f"/proc/{found['pid']}/cmdline"]


def test_a_disk_that_is_full_before_a_change_or_fills_during_it_loses_nothing(guest, node, sku):
    node.settings["runtime"] = "process"
    fill = f"cat /dev/zero >{STATE}/filler"
    guest.run(f"mkdir -p {STATE} && mount -t tmpfs -o size=8m tmpfs {STATE}")
    # This engine fills the disk as it starts, when the old server is down.
    guest.run(
        f"cat >{STATE}/ollama && chmod +x {STATE}/ollama",
        input=f'#!/bin/sh\n[ ! -e /tmp/fill -o "$1" != serve ] || {{ rm /tmp/fill; {fill}; }}\n'
        'exec /usr/local/bin/ollama "$@"\n',
    )
    sku = {**sku, "executable": f"{STATE}/ollama"}
    try:
        (first,) = node.converge(on_cards(sku, "a"))["instances"]
        guest.run(fill, check=False)
        assert "No space left" in node.refused(on_cards(sku, "b"))
        assert node.answer(first)
        guest.run(f"rm {STATE}/filler; touch /tmp/fill")
        assert "No space left" in node.refused(on_cards(sku, "b"))
        assert node.answer(first)  # the previous server is back
        guest.run(f"rm {STATE}/filler")
        assert_reached(node, on_cards(sku, "b"), ["GPU-b"])
    finally:
        guest.run(f"rm -f {STATE}/filler")
        node.attempt(prune=True)
        guest.run(f"umount -l {STATE}")


def test_a_docker_that_restarts_during_a_change_is_put_right_by_the_next_run(guest, node, sku):
    node.settings["runtime"] = "docker"
    node.converge({**sku, "name": "chat-1"})
    changed = {**sku, "name": "chat-1", "parallel": 2}
    with ThreadPoolExecutor() as pool:
        run = pool.submit(node.attempt, changed)
        eventually(lambda: guest.run(f"grep -q cutover {STATE}/ledger.json", check=False).returncode == 0, 300)
        guest.run("systemctl restart docker")
        run.result()
    assert_reached(node, changed, [])
    assert len(guest.run("docker ps -aq --filter name=gpufleet-prod-").stdout.split()) == 1
