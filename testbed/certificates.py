"""A throwaway certificate authority, made with the openssl command."""

import subprocess
from pathlib import Path
from typing import NamedTuple

from fraudgate_stream.demo.programs import find_program


class Identity(NamedTuple):
    certificate: Path
    key: Path


class Authority:
    def __init__(self, folder):
        self._folder = Path(folder)
        self._folder.mkdir(parents=True)
        self.certificate, self._key = self._make(
            "authority", ["basicConstraints=critical,CA:true", "keyUsage=critical,keyCertSign"]
        )

    def issue(self, name, valid_for="IP:127.0.0.1"):
        """A certificate for a server or a client."""
        extensions = ["basicConstraints=CA:false", f"subjectAltName={valid_for}"]
        return self._make(name, extensions, "-CA", self.certificate, "-CAkey", self._key)

    def _make(self, name, extensions, *signer):
        made = Identity(self._folder / f"{name}.crt", self._folder / f"{name}.key")
        command = [find_program("openssl", "openssl"), "req", "-x509", "-noenc", "-days", "2"]
        command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-subj", f"/CN={name}"]
        command += [f"-addext={extension}" for extension in extensions]
        command += ["-out", made.certificate, "-keyout", made.key, *signer]
        subprocess.run(command, check=True, capture_output=True)
        return made
