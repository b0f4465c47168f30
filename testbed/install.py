"""Install fraudgate as a user does, and run it: `python -m testbed.install [PYTHON ...]`.

Each interpreter gets an empty environment outside the checkout, first from a wheel and then from a
git URL. Both hold the last commit. Dependencies are resolved afresh, with no constraints.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.parse import quote

import httpx

from fraudgate import synthetic
from fraudgate_stream.demo.redis_server import RedisServer, free_port
from testbed.deployment import Deployment, wait_until
from testbed.kafka import KafkaBroker

ROOT = Path(__file__).resolve().parents[1]
PIP = ["-m", "pip", "--quiet", "--disable-pip-version-check"]
INSTALL = [*PIP, "install", "--no-compile"]
ROLES = ["screen", "collect", "recalibrate", "console"]
DEMO_SECONDS = 600


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    if result.returncode:
        sys.exit(f"FAILED: {' '.join(map(str, command))}\n{result.stdout}{result.stderr}")
    return result.stdout


def sources_of_last_commit(folder):
    commit = run("git", "rev-parse", "HEAD", cwd=ROOT).strip()
    url = f"git+file://localhost{quote(str(ROOT))}@{commit}"  # older pips insist on a host
    run(sys.executable, *PIP, "wheel", "--no-deps", "--wheel-dir", folder, url)
    return {"wheel": next(folder.glob("*.whl")).as_uri(), "git URL": url}


def check_processes(fraudgate, folder, kafka):
    """Train, publish, replay and explain, with the four processes running."""
    port = free_port()
    with (
        RedisServer(folder / "redis") as redis,
        Deployment(
            folder,
            kafka.address,
            redis.url,
            fields={"segment": "category"},
            model={"path": "model/model.joblib"},
            archive={"flush_seconds": 1},
            console={"port": port},
        ) as deployment,
    ):

        def command(*arguments):
            return run(fraudgate, *arguments, "--config", deployment.config, cwd=folder)

        payments = synthetic.transactions(5000)
        payments.write_csv(folder / "payments.csv")
        command("init")
        command("train", "payments.csv", "--out", "model")
        command("thresholds", "publish", "model/threshold.json")
        processes = [deployment.start(role, program=[fraudgate]) for role in ROLES]
        command("replay", "payments.csv")

        def all_are_ready():
            for process in processes:
                assert process.poll() is None, process.log()
            return sum(not heartbeat.problems for heartbeat in deployment.heartbeats()) == len(
                ROLES
            )

        wait_until(all_are_ready, timeout=300, interval=0.5)
        deployment.read("decisions", at_least=payments.height)
        wait_until(lambda: deployment.lag("collect", "decisions") == 0, interval=0.5)
        command("explain", payments["id"][0])
        httpx.get(f"http://127.0.0.1:{port}/", trust_env=False).raise_for_status()
        for process in processes:
            assert process.stop() == 0, process.log()


def check_install(python, source, kafka):
    with tempfile.TemporaryDirectory(prefix="fraudgate-install-") as name:
        folder = Path(name)
        run(python, "-m", "venv", folder / "venv")
        python, fraudgate = (folder / "venv" / "bin" / name for name in ("python", "fraudgate"))
        run(python, *INSTALL, f"fraudgate @ {source}", cwd=folder)
        assert "confluent" not in run(python, "-m", "pip", "freeze"), "the demo extra got in"
        check_processes(fraudgate, folder, kafka)
        yield "the four processes run without the demo extra"
        run(python, *INSTALL, f"fraudgate[demo] @ {source}", cwd=folder)
        run(fraudgate, "demo", cwd=folder, timeout=DEMO_SECONDS)
        yield "`fraudgate demo` runs with it"


def main():
    parser = argparse.ArgumentParser(prog="python -m testbed.install")
    parser.add_argument("pythons", nargs="*", default=[sys.executable], metavar="PYTHON")
    pythons = parser.parse_args().pythons
    os.environ.pop("PYTHONPATH", None)  # it could let the checkout stand in for the installation
    with (
        tempfile.TemporaryDirectory(prefix="fraudgate-wheel-") as name,
        KafkaBroker(Path(name, "kafka")) as kafka,
    ):
        sources = sources_of_last_commit(Path(name))
        for python in pythons:
            version = run(python, "--version").strip()
            for kind, source in sources.items():
                for result in check_install(python, source, kafka):
                    print(f"{version}, {kind}: {result}", flush=True)


if __name__ == "__main__":
    main()
