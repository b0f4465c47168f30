import os

import hypothesis
import pytest

from fraudgate_stream.demo.redis_server import RedisServer
from testbed.acls import AuthorizingBroker
from testbed.browser import find_chromium, open_page
from testbed.deployment import Deployment
from testbed.kafka import KafkaBroker, KafkaUnavailable, kafka_command

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, print_blob=True
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def kafka_installed():
    try:
        kafka_command()
    except KafkaUnavailable as error:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(str(error))


@pytest.fixture(scope="session")
def kafka(kafka_installed, tmp_path_factory):
    with KafkaBroker(tmp_path_factory.mktemp("kafka")) as broker:
        yield broker


@pytest.fixture(scope="session")
def authorizing_kafka(kafka_installed, tmp_path_factory):
    with AuthorizingBroker(tmp_path_factory.mktemp("authorizing-kafka")) as broker:
        yield broker


@pytest.fixture
def redis_server(tmp_path):
    """A server for this test alone, which may stop, pause or wipe it."""
    with RedisServer(tmp_path / "redis") as server:
        yield server


@pytest.fixture
def page():
    if not find_chromium():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("chromium is not on PATH")
    with open_page() as page:
        yield page


@pytest.fixture
def deployment(kafka, redis_server, tmp_path):
    """An installation with its topics created and nothing running."""
    with Deployment(tmp_path, kafka.address, redis_server.url) as deployment:
        deployment.init()
        yield deployment
        for process in deployment.processes:
            print(f"--- {process.log_path.name}\n{process.log()[-4000:]}")
