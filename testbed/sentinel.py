"""Two Redis servers, a primary and its replica, and three Sentinels that watch them."""

from contextlib import ExitStack, suppress
from pathlib import Path

import redis

from fraudgate_stream.demo.redis_server import RedisServer
from testbed.deployment import wait_until

SERVICE = "Payments"
DOWN_AFTER_MS = 3000


class SentinelGroup:
    def __init__(self, folder, password):
        self._password = password
        self.url = f"redis://:{password}@unused/0"
        secured = f"requirepass {password}\n"
        data = f"{secured}masterauth {password}\nappendonly yes\nrepl-diskless-sync-delay 0\n"
        first = _server(Path(folder, "first"), data)
        second = _server(Path(folder, "second"), f"{data}replicaof 127.0.0.1 {first.port}\n")
        watching = (
            f"{secured}sentinel monitor {SERVICE} 127.0.0.1 {first.port} 2\n"
            f"sentinel auth-pass {SERVICE} {password}\n"
            f"sentinel down-after-milliseconds {SERVICE} {DOWN_AFTER_MS}\n"
            f"sentinel failover-timeout {SERVICE} 10000\n"
        )
        self.servers = [first, second]
        self.sentinels = [_server(Path(folder, f"s{n}"), watching, "--sentinel") for n in range(3)]

    def redis_settings(self):
        """The `[redis]` keys."""
        return {
            "url": self.url,
            "sentinels": ",".join(f"127.0.0.1:{server.port}" for server in self.sentinels),
            "sentinel_service": SERVICE,
            "sentinel_password": self._password,
        }

    def primary(self):
        _, port = self._ask(self.sentinels[0], "SENTINEL", "GET-MASTER-ADDR-BY-NAME", SERVICE)
        return next(server for server in self.servers if server.port == int(port))

    def fail_over(self):
        """Promote the replica while the primary lives, as before maintenance."""
        old = self.primary()

        def is_accepted():
            with suppress(redis.ResponseError):  # until the Sentinel trusts the replica
                return self._ask(self.sentinels[0], "SENTINEL", "FAILOVER", SERVICE)

        wait_until(is_accepted, interval=0.2)
        wait_until(lambda: self.primary() is not old)

    def await_replica(self):
        """Wait until a failover could succeed."""

        def is_known_to(sentinel):
            with redis.Redis(
                port=sentinel.port, host="127.0.0.1", password=self._password
            ) as client:
                replicas = client.sentinel_slaves(SERVICE)
                peers = client.sentinel_master(SERVICE)["num-other-sentinels"]
            return peers == 2 and any(
                replica.get("master-link-status") == "ok" and not replica["is_sdown"]
                for replica in replicas
            )

        wait_until(lambda: all(map(is_known_to, self.sentinels)), timeout=120, interval=0.2)

    def _ask(self, server, *command):
        with redis.Redis("127.0.0.1", server.port, password=self._password) as client:
            return client.execute_command(*command)

    def __enter__(self):
        with ExitStack() as stack:
            for server in self.servers:
                stack.enter_context(server)
            # A Sentinel that starts sooner would not look for the replica again for ten seconds.
            wait_until(lambda: self._ask(self.servers[1], "INFO")["master_link_status"] == "up")
            for server in self.sentinels:
                stack.enter_context(server)
            self._running = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._running.close()


def _server(folder, config, *options):
    """Sentinels rewrite the file, so a server that restarts keeps its role."""
    folder.mkdir(parents=True)
    (folder / "redis.conf").write_text(config)
    return RedisServer(folder, options, config=folder / "redis.conf")
