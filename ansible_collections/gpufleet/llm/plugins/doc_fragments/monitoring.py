"""The options of the monitoring modules, written out from the model. JSON is YAML."""

from __future__ import annotations

import json

from ..module_utils._ansible.options import documentation, options_of
from ..module_utils._model.monitoring import Exporter, Prometheus


class ModuleDocFragment:
    DOCUMENTATION: str = json.dumps({"options": documentation(options_of(Exporter))})
    PROMETHEUS: str = json.dumps({"options": documentation(options_of(Prometheus))})
