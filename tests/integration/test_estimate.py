"""The estimate_memory filter, in a playbook, against what real Ollama reports."""

import json

import pytest
import yaml

from tests.bench.estimate import REAL, VERSION, add_model
from tests.lab.measuring import measuring

pytestmark = pytest.mark.usefixtures("ports")


def estimates(site, expressions, *, ok=True, **variables):
    task = {"name": "estimates", "ansible.builtin.debug": {"msg": [f"{{{{ {it} }}}}" for it in expressions]}}
    (site.folder / "play.yml").write_text(yaml.safe_dump([{"hosts": "all", "gather_facts": False, "tasks": [task]}]))
    run = site.playbook("play.yml", ok=ok, **variables)
    return run.shown("estimates") if ok else run.out


ONE_FOR_EACH_RUNNER = {"smollm2": (2048,), "minilm": (256,)}
ALL = {name: REAL[name][1] for name in ("smollm2", "minilm", "gpt2")} | {"gemma3": (2048, 32768)}


@pytest.mark.parametrize("contexts", [ONE_FOR_EACH_RUNNER, pytest.param(ALL, marks=pytest.mark.long)], ids=len)
def test_the_estimate_is_never_below_ollamas_figure_and_within_a_tenth_of_it(site, contexts):
    reported, shown, configs = {}, {}, {}
    with measuring(site.folder) as scales:
        for name, sizes in contexts.items():
            source = add_model(scales, name)
            shown[name] = {part: scales.show(name)[part] for part in ("model_info", "tensors")}
            inputs = [
                (f"'{source}'", ""),
                (f"'{name}'", "store=store"),
                (f"'{name}'", "url=url"),
                (f"shown.{name}", ""),
            ]
            if source.is_dir():
                configs[name] = json.loads((source / "config.json").read_text())
                inputs.append((f"configs.{name}", ""))
            for size in sizes:
                mib = scales.reported_mib(name, size)
                options = f"context={size}, version='{VERSION}'"
                reported |= {f"{it} | gpufleet.llm.estimate_memory({options}, {more})": mib for it, more in inputs}
        found = estimates(site, reported, store=str(scales.store), url=scales.url, shown=shown, configs=configs)
    ratios = {
        expression: (it["total_mib"] - it["reserve_mib"]) / mib
        for (expression, mib), it in zip(reported.items(), found, strict=True)
    }
    assert {expression: ratio for expression, ratio in ratios.items() if not 1 <= ratio <= 1.1} == {}


def test_a_file_that_is_no_model_fails_the_task_with_the_reason(site):
    assert "play.yml: it is not a GGUF file" in estimates(site, ["'play.yml' | gpufleet.llm.estimate_memory"], ok=False)
