"""ansible-test fetches such a script from a host of its own, unless its cache has one. This needs only the index."""

import ensurepip
import runpy
import sys
from pathlib import Path

sys.path.insert(0, str(next(Path(ensurepip.__file__).parent.glob("_bundled/pip-*.whl"))))
packages = [it for it in sys.argv[1:] if it not in ("--no-setuptools", "--no-wheel")]
sys.argv[1:] = ["install", "--ignore-installed", *packages]
runpy.run_module("pip", run_name="__main__")
