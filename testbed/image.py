"""Run the Dockerfile's steps with no container engine: `python -m testbed.image [PACKAGE ...]`.

Each stage is a chroot into a bare Debian with Debian's Python, which stands in for the base image.
It needs root and debootstrap. The packages become the build argument `PACKAGES`.
"""

import json
import os
import shutil
import ssl
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BASE, SUITE = "python:3.13-slim-trixie", "trixie"
BASE_PACKAGES = "python3,python3-venv,python-is-python3,ca-certificates,netbase,tzdata"
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# How this machine reaches its packages.
PASSED_ON = ("PIP_INDEX_URL", "PIP_DEFAULT_TIMEOUT", "http_proxy", "https_proxy", "no_proxy")
# The mounts vanish with the namespace, so deleting a root can never reach the machine's /dev.
ENTER = 'mount -t proc proc "$0/proc" && mount --rbind /dev "$0/dev" && exec chroot "$@"'
TRAIN_WITH_LIGHTGBM = """
import joblib, lightgbm, polars
from fraudgate import synthetic
rows = synthetic.transactions(5000)
rows.write_csv("data/payments.csv")
model = lightgbm.LGBMClassifier(verbose=-1)
model.fit(rows.select("amount", "distance_km").to_pandas(), rows["is_fraud"].to_numpy())
joblib.dump(model, "models/model.joblib")
"""


class Stage:
    def __init__(self, base, root):
        subprocess.run(["cp", "-a", base, root], check=True)
        self.root, self.folder, self.user, self.entrypoint = root, "/", "0", []
        self.variables = {"PATH": SYSTEM_PATH, "LANG": "C.UTF-8", "PIP_CERT": "/etc/trusted.pem"}
        self.variables |= {name: os.environ[name] for name in PASSED_ON if name in os.environ}

    def path(self, inside):
        return self.root / Path(self.folder, inside).relative_to("/")

    def run(self, *command):
        variables = [f"{name}={value}" for name, value in self.variables.items()]
        chroot = [f"--userspec={self.user}:{self.user}", self.root, "env", "-i", "-C", self.folder]
        enter = ["unshare", "--mount", "sh", "-c", ENTER, self.root]
        if subprocess.run([*enter, *chroot, *variables, *command]).returncode:
            sys.exit(f"FAILED: {' '.join(command)}")


def instructions():
    lines = (ROOT / "Dockerfile").read_text().replace("\\\n", "").splitlines()
    return [line.split(maxsplit=1) for line in lines if line and not line.startswith("#")]


def make_base(folder):
    debootstrap = ["debootstrap", "--variant=minbase", f"--include={BASE_PACKAGES}", SUITE, folder]
    subprocess.run(["unshare", "--mount", *debootstrap], check=True, stdout=subprocess.DEVNULL)
    shutil.copy("/etc/hosts", folder / "etc")
    trusted = os.environ.get("PIP_CERT") or ssl.get_default_verify_paths().cafile
    shutil.copy(trusted, folder / "etc/trusted.pem")
    assert not list(folder.glob("usr/lib/*/libgomp*")), "the stand-in has more than the base image"


def build(base, folder, arguments):
    """Follow the Dockerfile, and return its last stage."""
    stages = {}
    for instruction, rest in instructions():
        print(instruction, rest, flush=True)
        match instruction, rest.split():
            case "FROM", [image, *name]:
                assert image == BASE, f"{SUITE} stands in for {BASE}, not {image}"
                stage = stages[name[-1] if name else ""] = Stage(base, folder / str(len(stages)))
            case "ARG", _:
                name, _, default = rest.partition("=")
                stage.variables[name] = arguments.get(name, default.strip('"'))
            case "ENV", _:
                name, _, value = rest.partition("=")
                stage.variables[name] = value.replace("$PATH", stage.variables["PATH"])
            case "WORKDIR", [path]:
                stage.path(path).mkdir(parents=True, exist_ok=True)
                stage.folder = path
            case "COPY", [origin, source, target] if origin.startswith("--from="):
                source = stages[origin.removeprefix("--from=")].path(source)
                subprocess.run(["cp", "-a", source, stage.path(target)], check=True)
            case "COPY", [*sources, target]:
                subprocess.run(["cp", "-r", *sources, stage.path(target)], cwd=ROOT, check=True)
            case "RUN", _:
                stage.run("sh", "-c", rest)
            case "USER", [user]:
                stage.user = user
            case "ENTRYPOINT", _:
                stage.entrypoint = json.loads(rest)
            case "CMD", _:
                stage.run(*stage.entrypoint, *json.loads(rest))
            case _:
                sys.exit(f"cannot follow {instruction} {rest}")
    return stage


def main():
    packages = ["lightgbm", *sys.argv[1:]]
    with tempfile.TemporaryDirectory(prefix="fraudgate-image-") as name:
        make_base(base := Path(name, "base"))
        image = build(base, Path(name), {"PACKAGES": " ".join(packages)})
        image.variables["HOME"] = "/home/fraudgate"
        image.run("python", "-c", TRAIN_WITH_LIGHTGBM)
        model, rules = ("--model", "models/model.joblib"), "models/threshold.json"
        for command in (
            ("tune", "data/payments.csv", *model, "--out", rules),
            (
                "predict",
                "data/payments.csv",
                *model,
                "--thresholds",
                rules,
                "--out",
                "out.csv",
            ),
        ):
            image.run(*image.entrypoint, *command)
        image.run("python", "-c", "import fraudgate_stream.screen.screener, deltalake, uvloop")
        image.run("python", "-m", "pip", "show", "--no-cache-dir", "scikit-learn")
    print("passed")


if __name__ == "__main__":
    main()
