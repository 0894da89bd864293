"""Receiving a model that a front end copies from the controller."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

from ..._model.errors import GpufleetError
from ..._model.quantities import MIB
from ..._model.requests import Model
from ..._model.schema import read
from ..host.files import locked, make_folder, read_text, remove_tree, require_space, write_atomic
from ..machine import Machine


def has_upload(machine: Machine, args: Mapping[str, Any]) -> dict[str, Any]:
    folder = machine.state.root / read(Model, args["model"]).upload_folder
    return {"present": read_text(folder / ".signature") == args["signature"]}


def receive_upload(machine: Machine, args: Mapping[str, Any]) -> dict[str, Any]:
    """The files' bytes follow the request on standard input, in the order of `sizes`."""
    machine.state.create()
    folder = machine.state.root / read(Model, args["model"]).upload_folder
    with locked(machine.state.root / "uploads.lock"):
        if has_upload(machine, args)["present"]:  # another run has just sent it
            return {}
        remove_tree(folder)
        require_space(folder, sum(args["sizes"].values()), "copying the model")
        for name, left in args["sizes"].items():
            make_folder((folder / name).parent)
            with (folder / name).open("wb") as file:
                while left and (block := sys.stdin.buffer.read(min(left, MIB))):
                    left -= file.write(block)
            if left:
                remove_tree(folder)
                raise GpufleetError(f"{name} arrived incomplete. Run again.")
        write_atomic(make_folder(folder) / ".signature", args["signature"])
    return {}
