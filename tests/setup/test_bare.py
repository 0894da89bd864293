"""What setup does, and leaves undone, on a machine that has nothing."""

import pytest

from tests.lab.cards import BareDevice
from tests.lab.guest_scenes import A100, A100_UNDER_NOUVEAU, RX_7900, allow_graphics_drivers

from .bench import DRIVER_ONLY, recap

SECURE_BOOT = {"sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c": "\x06\0\0\0\x01"}
K80 = BareDevice("0000:05:00.0", device_id=0x102D, pci_class=0x030200)


@pytest.fixture(autouse=True)
def _changes_nothing(site):
    assert not site.out("command -v docker ollama gpg; true"), "Run `python -m tests.lab.guest --bare down` first."
    before = site.snapshot()
    yield
    assert site.snapshot() == before


def test_what_cannot_work_is_refused_by_name_before_any_change(site):
    hosts = {
        "old-system": site.machine("old", os_release='ID=ubuntu\nVERSION_ID="20.04"\nPRETTY_NAME="Ubuntu 20.04.6 LTS"'),
        "old-card": site.machine("kepler", [A100, K80]),
        "secure-boot": site.machine("secure", [A100], files=SECURE_BOOT),
    }
    done = site.playbook("setup", hosts=hosts)
    assert {host: (it["failed"], it["changed"]) for host, it in recap(done).items()} == dict.fromkeys(hosts, (1, 0))
    for said in (
        "Ubuntu 20.04.6 LTS on x86_64 is not supported",
        "at 0000:05:00.0 is not supported: it is Kepler",
        "Secure Boot is on",
    ):
        assert said in done.stdout


def test_check_mode_shows_each_node_of_a_mixed_fleet_its_own_changes(site):
    allow_graphics_drivers(site.guest)
    hosts = {
        "no-gpu": site.machine("none", [BareDevice("0000:09:00.0", "vfio-pci")]),
        "nvidia": {**site.machine("nvidia", [A100_UNDER_NOUVEAU]), "gpufleet_reboot": True, **DRIVER_ONLY},
        "amd": {**site.machine("amd", [RX_7900]), "gpufleet_runtime": "systemd"},
    }
    done = site.playbook("setup", "--check", "--diff", hosts=hosts)
    assert done.returncode == 0, done.stdout
    assert {host: counts["changed"] for host, counts in recap(done).items()} == {"no-gpu": 1, "nvidia": 1, "amd": 2}
    at_once, _, batched = done.stdout.partition("a batch at a time")
    for said in ("install docker.io", "amdgpu-dkms", "ollama-linux-amd64-rocm.tar.zst"):
        assert said in at_once
    for said in ("nvidia-kernel-open-dkms", "A reboot is needed: nouveau holds"):
        assert said in batched
        assert said not in at_once


def test_a_key_with_another_fingerprint_is_refused(site):
    result = site.role("docker", docker_source="vendor", gpufleet_trusted_keys=[])
    assert (result["failed"], result["changed"]) == (True, False)
    assert f"has the fingerprint {site.variables['gpufleet_trusted_keys'][0]}, not 9DC858229FC7" in result["msg"]
