"""The example playbook, with the real openstack.cloud, against the loopback cloud."""

import base64
import subprocess

import yaml

from tests.lab.openstack_peer import peer_collections
from tests.lab.paths import REPOSITORY

EXAMPLE = REPOSITORY / "playbooks" / "openstack"


def test_the_example_playbook_provisions_an_empty_project_once(cloud, site, ports):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", site.folder / "id"], check=True, env=site.env)
    site.env.update(OS_CLOUD="lab", ANSIBLE_COLLECTIONS_PATH=str(peer_collections()))
    files = f"identity_file={site.folder}/id host_key_file={site.folder}/host"
    # Only the first play is run: the server that it adds is a record, with nothing behind its address.
    command = ("ansible-playbook", EXAMPLE / "provision.yml", "-v", "-e", f"allow_from=198.51.100.7/32 {files}")
    shown = site.run(*command).out

    (server,), (volume,) = cloud.records["servers"], cloud.records["volumes"]
    disks = [(it["uuid"], it["delete_on_termination"]) for it in server["block_device_mapping_v2"]]
    assert (server["flavorRef"], disks) == (
        "f-g.studio",
        [("i-ubuntu-24.04-gpu-driver-580", True), (volume["id"], False)],
    )
    admitted = [it for it in cloud.records["security_group_rules"] if it["direction"] == "ingress"]
    assert [(it["remote_ip_prefix"], it["port_range_max"]) for it in admitted] == [("198.51.100.7/32", 22)]
    private_key = (site.folder / "host").read_text()
    assert yaml.safe_load(base64.b64decode(server["user_data"]))["ssh_keys"]["ed25519_private"] == private_key
    assert private_key.splitlines()[3] not in shown
    assert '"ansible_host": "203.0.113.7"' in shown

    cloud.records["flavors"].clear()
    assert not site.run(*command).changed("localhost")
    site.run("ansible-playbook", "--syntax-check", EXAMPLE / "site.yml")
