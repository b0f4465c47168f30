"""An operator's ways in, without the cost of a process: the command line and the API."""

import json
import socket
import threading
from contextlib import contextmanager
from datetime import timedelta

import httpx
import numpy as np
import polars as pl
import uvicorn
from typer.testing import CliRunner

from fraudgate.policy.decider import Decider
from fraudgate.policy.segments import join_segment
from fraudgate.synthetic import START
from fraudgate_stream.archive.archive import Archive
from fraudgate_stream.cli.main import app
from fraudgate_stream.console.app import server_config
from fraudgate_stream.console.routes import Installation
from fraudgate_stream.operations.tokens import Tokens


class CommandLine:
    """Users' mistakes come out as `FraudgateError`."""

    def __init__(self, deployment):
        self._config = deployment.config

    def run(self, *arguments):
        arguments = [*map(str, arguments), "--config", str(self._config)]
        return CliRunner().invoke(app, arguments, catch_exceptions=False)

    def text(self, *arguments):
        result = self.run(*arguments)
        assert result.exit_code == 0, result.output
        return result.stdout

    def json(self, *arguments):
        return json.loads(self.text(*arguments, "--json"))


class Api(httpx.Client):
    """Calls as the operator "night-shift". `self.viewer` holds a viewer's headers."""

    def __init__(self, url, tokens):
        self.token = tokens.create("night-shift", "operator")
        self.viewer_token = tokens.create("wallboard", "viewer")
        self.viewer = {"Authorization": f"Bearer {self.viewer_token}"}
        headers = {"Authorization": f"Bearer {self.token}"}
        super().__init__(base_url=url, headers=headers, timeout=120, trust_env=False)

    def read(self, path, **query):
        return self.get(f"/api/{path}", params=query).raise_for_status().json()

    def change(self, kind, **body):
        return self.post("/api/changes", json={"kind": kind, **body})

    def preview(self, kind, **body):
        return self.post("/api/preview", json={"kind": kind, **body})


@contextmanager
def served_api(deployment):
    deployment.configure(console={"tokens_path": deployment.folder / "tokens"})
    server = uvicorn.Server(server_config(Installation(deployment.settings)))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            with Api(url, Tokens(deployment.settings)) as api:
                yield api
        finally:
            server.should_exit = True
            thread.join()


def fill_archive(settings, policy, values, rows=20_000, days=20, seed=0):
    """Archive simulated traffic with honest scores, and the fraud reports that are in by its end.

    The first values are the commonest. Returns the decisions.
    """
    random = np.random.default_rng(seed)
    shares = 1 / np.arange(1, len(values) + 1)
    segments = random.choice(values, rows, p=shares / shares.sum()).tolist()
    scores = 1 / (1 + np.exp(-random.normal(-4.5, 1.7, rows)))
    amounts = random.lognormal(4, 1.3, rows).round(2)
    times = [START + timedelta(days=day) for day in np.sort(random.uniform(0, days, rows))]
    decided = Decider(policy).decide(scores, amounts, segments, START)
    bands = [policy.segmentation.bands[band] for band in decided.band]
    decisions = pl.DataFrame(
        {
            "id": [f"past-{row}" for row in range(rows)],
            "time": times,
            "amount": amounts,
            "segment": list(map(join_segment, segments, bands)),
            "fraud_probability": scores,
            "threshold": decided.threshold,
            "is_fraud": decided.blocked,
            "action": np.where(decided.blocked, "block", "allow"),
        }
    ).with_columns(
        enforced=True,
        policy_version=pl.lit(policy.version, pl.Int64),
        model=pl.lit(policy.model, pl.String),
        decided_at=pl.col("time"),
    )
    delay = pl.duration(hours=pl.lit(pl.Series((240 * random.lognormal(0, 1, rows)).astype(int))))
    labels = (
        decisions.with_columns(label_time=pl.col("time") + delay)
        .filter((random.random(rows) < scores) & ~decided.blocked)
        .filter(pl.col("label_time") < times[-1])
        .select("id", is_fraud=True, label_time="label_time", source=pl.lit("bank"), final=False)
    )
    archive = Archive(settings.archive)
    archive.create()
    archive.add_decisions(decisions)
    archive.add_labels(labels)
    return decisions.with_columns(reported=pl.col("id").is_in(labels["id"].implode()))
