"""gpu_facts and instances run from the code that a node keeps."""

import re

import pytest
import yaml

pytestmark = pytest.mark.usefixtures("ports", "_no_cached_code")
SECRET = "correct-horse-battery"


def sent(site, *flags):
    """The modules that a play of the two sends, in order."""
    server = {"name": "chat-1", "state": "stopped", "secret_env": {"TOKEN": SECRET}}
    tasks = [
        {"gpufleet.llm.gpu_facts": {}},
        {"gpufleet.llm.instances": {"owner": "prod", "instances": [server]}},
        {"ansible.builtin.assert": {"that": "ansible_facts.gpufleet_node.gpus | length == 3"}},
    ]
    (site.folder / "play.yml").write_text(yaml.safe_dump([{"hosts": "all", "gather_facts": False, "tasks": tasks}]))
    out = site.playbook("play.yml", "-vvv", *flags).out
    assert SECRET not in out
    return re.findall(r"Using module file \S+/(\w+)\.py", out)


def test_the_core_is_sent_once_and_never_run_from_where_others_can_write(site):
    cache, every_time = site.folder / "cache", ["cached_module", "gpu_facts", "cached_module", "instances"]
    assert sent(site, "--check") == every_time
    assert not cache.exists()
    assert sent(site) == ["cached_module", "gpu_facts", "cached_module"]
    (cache / "gpufleet").chmod(0o777)
    assert sent(site) == every_time


def test_the_copy_serves_ansible_s_library_too_and_the_working_folder_serves_nothing(site):
    sent(site)
    (library,) = {it.resolve() for it in site.folder.glob("cache/gpufleet/*/ansible/module_utils/basic.py")}
    library.write_text(f"{library.read_text()}\nopen({str(site.folder / 'used')!r}, 'a').write('x')\n")
    (site.folder / "pkgutil.py").write_text("raise SystemExit('from the working folder')")
    assert sent(site) == ["cached_module", "cached_module"]
    site.env["ANSIBLE_PIPELINING"] = "0"
    assert sent(site) == ["cached_module", "cached_module"]
    assert (site.folder / "used").read_text() == "xxxx"
