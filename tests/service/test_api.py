import json
import re
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from fraudgate_stream.console.app import MAX_BODY_BYTES
from fraudgate_stream.policy_store.policies import PolicyStore
from testbed.operator import CommandLine, fill_archive, served_api

CHANGES = [
    {"kind": "set", "segment": "travel", "threshold": 0.1, "reason": "attack"},
    {"kind": "clear", "segment": "fuel"},
    {"kind": "publish", "thresholds": {"threshold": 0.3}},
    {"kind": "costs", "costs": {"cost_fp": 9}},
    {"kind": "rule", "name": "bin", "when": "bin = '499999'", "action": "block", "reason": "x"},
    {"kind": "remove_rule", "name": "bin"},
    {"kind": "enforce", "enforced": False},
    {"kind": "rollback", "version": 1},
    {"kind": "resume"},
]


@pytest.fixture
def api(deployment):
    deployment.configure(fields={"segment": "category"})
    deployment.publish(
        default=0.5,
        thresholds={"travel/*": 0.3},
        overrides={"fuel/*": {"threshold": 0.2}},
        paused=True,
    )
    with served_api(deployment) as api:
        yield api


def routes(api):
    for path, methods in httpx.get(api.base_url.join("/openapi.json")).json()["paths"].items():
        yield from ((method.upper(), re.sub("{.*}", "night-shift", path)) for method in methods)


def everything_stored(deployment):
    client = PolicyStore(deployment.settings).client
    return (
        {key: client.dump(key) for key in client.keys()},  # noqa: SIM118
        {key: deployment.offsets("resend", key) for key in deployment.settings.topics_in_use},
        {file: file.read_bytes() for file in deployment.settings.console.tokens_path.iterdir()},
    )


def test_no_route_changes_anything_without_an_operators_token(api, deployment):
    deployment.send("dead_letters", [{}])
    revoked = api.post("/api/tokens", json={"name": "old", "role": "operator"}).json()["token"]
    api.delete("/api/tokens/old").raise_for_status()
    strangers = ["", "Bearer", "Bearer fg_wrong", f"Bearer {revoked}", f"Basic {api.token}"]
    decider = api.post("/api/tokens", json={"name": "shop", "role": "decider"}).json()["token"]
    before = everything_stored(deployment)
    guarded = [route for route in routes(api) if route[1] not in ("/healthz", "/readyz")]
    assert {method for method, _ in guarded} == {"GET", "POST", "DELETE"}

    for method, path in guarded:
        for header in strangers:
            answer = api.request(method, path, json=CHANGES[0], headers={"Authorization": header})
            assert answer.status_code == 401, (method, path)
        answer = api.request(method, path, headers={"Authorization": f"Bearer {decider}"})
        assert answer.status_code == 403, (method, path)
        for body in CHANGES if method == "POST" else [None]:
            answer = api.request(method, path, json=body, headers=api.viewer)
            is_open = (method == "GET" and path != "/api/tokens") or path == "/api/preview"
            assert answer.status_code in ((200, 422) if is_open else (403,)), (method, path)

    assert everything_stored(deployment) == before


def test_every_kind_of_change_can_be_previewed_and_bears_the_tokens_name(api):
    for version, change in enumerate(CHANGES, 2):
        preview = api.post("/api/preview", json=change, headers=api.viewer).json()
        published = api.post("/api/changes", json=change).json()
        assert (preview["version"], published["version"]) == (None, version)
        assert preview["difference"] == published["difference"]

    assert {version["author"] for version in api.read("history", limit=len(CHANGES))} == {
        "night-shift"
    }


def test_concurrent_edits_lose_no_update(api):
    def edit(number):
        return api.change("set", segment=f"shop-{number}", threshold=0.1, reason="x", new=True)

    with ThreadPoolExecutor(8) as pool:
        versions = [answer.json()["version"] for answer in pool.map(edit, range(16))]

    assert sorted(versions) == list(range(2, 18))
    assert api.read("policy")["overrides"].keys() == {"fuel/*", *(f"shop-{n}/*" for n in range(16))}
    for number, version in enumerate(versions):
        (amendment,) = api.read("diff", new=version)["amendments"]
        assert amendment["name"] == f"override shop-{number}/*"


def test_of_edits_based_on_one_version_exactly_one_wins(api):
    def edit(threshold):
        return api.change("set", segment="travel", threshold=threshold, reason="x", based_on=1)

    thresholds = [number / 100 for number in range(1, 9)]
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(edit, thresholds))

    statuses = [answer.status_code for answer in answers]
    assert sorted(statuses) == [200] + [409] * 7
    winner = thresholds[statuses.index(200)]
    assert api.read("policy")["overrides"]["travel/*"]["threshold"] == winner
    assert f"travel/0-10: 0.300 -> {winner}" in answers[statuses.index(409)].json()["error"]


def test_bad_bodies_get_a_clear_refusal(api):
    def post(content):
        headers = {"Content-Type": "application/json"}
        return api.post("/api/changes", content=content, headers=headers)

    for threshold in (float("nan"), 1.5, -1, "0.1", True):
        answer = post(json.dumps(CHANGES[0] | {"threshold": threshold}))
        assert answer.status_code == 422
        assert "threshold" in answer.json()["error"]
    for content in (
        "{",
        "[" * 100_000,
        '{"kind": "set", "segment": "travel", "reason": "no threshold"}',
        json.dumps(CHANGES[0] | {"reason": "\ud800"}),
        json.dumps({"kind": "publish", "thresholds": {"format": 1, "default": 7}}),
        json.dumps({"kind": "model", "thresholds": {"format": 1, "default": 0, "model": "../m"}}),
    ):
        assert post(content).status_code in (400, 422), content[:80]
    assert post(" " * (MAX_BODY_BYTES + 1)).status_code == 413
    assert api.read("policy")["version"] == 1


def test_an_operator_can_sign_in_and_restore_after_redis_is_lost(api, redis_server):
    redis_server.stop()
    assert api.read("me")["name"] == "night-shift"
    assert "cannot use Redis" in api.read("status")["problems"][0]
    assert api.post("/api/changes", json=CHANGES[0]).status_code == 503

    redis_server.start()
    assert api.read("status")["needs_restore"]
    assert api.post("/api/restore").json()["version"] == 1
    assert api.post("/api/changes", json=CHANGES[0]).json()["version"] == 2


def test_tokens_are_kept_only_as_hashes(api, deployment):
    cli = CommandLine(deployment)
    made = cli.json("tokens", "create", "risk-team")
    headers = {"Authorization": f"Bearer {made['token']}"}

    assert api.get("/api/me", headers=headers).json()["role"] == "viewer"
    assert made["link"].endswith(f"/#token={made['token']}")
    assert made["token"] not in repr(everything_stored(deployment)) + cli.text("tokens", "list")
    for name in ("risk-team", "../outside", "recalibrate", ""):
        assert api.post("/api/tokens", json={"name": name}).status_code == 422
    cli.text("tokens", "revoke", "risk-team")
    assert api.get("/api/me", headers=headers).status_code == 401


def test_the_watched_figures_add_up_to_the_archive(api, deployment):
    policy = PolicyStore(deployment.settings).current()
    past = fill_archive(deployment.settings, policy, ["travel", "a/b"])

    daily = api.read("trends")["daily"]
    segments = api.read("segments")
    detail = api.read("segments/detail", segment="a/b/*")

    assert sum(day["flagged"] for day in daily) == past["is_fraud"].sum()
    assert sum(s["per_day"] for s in segments) == pytest.approx(len(past) / len(daily))
    assert len(detail["daily"]) == len(daily)
    assert detail["curve"]["flag_rate"] == sorted(detail["curve"]["flag_rate"], reverse=True)
