"""A running guest, reached over one multiplexed SSH connection."""

from __future__ import annotations

import io
import os
import shlex
import shutil
import subprocess
import tarfile
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from . import qemu
from .host_tools import call
from .paths import LabError
from .ports import free_port

_BOOT_ID = "cat /proc/sys/kernel/random/boot_id"
_BOOT_LIMIT_S = 600


@dataclass(frozen=True)
class Guest:
    folder: Path
    port: int
    host = "127.0.0.1"
    alias = "guest"  # its name in `ssh_config`

    @classmethod
    def boot(cls, build: Path, folder: Path, drive: str) -> Guest:
        guest = cls(folder, free_port())
        guest._write_ssh_files(build)
        qemu.start(build, folder, drive, guest.port)
        try:
            guest._wait_for_boot()
        except BaseException:
            qemu.stop(folder)
            raise
        (folder / "port").write_text(str(guest.port))
        return guest

    @classmethod
    def attach(cls, folder: Path) -> Guest | None:
        booted = qemu.running(folder) and (folder / "port").exists()
        return cls(folder, int((folder / "port").read_text())) if booted else None

    @property
    def key(self) -> Path:
        return self.folder / "key"

    @property
    def known_hosts(self) -> Path:
        return self.folder / "known_hosts"

    @property
    def ssh_config(self) -> Path:
        return self.folder / "ssh_config"

    def ssh_argv(self, *options: str, user: str = "root") -> list[str]:
        return ["ssh", "-F", str(self.ssh_config), "-l", user, *options, self.alias]

    def inventory_vars(self, user: str = "root") -> dict[str, object]:
        return {
            "ansible_host": self.host,
            "ansible_port": self.port,
            "ansible_user": user,
            "ansible_become": user != "root",
            "ansible_ssh_private_key_file": str(self.key),
            # In place of Ansible's own options, so that it shares the connection.
            "ansible_ssh_args": f"-F {shlex.quote(str(self.ssh_config))} -o ControlPath={self._control_path}",
            "ansible_pipelining": True,
            "ansible_python_interpreter": "/usr/bin/python3",
            "ansible_ssh_timeout": 60,
        }

    def run(
        self,
        cmd: str | Sequence[str],
        input: str | bytes | None = None,
        check: bool = True,
        user: str = "root",
        timeout_s: float = 600,
    ) -> subprocess.CompletedProcess[str]:
        """Run a shell line, or a list of arguments."""
        line = cmd if isinstance(cmd, str) else shlex.join(cmd)
        data = input.encode() if isinstance(input, str) else input or b""
        done = subprocess.run([*self.ssh_argv(user=user), line], input=data, capture_output=True, timeout=timeout_s)
        stdout, stderr = done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace")
        if check and done.returncode:
            raise LabError(f"In the guest, `{line}` exited with {done.returncode}:\n{stdout[-3000:]}{stderr[-3000:]}")
        return subprocess.CompletedProcess(line, done.returncode, stdout, stderr)

    def put(self, local: str | Path, remote: str) -> None:
        """Copy a file or a folder to the path `remote`, as root's and with its mode."""
        target, archive = PurePosixPath(remote), io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            tar.add(Path(local).resolve(), target.name)
        parent = shlex.quote(str(target.parent))
        self.run(f"mkdir -p {parent} && tar -C {parent} --no-same-owner -xm", input=archive.getvalue())

    def forward(self, guest_port: int) -> int:
        """A port on this machine's loopback that leads to one on the guest's, until it reboots."""
        port = free_port()
        self.run("true")
        call(*self.ssh_argv("-O", "forward", "-L", f"127.0.0.1:{port}:127.0.0.1:{guest_port}"))
        return port

    def reboot(self) -> None:
        before = self.run(_BOOT_ID).stdout.strip()
        self.run("systemctl reboot", check=False)
        self.disconnect()
        self._wait_for_boot(before)

    def disconnect(self) -> None:
        for user in ("root", "ops"):
            subprocess.run(self.ssh_argv("-O", "exit", user=user), capture_output=True)

    @property
    def _control_path(self) -> str:
        # A socket's path is limited to about 100 bytes, which a checkout's may exceed.
        return f"{tempfile.gettempdir()}/gpufleet-lab-{os.getuid()}-%p-%r"

    def _write_ssh_files(self, build: Path) -> None:
        if self.folder != build:
            shutil.copy(build / "key", self.key)
        self.known_hosts.write_text(f"[{self.host}]:{self.port} {(build / 'host_key.pub').read_text()}")
        settings = {
            "HostName": self.host,
            "Port": self.port,
            "User": "root",
            "IdentityFile": f'"{self.key}"',
            "IdentitiesOnly": "yes",
            "UserKnownHostsFile": f'"{self.known_hosts}"',
            "StrictHostKeyChecking": "yes",
            "BatchMode": "yes",
            "ControlMaster": "auto",
            "ControlPath": self._control_path,
            "ControlPersist": "30m",
            "ServerAliveInterval": 30,
            "LogLevel": "ERROR",
        }
        lines = "".join(f"  {name} {value}\n" for name, value in settings.items())
        self.ssh_config.write_text(f"Host {self.alias} {self.host}\n{lines}")

    def _wait_for_boot(self, earlier_boot: str = "") -> None:
        # QEMU accepts connections before sshd does, so each try has a limit and leaves no master behind.
        argv = self.ssh_argv("-o", "ControlPath=none", "-o", "ConnectTimeout=5")
        ready = f'[ "$({_BOOT_ID})" != "{earlier_boot}" ] && systemctl is-system-running --wait'
        deadline = time.monotonic() + _BOOT_LIMIT_S
        while qemu.running(self.folder) and time.monotonic() < deadline:
            with suppress(subprocess.TimeoutExpired):
                done = subprocess.run([*argv, ready], stdin=subprocess.DEVNULL, capture_output=True, timeout=120)
                if done.stdout.strip() in (b"running", b"degraded"):
                    return
            time.sleep(1)
        console = (self.folder / "console.log").read_text(errors="replace")
        raise LabError(f"The guest did not boot. Its console ends with:\n{console[-3000:]}")
