"""Draw docs/report.png: the report of a made-up fleet, as Chromium shows it."""

from __future__ import annotations

import subprocess
import tempfile
from pathlib import Path
from typing import Any

from ansible_collections.gpufleet.llm.plugins.plugin_utils._plan.outcome import plan_data
from ansible_collections.gpufleet.llm.plugins.plugin_utils._plan.planner import make_plan
from ansible_collections.gpufleet.llm.plugins.plugin_utils._plan.requests.reading import read_fleet, read_nodes
from ansible_collections.gpufleet.llm.plugins.plugin_utils._report.fleet import report_data
from ansible_collections.gpufleet.llm.plugins.plugin_utils._report.page import report_page

PICTURE = Path(__file__).resolve().parents[1] / "docs/report.png"
RTX, A100 = ("NVIDIA GeForce RTX 4090", 24564, 450), ("NVIDIA A100 80GB PCIe", 81920, 300)
NODES = {"gpu1": ("r1", RTX), "gpu2": ("r1", RTX), "gpu3": ("r1", A100), "gpu4": ("r2", RTX), "gpu5": ("r2", A100)}
SKUS = {
    "chat": {"devices": ["4090"], "cpus": 8, "memory": "32GiB"},
    "coder": {"devices": [{"model": "A100", "count": 2}], "cpus": 16, "memory": "96GiB"},
    "embed": {"devices": [{"model": "4090", "sharing": "shared", "memory": "6GiB"}], "cpus": 2, "memory": "8GiB"},
}
SPEC = {
    "name": "prod",
    "skus": SKUS,
    "instances": {name: {"sku": name, "replicas": 3, "spread": "rack", "pool": "all"} for name in SKUS},
    "pools": {"all": {"resources": {"gpus": {"price": {"EUR": 0.012}}, "cpus": {"price": {"EUR": 0.0005}}}}},
    "facility": {"budgets": [{"where": {"rack": rack}, "cap_w": cap} for rack, cap in (("r1", 4000), ("r2", 2400))]},
}


def _node(name: str, placed: dict[str, Any]) -> dict[str, Any]:
    rack, (model, memory_mib, limit_w) = NODES[name]
    held = [
        {**it, "name": server, "owner": "prod", "watts": None} for server, it in placed.items() if it["node"] == name
    ]
    busy = {device["id"] for it in placed.values() if it["node"] == name for device in it["devices"]}
    card = {"model": model, "memory_mib": memory_mib, "power_limit_w": limit_w}
    gpus = [{**card, "id": it, "power_w": 0.6 * limit_w if it in busy else 30} for it in ("GPU-0", "GPU-1")]
    size = {"cpus": 32, "memory_mib": 256 * 1024, "cpu_power_w": 140}
    return {"name": name, "labels": {"site": "ams", "rack": rack}, "gpus": gpus, "instances": held, **size}


def main() -> None:
    fleet = read_fleet(SPEC)
    placed = plan_data(make_plan(fleet, read_nodes([_node(name, {}) for name in NODES])))["placed"]
    plan = make_plan(fleet, read_nodes([_node(name, placed) for name in NODES]))
    listed = [{"name": name, "owner": "prod", "node": it["node"], "backend": "gpu"} for name, it in placed.items()]
    listed[1].update(backend="cpu", diagnosis={"summary": "The container lost access to its card. Restart it."})
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "page.html").write_text(report_page(report_data(plan, listed)))
        flags = ["--headless", "--no-sandbox", "--disable-background-networking", "--hide-scrollbars"]
        flags += [f"--user-data-dir={folder}", "--window-size=1040,1120", f"--screenshot={PICTURE}"]
        subprocess.run(["chromium", *flags, f"file://{folder}/page.html"], check=True, capture_output=True)


if __name__ == "__main__":
    main()
