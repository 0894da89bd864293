"""Fleet under the real Pulumi engine, as the example over several SSH nodes."""

import re

import yaml

from tests.lab.node import LocalNode
from tests.lab.site import CARDS, answer, environment_of, processes_under
from tests.pulumi.stacks import SECRET, configure, over_ssh, use_example


def test_a_fleet_through_its_life_over_two_ssh_nodes(site, sku, ssh_config):
    nodes = {"gpu1": over_ssh(site, ssh_config), "gpu2": over_ssh(site, ssh_config, "gpu2", CARDS[:1])}
    use_example(site, "ssh", nodes=nodes)
    second = LocalNode(site)
    second.settings = {**site.settings, "state_dir": nodes["gpu2"]["state_dir"]}
    spec = yaml.safe_load((site.folder / "fleet.yml").read_text())["gpufleet"]
    # No registry can be reached, and the cards are only declared.
    spec["skus"]["chat"].update(models=sku["models"], context=512, require_gpu=False, secret_env={"HF_TOKEN": SECRET})

    def declare(**instances):
        spec["instances"].update(instances)
        (site.folder / "fleet.yml").write_text(yaml.safe_dump({"gpufleet": spec}))

    def on_card(card):
        return {"sku": "chat", "node": "gpu1", "devices": [{"id": card}]}

    def running():
        return {name: it["pid"] for node in (LocalNode(site), second) for name, it in node.servers().items()}

    declare(left=on_card("GPU-a"), right=on_card("GPU-b"), big={"sku": "chat", "devices": [{"model": "H100"}]})
    shown = site.pulumi("up", ok=False).out
    assert "big-1 cannot be placed" in shown
    assert "Total: nothing to change; 1 not done." in site.pulumi("preview").out, "a retry shows its plan"
    before = running()
    assert sorted(before) == ["chat-1", "chat-2", "left-1", "right-1"], "the rest is applied"

    del spec["instances"]["big"]
    declare(left=on_card("GPU-b"), right=on_card("GPU-a"))
    preview = site.pulumi("preview").out
    assert "detach GPU-a from left-1 on gpu1" in preview
    shown += preview + site.pulumi("up").out
    after, outputs = running(), site.outputs()
    assert [environment_of(after[name])["CUDA_VISIBLE_DEVICES"] for name in ("left-1", "right-1")] == ["GPU-b", "GPU-a"]
    assert (after["chat-1"], after["chat-2"]) == (before["chat-1"], before["chat-2"]), "placements stay put"
    assert all(answer(url) for url in outputs["urls"].values())
    assert (len(outputs["tunnels"]), list(outputs["inventory"]["all"]["hosts"])) == (4, ["gpu1", "gpu2"])
    assert SECRET not in shown + site.pulumi("stack", "export").out
    site.pulumi("refresh", "--expect-no-changes")

    # The resource and a node are only renamed.
    program = site.folder / "__main__.py"
    program.write_text(program.read_text().replace('Fleet("fleet"', 'Fleet("renamed"'))
    site.pulumi("up")
    assert running() == after
    configure(site, nodes={"gpu1": nodes["gpu1"], "other": nodes["gpu2"]})
    assert "Total: nothing to change." in site.pulumi("up").out
    assert running() == after

    del spec["instances"]["right"]
    declare()
    configure(site, nodes={"gpu1": nodes["gpu1"]})
    (left,) = second.servers()
    assert re.search(rf"On nodes that leave the fleet:\s+remove {left} on other", site.pulumi("up").out)
    assert (second.servers(), sorted(running())) == ({}, ["chat-1", "chat-2", "left-1"]), (
        "a node that leaves is emptied"
    )
    site.pulumi("destroy")
    assert processes_under(site.folder) == []
