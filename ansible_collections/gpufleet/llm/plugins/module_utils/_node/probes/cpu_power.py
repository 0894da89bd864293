"""What the processors draw: from RAPL's energy counters, or else from a hwmon sensor."""

from __future__ import annotations

import time

from .sysfs import list_folder, read_text, sys_path
from .values import watts, whole

_SHORTEST_S = 0.05  # the counters move every millisecond
# Drivers whose power1_input is one processor package. A board's power_meter is not: it includes the cards.
_PACKAGE_SENSORS = ("amd_hsmp_hwmon", "fam15h_power", "apm_xgene")


def _zone(zone: str, name: str) -> str:
    return read_text(sys_path("class/powercap", zone, name))


def _energies() -> dict[str, int]:
    """Microjoules by package. AMD's go by the same name, and only root may read them."""
    zones = (it for it in list_folder(sys_path("class/powercap")) if it.startswith("intel-rapl:"))
    counters = {zone: whole(_zone(zone, "energy_uj")) for zone in zones if _zone(zone, "name").startswith("package")}
    return {zone: energy for zone, energy in counters.items() if energy is not None}


def _from_hwmon() -> float | None:
    folders = (sys_path("class/hwmon", name) for name in list_folder(sys_path("class/hwmon")))
    sensors = (it for it in folders if read_text(f"{it}/name") in _PACKAGE_SENSORS)
    return watts(sum(whole(read_text(f"{it}/power1_input")) or 0 for it in sensors), 10**6) or None


class CpuPower:
    """Averages from its creation to `read`, so that other work fills the wait."""

    def __init__(self) -> None:
        self.began, self.first = time.monotonic(), _energies()

    def read(self) -> float | None:
        if not self.first:
            return _from_hwmon()
        time.sleep(max(0, self.began + _SHORTEST_S - time.monotonic()))
        last, seconds = _energies(), time.monotonic() - self.began
        used = 0
        for zone in self.first.keys() & last.keys():
            more = last[zone] - self.first[zone]
            used += more if more >= 0 else max(0, more + (whole(_zone(zone, "max_energy_range_uj")) or 0))
        return round(used / seconds / 10**6, 1) or _from_hwmon()
