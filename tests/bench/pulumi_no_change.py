"""A `pulumi up --refresh` that changes nothing, against resources that do nothing.

python -m tests.bench.pulumi_no_change [COUNT]
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

from tests.lab.site import CARDS, Site
from tests.lab.sshd import running_sshd
from tests.pulumi.stacks import over_ssh

ROUNDS = 5
# In a module of its own, so that it is pickled by name as gpufleet's are.
IDLE = """
from pulumi import dynamic

class Provider(dynamic.ResourceProvider):
    serialize_as_secret_always = False

    def create(self, props):
        return dynamic.CreateResult("id", props)

class Idle(dynamic.Resource):
    def __init__(self, name):
        super().__init__(Provider(), name, {})
"""


def timed(site):
    began = time.monotonic()
    site.pulumi("up", "--refresh", "--expect-no-changes")
    return time.monotonic() - began


def main(count):
    with tempfile.TemporaryDirectory() as folder, running_sshd(Path(folder, "ssh")) as ssh_config:
        ours, idle = Site(tempfile.mkdtemp(dir=folder)), Site(tempfile.mkdtemp(dir=folder))
        # Declared cards are in every instance's inputs, and real ones are not. So there is only one, in slices.
        cards = [{**CARDS[0], "memory_mib": 1024 * count}]
        sku = {"devices": [{"sharing": "shared", "memory": "1GiB"}], "require_gpu": False}
        ours.program(
            f"node = gpufleet.Node('gpu1', **{over_ssh(ours, ssh_config, cards=cards)!r})\n"
            f"sku = gpufleet.Sku('small', **{sku!r})\n"
            f"for number in range({count}):\n"
            "    gpufleet.Instance(f'chat{number}', node=node, sku=sku)"
        )
        idle.program("")
        (idle.folder / "idle.py").write_text(IDLE)
        idle.env["PYTHONPATH"] = str(idle.folder)
        # Without the import of gpufleet.
        (idle.folder / "__main__.py").write_text(f"import idle\nfor n in range({count}):\n    idle.Idle(f'idle{{n}}')")
        try:
            for site in (idle, ours):
                site.pulumi("up")
            rounds = [(timed(ours), timed(idle)) for _ in range(ROUNDS)]
        finally:
            ours.close()
    real, nothing = map(statistics.median, zip(*rounds))
    print(f"{count} instances {real:.1f} s, {count} idle resources {nothing:.1f} s: {real / nothing:.2f} times as long")
    print("by round:", ", ".join(f"{one / other:.2f}" for one, other in rounds))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 32)
