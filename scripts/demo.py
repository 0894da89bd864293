"""Deploy a small real model on this machine, ask it, give it a second card, ask again, and clean up."""

from __future__ import annotations

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from ansible_collections.gpufleet.llm.plugins.module_utils._model.cards import Gpu
from ansible_collections.gpufleet.llm.plugins.module_utils._node.entry import handle
from ansible_collections.gpufleet.llm.plugins.module_utils._node.host.http_client import Client
from ansible_collections.gpufleet.llm.plugins.module_utils._node.probes.registry import read_cards

BIN = Path(sys.executable).parent
MODEL = "hf://HuggingFaceTB/SmolLM2-135M-Instruct"
BACKEND_LIBRARIES = {"nvidia": "*ggml-cuda*", "amd": "*ggml-hip*"}


def say(text: str) -> None:
    print(f"\n==> {text}", flush=True)


def choose_hardware() -> tuple[str, list[Gpu]]:
    """An Ollama, and up to two cards of this machine that it has a backend for."""
    gpus = [gpu for gpu in read_cards().gpus if not gpu.problem and gpu.mig is None]
    for program in filter(None, (shutil.which("ollama", path=it) for it in (str(BIN), "/usr/local/bin:/usr/bin"))):
        libraries = Path(program).resolve().parent.parent / "lib" / "ollama"
        for vendor, pattern in BACKEND_LIBRARIES.items():
            cards = [gpu for gpu in gpus if gpu.maker == vendor]
            if cards and any(libraries.rglob(pattern)):
                say(f"Using this machine's {' and '.join(card.model or card.id for card in cards[:2])}.")
                if len(cards) == 1:
                    print("The second card is declared, not real.")
                return program, cards[:2]
    why = f"No Ollama here has a backend for the {gpus[0].model}" if gpus else "This machine has no usable GPU"
    say(f"{why}: the demo's cards are declared, and the model runs on the CPU.")
    return str(BIN / "ollama"), []


class Demo:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.program, self.real = choose_hardware()
        vendor = self.real[0].maker if self.real else "nvidia"
        declared = [
            {"id": f"GPU-demo-{at}", "vendor": vendor, "model": "Demo card", "memory_mib": 24576} for at in (1, 2)
        ]
        self.settings = {"runtime": "process", "state_dir": str(folder / "state"), "gpus": declared[len(self.real) :]}
        self.card_ids = [card.id for card in self.real] + [str(card["id"]) for card in declared[len(self.real) :]]

    def spec(self, cards: int) -> dict[str, Any]:
        # A slice, because a desktop may be using the card too.
        sharing = {"sharing": "shared", "memory": "1GiB"} if self.real else {}
        sku = {
            "executable": self.program,
            "models": [{"name": "smollm2", "from": MODEL}],
            "context": 2048,
            "devices": [{"id": card, **sharing} for card in self.card_ids[:cards]],
            "require_gpu": bool(self.real),
        }
        return {"name": "demo", "skus": {"small": sku}, "instances": {"chat": {"sku": "small"}}}

    def deploy(self, cards: int, *flags: str) -> None:
        host = {f"gpufleet_{name}": value for name, value in self.settings.items()}
        host.update(ansible_connection="local", ansible_python_interpreter=sys.executable)
        inventory = self.folder / "inventory.json"
        inventory.write_text(
            json.dumps({"all": {"hosts": {"this-machine": host}, "vars": {"gpufleet": self.spec(cards)}}})
        )
        env = {
            **os.environ,
            "ANSIBLE_HOME": str(self.folder / "ansible"),
            "ANSIBLE_REMOTE_TEMP": str(self.folder / "ansible"),
        }
        command = [str(BIN / "ansible-playbook"), "-i", str(inventory), "gpufleet.llm.deploy", *flags]
        with subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL) as playbook:
            try:
                playbook.wait()
            finally:
                playbook.terminate()
        if playbook.returncode:
            sys.exit("The demo failed: see the message above.")

    def _node(self, operation: str, **args: object) -> dict[str, Any]:
        return handle({"op": operation, "settings": self.settings, "args": args})

    def ask(self, question: str) -> None:
        (server,) = self._node("list", health=False)["instances"]
        request = {
            "model": "smollm2",
            "prompt": question,
            "stream": False,
            "options": {"temperature": 0, "num_predict": 40},
        }
        reply = Client(server["url"]).call("/api/generate", request, timeout=300)
        say(f"Asking {server['url']}: {question}")
        print(f"Answer: {reply['response'].strip()}", flush=True)

    def remove(self) -> None:
        for error in self._node("converge", owner="demo", prune=True)["errors"]:
            print(error, file=sys.stderr)


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="gpufleet-demo-") as folder:
        demo = Demo(Path(folder))
        try:
            say(f"1/3 Deploying {MODEL} (260 MB) on one card")
            demo.deploy(1)
            demo.ask("What is the capital of France?")
            say("2/3 The plan for one card becoming two (--check --diff)")
            demo.deploy(2, "--check", "--diff")
            say("3/3 Applying it")
            demo.deploy(2)
            demo.ask("What is the capital of Italy?")
        except KeyboardInterrupt:
            sys.exit("Interrupted.")
        finally:
            say("Removing the server and its files")
            demo.remove()


if __name__ == "__main__":
    main()
