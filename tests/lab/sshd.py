"""A real sshd on loopback, for the user who runs the tests, with keys made on the spot."""

import contextlib
import getpass
import os
import socket
import subprocess
from pathlib import Path

from tests.lab.node import eventually
from tests.lab.ports import free_port

TOOLS = Path(__file__).resolve().parents[2] / ".lab" / "tools" / "bin"


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def running_sshd(folder):
    """Gives an ssh_config in which the server is the host `labnode`."""
    folder.mkdir(0o700, exist_ok=True)
    for name in ("host", "user"):
        subprocess.run([TOOLS / "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True)
    port = free_port()
    (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
        "PidFile none\nStrictModes no\nPasswordAuthentication no\nSubsystem sftp internal-sftp\n"
        f"SetEnv XDG_CACHE_HOME={folder}/cache\n"
    )
    (folder / "ssh_config").write_text(
        f"Host labnode\n  HostName 127.0.0.1\n  Port {port}\n  User {getpass.getuser()}\n  IdentityFile {folder}/user\n"
        f"  IdentitiesOnly yes\n  UserKnownHostsFile {folder}/known_hosts\n  ControlPersist 5\n"
    )
    # As root, sshd needs the system's privilege separation user, which only the system's package makes.
    program = Path("/usr/sbin/sshd") if os.geteuid() == 0 else TOOLS / "sshd"
    assert program.exists(), "tests that run as root need the openssh-server package"
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(0o755, exist_ok=True)
    server = subprocess.Popen([program, "-D", "-f", folder / "sshd_config", "-E", folder / "log"])
    try:
        eventually(lambda: server.poll() is not None or _listens(port))
        assert server.poll() is None, (folder / "log").read_text()
        yield folder / "ssh_config"
    finally:
        server.terminate()
        server.wait()
