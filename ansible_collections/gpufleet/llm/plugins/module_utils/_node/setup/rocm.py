"""The role rocm."""

from __future__ import annotations

import grp
import os
from pathlib import Path

from ..._model.errors import GpufleetError
from ..._setup.options import Options
from ..._setup.rocm import GROUPS, UDEV_PATH, UDEV_RULES, AmdState, compute_cards, plan_rocm, reboot_reason
from ..._setup.system import Host, PciCard
from ..host.commands import run, which
from ..host.files import read_text
from ..probes.amd import AMD
from ..probes.pci import scan_bus
from ..probes.sysfs import sys_path
from ..probes.vendor import read_vendor
from .host import module_files, refresh_initramfs
from .install import Installer
from .job import Job, require_users

_KFD = Path("/dev/kfd")
_INSTALLED_SINCE_BOOT = Path("/run/gpufleet-amdgpu-installed")


def _unseen(host: Host) -> list[PciCard]:
    """The cards that ROCm's runtime would not find."""
    seen = {gpu.pci_address for gpu in read_vendor(AMD, scan_bus({AMD.pci_id}), 60).gpus if not gpu.problem}
    return [card for card in compute_cards(host) if card.address not in seen]


def _read_state(host: Host) -> AmdState:
    return AmdState(
        works=not _unseen(host),
        loaded=os.path.isdir(sys_path("module/amdgpu")),
        has_module=any(module_files(host.kernel, "amdgpu")),
        has_drm="# CONFIG_DRM is not set" not in (read_text(Path(f"/boot/config-{host.kernel}")) or ""),
        runs_dkms=os.path.exists(sys_path("module/amdgpu/version")),  # the kernel's own has none
    )


def _open_to_group() -> bool:
    node = _KFD.stat()
    return node.st_mode & 0o006 == 0o006 or (
        node.st_mode & 0o060 == 0o060 and node.st_gid == grp.getgrnam("render").gr_gid
    )


def _grant_access(job: Job, users: tuple[str, ...]) -> None:
    for group in GROUPS:
        job.join(users, group)
    if job.write(UDEV_PATH, UDEV_RULES) and not job.check:
        run("udevadm", "control", "--reload")
        run("udevadm", "trigger", "--settle", "--subsystem-match=kfd", "--subsystem-match=drm")
    # Absent where SELinux is off, or has no policy for containers.
    boolean = read_text(Path(sys_path("fs/selinux/booleans/container_use_devices"))) or ""
    if boolean.startswith("0") and job.will("let containers use devices under SELinux"):
        run("setsebool", "-P", "container_use_devices", "on", timeout=600)


def _verify(host: Host, user_space: bool) -> None:
    if unseen := _unseen(host):
        raise GpufleetError(
            f"ROCm cannot see {', '.join(map(str, unseen))}. See `dmesg | grep -E 'amdgpu|kfd'`. "
            "If the kernel's driver or firmware is too old for it, set rocm_driver: dkms."
        )
    if not _KFD.exists() or not _open_to_group():
        raise GpufleetError(f"{_KFD} is not open to the group render. Look for a udev rule that overrides {UDEV_PATH}.")
    if user_space and "gfx" not in run(which("rocminfo") or "/opt/rocm/bin/rocminfo"):
        raise GpufleetError("rocminfo lists no card, so this ROCm does not support it. Try another rocm_version.")


def set_up_rocm(job: Job, host: Host, options: Options) -> None:
    wanted = options.rocm
    state = _read_state(host)
    plan = plan_rocm(host, state, wanted, options.gpufleet)
    require_users(wanted.users, "rocm_users")
    installer = Installer(job, host, options.gpufleet)

    installed = installer.ensure(plan.driver)
    if installed and state.loaded and job.will("rebuild the initramfs"):
        _INSTALLED_SINCE_BOOT.touch()
        refresh_initramfs()
    _grant_access(job, wanted.users)
    if reason := reboot_reason(state, plan, installed or _INSTALLED_SINCE_BOOT.exists()):
        job.reboot.append(reason)
    elif not state.works and not state.loaded and job.will("load amdgpu"):
        run("modprobe", "amdgpu", timeout=600)
        run("udevadm", "settle", check=False)
    installer.ensure(plan.user_space)
    if not job.check and not job.reboot:
        _verify(host, wanted.user_space)
