"""Building Debian packages and signed apt repositories."""

from __future__ import annotations

import hashlib
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from email.utils import formatdate
from pathlib import Path

from .host_tools import call, require


@dataclass(frozen=True)
class Package:
    name: str
    version: str = "1.0-1"
    files: Mapping[str, str | bytes] = field(default_factory=dict)  # a script is made executable
    relations: str = ""

    def build(self, folder: Path) -> str:
        """Its entry in the index, less its file's name."""
        control = f"Package: {self.name}\nVersion: {self.version}\nArchitecture: amd64\nMaintainer: lab\n"
        control += f"{self.relations}\n".lstrip() + "Description: A stand-in\n"
        with tempfile.TemporaryDirectory() as scratch:
            for name, content in {**self.files, "DEBIAN/control": control}.items():
                path, data = Path(scratch, name), content.encode() if isinstance(content, str) else content
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)
                path.chmod(0o755 if data.startswith(b"#!") else 0o644)
            for path in (Path(scratch), *filter(Path.is_dir, Path(scratch).rglob("*"))):
                path.chmod(0o755)
            call("dpkg-deb", "--root-owner-group", "-Znone", "--build", scratch, folder / self.file)
        data = (folder / self.file).read_bytes()
        return f"{control}Size: {len(data)}\nSHA256: {hashlib.sha256(data).hexdigest()}\n"

    @property
    def file(self) -> str:
        return f"{self.name}_{self.version}.deb"


@dataclass(frozen=True)
class Signer:
    home: str
    fingerprint: str

    def gpg(self, *arguments: str | Path) -> str:
        return call("gpg", "--homedir", self.home, "--batch", "--quiet", "--yes", *arguments)

    def export(self, path: Path, armour: bool = True) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.gpg(*(["--armor"] if armour else []), "--output", path, "--export", self.fingerprint)

    def publish(
        self, root: Path, components: Mapping[str, Sequence[Package]], suite: str = "", origin: str = ""
    ) -> None:
        """Without a suite it is a flat repository, whose one component is ""."""
        root.mkdir(parents=True, exist_ok=True)
        top, sums = root / "dists" / suite if suite else root, ""
        for component, packages in components.items():
            name = f"{component}/binary-amd64/Packages" if suite else "Packages"
            index = "\n".join(f"{it.build(root)}Filename: ./{it.file}\n" for it in packages).encode()
            (top / name).parent.mkdir(parents=True, exist_ok=True)
            (top / name).write_bytes(index)
            sums += f" {hashlib.sha256(index).hexdigest()} {len(index)} {name}\n"
        head = f"Origin: {origin or 'lab'}\nDate: {formatdate(86400 * 365 * 50, usegmt=True)}\n"
        if suite:
            head += f"Codename: {suite}\nArchitectures: amd64\nComponents: {' '.join(components)}\n"
        (top / "Release").write_text(f"{head}SHA256:\n{sums}")
        self.gpg("--local-user", self.fingerprint, "--output", top / "InRelease", "--clearsign", top / "Release")


@contextmanager
def signer(algorithm: str = "ed25519") -> Iterator[Signer]:
    require("gpg", "dpkg-deb")
    with tempfile.TemporaryDirectory(dir="/tmp") as home:  # the agent's socket needs a short path
        try:
            keyless = Signer(home, "")
            keyless.gpg("--passphrase", "", "--quick-generate-key", "gpufleet lab", algorithm, "sign", "never")
            lines = keyless.gpg("--with-colons", "--list-keys").splitlines()
            yield Signer(home, next(line.split(":")[9] for line in lines if line.startswith("fpr")))
        finally:
            call("gpgconf", "--homedir", home, "--kill", "gpg-agent")
