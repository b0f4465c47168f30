"""docker-compose.yml and the Dockerfile, as far as they can be tried with no container engine."""

import json
import re
import secrets
import signal

import httpx
import pytest

from testbed.compose import ROOT, Stack, compose_config
from testbed.deployment import wait_until
from testbed.image import BASE, instructions
from testbed.kafka import KAFKA_VERSION

PROCESSES = ["screen", "serve", "collect", "recalibrate", "console"]


@pytest.fixture
def password():
    return secrets.token_hex(24)


@pytest.fixture
def stack(tmp_path, password):
    with Stack(tmp_path, REDIS_PASSWORD=password) as stack:
        yield stack


def test_there_is_no_default_password():
    result = compose_config()

    assert result.returncode != 0
    assert "REDIS_PASSWORD" in result.stderr


def test_services_restart_are_checked_and_listen_on_loopback_only(stack):
    for name in ("kafka", "redis", *PROCESSES):
        service = stack.services[name]
        assert service["restart"] == "unless-stopped"
        assert service["healthcheck"]["test"]
        assert any(volume["type"] == "volume" for volume in service["volumes"])
    ports = [port for service in stack.services.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    for scalable in ("screen", "collect"):
        assert not {"ports", "container_name"} & set(stack.services[scalable])
    assert stack.services["traffic"]["profiles"] == ["demo"]
    assert stack.services["kafka"]["image"] == f"apache/kafka:{KAFKA_VERSION}"


def test_the_image_is_not_root_and_copies_only_what_the_builder_is_sent():
    dockerfile = (ROOT / "Dockerfile").read_text()
    copied = " ".join(re.findall(r"^COPY (?!--from)(.*) \S+$", dockerfile, re.MULTILINE)).split()
    sent = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)

    assert sorted(copied) == sorted(sent)
    assert all((ROOT / name).exists() for name in copied)
    assert re.findall(r"^USER (.*)", dockerfile, re.MULTILINE) == ["10001"]


def test_every_build_gets_the_packages_that_the_environment_names(password):
    packages = "lightgbm scikit-learn==1.8.0"

    services = json.loads(compose_config(REDIS_PASSWORD=password, PACKAGES=packages).stdout)

    for name in (*PROCESSES, "init", "traffic"):
        assert services["services"][name]["build"]["args"] == {"PACKAGES": packages}


def test_the_image_has_openmp_and_lets_packages_replace_the_pins():
    steps = [rest for _, rest in instructions()]
    last_stage = steps[steps.index(BASE) :]

    assert any("libgomp1" in step for step in last_stage)
    (installing,) = (step for step in steps if "$PACKAGES" in step)
    assert "constraints" not in installing


def test_the_same_commands_and_environment_work_as_plain_processes(
    kafka_installed, stack, password
):
    stack.up("screen", scale=2)
    for name in stack.services:
        stack.up(name)
    for name in PROCESSES:
        stack.await_health(name)
    (console,) = stack.processes["console"]
    created = stack.execute(console, "fraudgate", "tokens", "create", "analyst", "--json")
    token = json.loads(created.stdout)["token"]
    api = httpx.Client(
        base_url=f"http://127.0.0.1:{stack.ports['8400']}/api",
        headers={"Authorization": f"Bearer {token}"},
        timeout=60,
        trust_env=False,
    )

    def all_are_working():
        members = api.get("/status").json()["members"]
        working = [m for m in members if m["processed"] and not m["problems"]]
        return sorted(member["role"] for member in working) == ["collect", "screen", "screen"]

    with api:
        wait_until(all_are_working, timeout=180, interval=0.5)
        newest = api.get("/decisions").json()[0]["id"]
        inputs = api.get("/explain", params={"id": newest}).json()["profiles"]
        assert inputs["profiles.merchant.count_1d"] > 0
        decider = stack.execute(
            console, "fraudgate", "tokens", "create", "shop", "--role", "decider", "--json"
        )
        checkout = {
            "url": f"http://127.0.0.1:{stack.ports['8500']}/v1/decide",
            "headers": {"Authorization": f"Bearer {json.loads(decider.stdout)['token']}"},
            "json": {"id": "http-1", "amount": 20, "category": "travel", "card": "c"},
        }
        wait_until(lambda: "action" in api.post(**checkout).json(), interval=0.5)
        logs = [process.log() for name in PROCESSES for process in stack.processes[name]]
        assert not [log for log in logs if password in log or token in log]
        assert {status for name in ("traffic", "recalibrate") for status in stack.stop(name)} == {0}
        policy = api.get("/policy").json()

        stack.stop("redis", signal.SIGKILL)
        stack.up("redis")
        stack.await_health("redis")

        assert api.get("/policy").json() == policy
    assert {status for name in PROCESSES for status in stack.stop(name)} == {0}
