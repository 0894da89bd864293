"""The monitoring operations of the node's entry."""

from __future__ import annotations

from .exporter import set_up_exporter
from .prometheus import set_up_prometheus
from .reading import write_metrics

OPERATIONS = {"write_metrics": write_metrics, "node_metrics": set_up_exporter, "prometheus": set_up_prometheus}
