"""Build the wheel and the Galaxy tarball into dist/."""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

if __name__ == "__main__":
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", "dist", "."], cwd=ROOT, check=True
    )
    build = ["collection", "build", "--force", "--output-path", "dist", "ansible_collections/gpufleet/llm"]
    subprocess.run(["ansible-galaxy", *build], cwd=ROOT, stdin=subprocess.DEVNULL, check=True)
