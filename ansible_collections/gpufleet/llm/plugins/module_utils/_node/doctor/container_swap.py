"""Putting a new container in an old one's place. The old one is removed only once the new one is verified."""

from __future__ import annotations

from collections.abc import Callable

from ..._doctor.recreate import endpoints, unmounted_data
from ..._render.container_reading import policy_of
from ..host.docker_sdk import Sdk
from ..host.docker_socket import EngineSocket, name_of
from .target import Json, RepairStep


def _spare_name(step: Json, age: str) -> str:
    return f"{step['name']}-gpufleet-{age}-{step['old'][:12]}"


def swap(engine: EngineSocket, sdk: Sdk, old: Json, body: Json, note: Callable[[Json], None]) -> None:
    step = {"kind": "container", "socket": engine.path, "old": old["Id"], "name": name_of(old)}
    step["policy"] = old["HostConfig"].get("RestartPolicy") or {}
    note(step)
    # Whatever Docker objects to, it does so while the old one still serves.
    new = sdk.create(body, _spare_name(step, "new"))
    note({**step, "new": new})
    for network, asked in list(endpoints(old).items())[1:]:
        sdk.connect(new, network, asked)
    if policy_of(old) != "no":
        sdk.set_policy(old["Id"], "no")  # or a reboot would start both
    sdk.stop(old)
    for path in unmounted_data(old, engine.get(f"/containers/{old['Id']}/changes") or ()):
        sdk.unpack(new, path.rpartition("/")[0] or "/", engine.archive(old["Id"], path))
    sdk.rename(old["Id"], _spare_name(step, "old"))
    sdk.rename(new, step["name"])
    sdk.start(new)


class ContainerStep(RepairStep):
    def keep(self) -> None:
        Sdk(self.step["socket"], optional=True).remove(self.step["old"], volumes=False)

    def undo(self) -> None:
        step = self.step
        engine, sdk = EngineSocket(step["socket"]), Sdk(step["socket"], optional=True)
        old = engine.inspect(step["old"])
        if old is None:  # the user has removed it, so the new one is all that there is
            return
        sdk.remove(step.get("new") or _spare_name(step, "new"), volumes=False)
        if name_of(old) == _spare_name(step, "old"):
            if engine.inspect(step["name"]):  # the user has made another in the meantime
                return
            sdk.rename(step["old"], step["name"])
        if policy_of(old) != (policy := policy_of({"HostConfig": {"RestartPolicy": step["policy"]}})):
            sdk.set_policy(step["old"], policy)
        if "new" in step and step.get("interrupted"):
            # The engine finishes a stop that a killed run has asked for, so a start alone could come too early.
            sdk.restart(old)
        elif "new" in step:
            sdk.start(step["old"])
