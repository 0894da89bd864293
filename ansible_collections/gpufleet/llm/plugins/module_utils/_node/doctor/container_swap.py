"""Putting a new container in an old one's place. The old one is removed only once the new one is verified."""

from __future__ import annotations

from collections.abc import Callable

from ..._doctor.recreate import endpoints, unmounted_data
from .engine import Engine
from .target import Change, Json


def _spare_name(step: Json, age: str) -> str:
    return f"{step['name']}-gpufleet-{age}-{step['old'][:12]}"


def _set_policy(engine: Engine, container: str, policy: Json) -> None:
    engine.post(f"/containers/{container}/update", {"RestartPolicy": policy})


def swap(engine: Engine, old: Json, body: Json, note: Callable[[Json], None]) -> None:
    step = {"kind": "container", "socket": engine.path, "old": old["Id"], "name": old["Name"][1:]}
    step["policy"] = old["HostConfig"].get("RestartPolicy") or {}
    note(step)
    # Whatever Docker objects to, it does so while the old one still serves.
    new = engine.post("/containers/create", body, name=_spare_name(step, "new"))["Id"]
    note({**step, "new": new})
    for network, asked in list(endpoints(old).items())[1:]:
        engine.post(f"/networks/{network}/connect", {"Container": new, "EndpointConfig": asked})
    if step["policy"].get("Name") not in (None, "", "no"):
        _set_policy(engine, old["Id"], {"Name": "no"})  # or a reboot would start both
    engine.post(f"/containers/{old['Id']}/stop")
    for path in unmounted_data(old, engine.get(f"/containers/{old['Id']}/changes") or ()):
        engine.copy(old["Id"], new, path)
    engine.post(f"/containers/{old['Id']}/rename", name=_spare_name(step, "old"))
    engine.post(f"/containers/{new}/rename", name=step["name"])
    engine.post(f"/containers/{new}/start")


class ContainerChange(Change):
    def keep(self) -> None:
        Engine(self.step["socket"]).remove(self.step["old"])

    def undo(self) -> None:
        engine, step = Engine(self.step["socket"]), self.step
        old = engine.inspect(step["old"])
        if old is None:  # the user has removed it, so the new one is all that there is
            return
        engine.remove(step.get("new") or _spare_name(step, "new"))
        if old["Name"][1:] == _spare_name(step, "old"):
            if engine.inspect(step["name"]):  # the user has made another in the meantime
                return
            engine.post(f"/containers/{step['old']}/rename", name=step["name"])
        if (old["HostConfig"].get("RestartPolicy") or {}) != step["policy"]:
            _set_policy(engine, step["old"], step["policy"])
        if "new" in step:
            # The engine finishes a stop that a killed run has asked for, so a start alone could come too early.
            engine.post(f"/containers/{step['old']}/{'restart' if step.get('interrupted') else 'start'}")
