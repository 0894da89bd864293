"""Machines on one switch, as network namespaces of this one. It takes root."""

import contextlib
import os
import subprocess
import sys
from dataclasses import dataclass

_NETWORK = "10.213.77"
# A node's firewall files are its own, and it runs no systemd.
_APART = (
    "mkdir -p /etc/gpufleet; mount -t tmpfs none /etc/gpufleet; "
    '[ ! -d /run/systemd ] || mount -t tmpfs none /run/systemd; exec "$@"'
)
_KNOCK = """
import socket, sys
for port in sys.argv[2:]:
    with socket.socket() as probe:
        probe.settimeout(0.5)
        if probe.connect_ex((sys.argv[1], int(port))) == 0:
            print(port)
"""


def _run(*argv, check=True):
    return subprocess.run(argv, check=check, capture_output=True, text=True).stdout


@dataclass(frozen=True)
class Namespace:
    name: str
    address: str

    @property
    def inside(self):
        return "ip", "netns", "exec", self.name, "sh", "-ec", _APART, "sh"

    def run(self, *argv):
        return _run("ip", "netns", "exec", self.name, *argv)

    def pids(self):
        return [int(it) for it in _run("ip", "netns", "pids", self.name).split()]

    def open_ports(self):
        """Those that are not on its loopback."""
        places = (line.split()[3].rpartition(":") for line in self.run("ss", "-Hltn").splitlines())
        return {int(port) for address, _, port in places if address not in ("127.0.0.1", "[::1]")}

    def reaches(self, other, ports):
        return set(map(int, self.run(sys.executable, "-c", _KNOCK, other.address, *map(str, ports)).split()))


@contextlib.contextmanager
def switched(count):
    """This machine is on the switch too."""
    assert os.geteuid() == 0, "network namespaces need root"
    switch = "br-gpufleet"  # a node takes such a name for no way out
    machines = [Namespace(f"gpufleet-lab{at}", f"{_NETWORK}.{at}") for at in range(1, count + 1)]

    def clear():
        for it in machines:
            _run("kill", "-9", *_run("ip", "netns", "pids", it.name, check=False).split(), check=False)
            _run("ip", "link", "delete", it.name, check=False)
            _run("ip", "netns", "delete", it.name, check=False)
        _run("ip", "link", "delete", switch, check=False)

    clear()
    try:
        _run("ip", "link", "add", switch, "up", "type", "bridge")
        _run("ip", "address", "add", f"{_NETWORK}.254/24", "dev", switch)
        for it in machines:
            _run("ip", "netns", "add", it.name)
            _run("ip", "link", "add", it.name, "up", "master", switch, "type", "veth", "peer", "eth0", "netns", it.name)
            it.run("ip", "address", "add", f"{it.address}/24", "dev", "eth0")
            for link in ("lo", "eth0"):
                it.run("ip", "link", "set", link, "up")
        yield machines
    finally:
        clear()
