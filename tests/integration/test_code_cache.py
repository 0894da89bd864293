"""gpu_facts and instances run from the code that a node keeps."""

import re

import yaml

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
