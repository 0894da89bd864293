import re

from tests.lab.paths import REPOSITORY
from tests.lab.site import processes_under


def test_the_demo_answers_twice_and_leaves_nothing(site):
    scratch = site.folder / "tmp"
    scratch.mkdir()
    site.env["TMPDIR"] = str(scratch)
    shown = site.run("python", REPOSITORY / "scripts" / "demo.py").out
    assert re.search(r"Answer: .*Paris(?s:.*)attach GPU-\S+ to chat-1(?s:.*)Answer: .*Rome", shown)
    assert (list(scratch.iterdir()), processes_under(scratch)) == ([], [])


def test_the_local_example_deploys_and_removes(site, node):
    example = REPOSITORY / "playbooks" / "local"
    command = ("ansible-playbook", "-i", example / "inventory.yml", example / "site.yml")
    site.run(*command, "-e", f"gpufleet_state_dir={site.state}")
    assert node.servers()["chat-1"]["models"] == ["smollm2"]
    site.run(*command, "-e", f"gpufleet_state_dir={site.state} state=absent")
    assert processes_under(site.folder) == []
