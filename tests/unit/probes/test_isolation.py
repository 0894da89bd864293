import os
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

from ansible_collections.gpufleet.llm.plugins.module_utils._node.probes import registry
from ansible_collections.gpufleet.llm.plugins.module_utils._node.probes.commands import run_together
from tests.lab.cards import AmdCard, NvidiaCard

PROBES = Path(registry.__file__).parent


def python(program, *options):
    done = subprocess.run([sys.executable, *options, "-c", program], capture_output=True, text=True, timeout=120)
    assert done.stderr == ""
    return done.stdout.strip()


def test_the_probes_run_from_a_zip_among_threads(plug, without_smi, tmp_path):
    plug(NvidiaCard("GPU-aaaa", "0000:01:00.0"), AmdCard(1, "0000:03:00.0"), nvml=True)
    without_smi()
    with zipfile.ZipFile(tmp_path / "code.zip", "w") as archive:
        archive.writestr("packed/__init__.py", "")
        for file in (*PROBES.glob("*.py"), PROBES.parent / "__init__.py", *PROBES.parents[1].glob("_model/*.py")):
            archive.write(file, f"packed/{file.relative_to(PROBES.parents[1])}")
    program = f"""
import sys
from concurrent.futures import ThreadPoolExecutor
sys.path.insert(0, {str(tmp_path / "code.zip")!r})
from packed._node.probes.registry import read_cards
(reading,) = set(ThreadPoolExecutor().map(read_cards, [(), ()]))
print([gpu.memory_mib for gpu in reading.gpus], reading.warnings, "pynvml" in sys.modules)
"""
    assert python(program, "-W", "error") == "[24564, 24560] () False"


def test_a_node_without_cards_starts_nothing_and_imports_little(plug):
    plug()
    program = f"""
import sys
from {registry.__name__} import read_cards
print(read_cards().gpus, sorted({{"subprocess", "pynvml", "ctypes", "xml", "ansible"}} & set(sys.modules)))
"""
    assert python(program) == "() []"


def test_the_caller_exits_and_closes_its_streams_while_a_child_will_not_die():
    # Only a kernel can make a process unkillable; to the caller it looks like a signal with no effect.
    program = f"""
import os
from {run_together.__module__} import run_together
os.killpg = os.kill = lambda *arguments: None
(outcome,) = run_together([["sh", "-c", "echo $$; exec sleep 600"]], 0.5)
print(outcome.status, outcome.text)
"""
    status, pid = python(program).split()
    os.kill(int(pid), signal.SIGKILL)  # fails unless the child outlived the caller
    assert status == "None"


def test_a_program_that_cannot_start_is_an_outcome_like_any_other():
    missing, echo = run_together([["/nonexistent/nvidia-smi"], ["sh", "-c", "cat; exit 3"]], 60, b"input")
    assert (missing.status, echo) == (127, (b"input", 3))
