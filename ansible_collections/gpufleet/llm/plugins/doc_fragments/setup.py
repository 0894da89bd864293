"""The options of the setup modules, written out from the model. JSON is YAML."""

from __future__ import annotations

import json

from ..module_utils._ansible.options import documentation, options_of
from ..module_utils._ansible.setup import setup_options
from ..module_utils._setup.settings import CardRequest


class ModuleDocFragment:
    DOCUMENTATION: str = json.dumps({"options": documentation(setup_options())})
    SETTINGS: str = json.dumps({"options": documentation(options_of(CardRequest))})
