"""The installation under test, with the means to see whether it is working."""

import random
import secrets
import time
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime

from faults.operators import Operator, through_api, through_command_line
from faults.payments import CARD, REPORT_DELAY_SECONDS
from faults.statuses import StatusWatcher
from faults.supervisor import Supervisor
from faults.traffic import Traffic
from fraudgate_stream.demo.redis_server import RedisServer, free_port
from fraudgate_stream.errors import Unavailable
from testbed.deployment import Deployment, wait_until
from testbed.s3 import S3Server
from testbed.sentinel import SentinelGroup

PATIENCE_SECONDS = 150
INPUTS = {"screen": ["transactions"], "collect": ["decisions", "labels"]}


class System:
    def __init__(self, folder, kafka, seed, plan, program):
        self.kafka = kafka
        self.plan = plan
        self.random = random.Random(seed)
        self.expired = None  # the input of partition 0, read just before it was deleted
        self.lost_to_retention = range(0)  # those of its offsets that no screener had read
        password, port = secrets.token_hex(16), free_port()
        self.redis_folder = folder / "redis"
        if plan.on_cluster:
            self.redis = SentinelGroup(self.redis_folder, password)
            self.s3 = S3Server(folder / "s3")
            self.servers = [self.redis, self.s3]
            redis, archive = self.redis.redis_settings(), self.s3.archive_settings("run")
        else:
            options = ["--appendonly", "yes", "--requirepass", password]
            self.redis = RedisServer(self.redis_folder, options)
            self.servers = [self.redis]
            redis, archive = {"url": self.redis.url.replace("//", f"//:{password}@")}, {}
            # The archive is behind a link, which a fault can turn away in one step.
            self.archive = folder / "disk"
            self.archive.mkdir()
            (folder / "archive").symlink_to(self.archive)
        self.deployment = deployment = Deployment(
            folder,
            kafka.address,
            redis["url"],
            redis=redis,
            kafka={"partitions": 4},
            fields={"segment": "category"},
            archive={"flush_seconds": 1, **archive},
            console={"port": port},
            recalibrate={"interval_seconds": 5, "report_delay_days": REPORT_DELAY_SECONDS / 86_400},
        )
        deployment.init()
        for topic in ("transactions", "decisions"):  # so that the broker times the recoveries
            deployment.alter_topic(topic, "message.timestamp.type", "LogAppendTime")
        token = deployment.json("tokens", "create", "analyst", "--role", "operator")["token"]
        self.secrets = [CARD, password, token]
        self.supervisor = Supervisor(deployment, plan.roles, program)
        self.traffic = Traffic(deployment, seed, plan.transactions, plan.per_second)
        self.watcher = StatusWatcher(port, token)
        self.operators = [
            Operator("api", through_api(port, token), seed, pause_seconds=2),
            Operator("cli", through_command_line(deployment), seed, pause_seconds=10),
        ]

    @contextmanager
    def in_use(self):
        """Run under traffic and threshold changes, and then finish the work and stop."""
        self.deployment.publish(default=0.5)
        with self.supervisor:
            self.wait(self.is_ready)
            with ExitStack() as users:
                for user in (self.traffic, self.watcher, *self.operators):
                    users.enter_context(user)
                self.await_change()
                self.settle()
                yield
                ended = time.time()
                self.wait(lambda: self.watcher.has_answer_begun_after(ended))
            self.traffic.flush()
            self.catch_up("screen")
            self.catch_up("collect")
        for process in self.supervisor.running():
            process.stop()

    def wait(self, condition):
        if self.plan.on_cluster:  # twice the servers share the same cores
            return wait_until(condition, 3 * PATIENCE_SECONDS, interval=1)
        return wait_until(condition, PATIENCE_SECONDS, interval=0.2)

    def heartbeats(self, role=None):
        """The heartbeats of the processes that are alive."""
        pids = {str(process.pid) for process in self.supervisor.running(role)}
        return [m for m in self.deployment.heartbeats(role) if m.name.rpartition(":")[2] in pids]

    def is_ready(self, since=None):
        try:
            heartbeats = self.heartbeats()
        except Unavailable:
            return False
        ready = [m for m in heartbeats if not m.problems and (not since or m.seen_at > since)]
        return self.supervisor.is_complete() and len(ready) == len(self.supervisor.running())

    def catch_up(self, *roles):
        """Wait until these groups have committed all that their topics hold now."""
        wanted = [(role, topic) for role in roles for topic in INPUTS[role]]
        ends = [end for pair in wanted for _, end in self.deployment.offsets(*pair)]

        def has_passed():
            commits = [at for pair in wanted for at, _ in self.deployment.offsets(*pair)]
            return all(commit >= end for commit, end in zip(commits, ends, strict=True))

        self.wait(has_passed)

    def settle(self):
        since = datetime.now(UTC)
        self.wait(lambda: self.is_ready(since))
        self.catch_up("screen", "collect")

    def make_busy(self):
        self.traffic.burst(self.plan.burst)
        time.sleep(self.random.uniform(0, 0.15))

    def await_refusal(self):
        refused = sum(operator.refused for operator in self.operators)
        self.wait(lambda: sum(operator.refused for operator in self.operators) > refused)

    def await_change(self):
        changes = len(self.acknowledged())
        self.wait(lambda: len(self.acknowledged()) > changes)

    def acknowledged(self):
        return [change for operator in self.operators for change in operator.acknowledged]

    def require_status_to_say(self, words):
        def says_so():
            result = self.deployment.run("status", "--json", check=False)
            return result.returncode == 1 and words in result.stdout

        self.wait(says_so)
