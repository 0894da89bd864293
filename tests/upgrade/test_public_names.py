import os
import subprocess
import sys
from pathlib import Path

from tests.lab.paths import REPOSITORY
from tests.upgrade.releases import environment_for

# One of each kind, to show that the listing reaches them all.
SAMPLES = {
    "module gpufleet.llm.instances option.instances.engine takes vllm",
    "module gpufleet.llm.instance option.state defaults to 'started'",
    "module gpufleet.llm.gpu_facts return.ansible_facts.gpufleet_node.gpus",
    "filter gpufleet.llm.estimate_memory argument 0 is context",
    "filter gpufleet.llm.plan return.placed",
    "role gateway sets gateway_port to 11400",
    "playbook deploy",
    "spec.skus.devices.sharing takes hami",
    "facts.instances.devices.id",
    "host variables.state_dir",
    "pulumi Instance.url",
    "pulumi Fleet(nodes)",
    "pulumi SkuArgs.models",
    "pulumi provider pulumi_gpufleet.fleet_provider.FleetProvider",
}


def names_of(tree):
    argv = [sys.executable, Path(__file__).with_name("public_names.py"), tree]
    return set(subprocess.check_output(argv, env={**os.environ, **environment_for(tree)}, text=True).splitlines())


def test_no_public_name_of_the_release_is_gone(released):
    promised = names_of(released)
    assert SAMPLES - promised == set()
    assert sorted(promised - names_of(REPOSITORY)) == []
