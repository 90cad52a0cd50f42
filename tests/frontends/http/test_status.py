"""/v1/status, /metrics and the OpenAPI description."""

import json
import os
import signal

import jsonschema
from prometheus_client.parser import text_string_to_metric_families

from mhs.request import OPTION_NAMES
from mhs.settings import declared
from mhs_frontends.http.endpoints import ENDPOINTS
from mhs_frontends.http.reply import ERRORS
from mhs_frontends.http.settings import HttpSettings
from tests.support import ROOT, gone, wait_for
from tests.support.helpers import fresh

SUCCEEDED = ("mhs_transfers_total", "succeeded")


def metrics(api):
    answer = fresh(lambda: api.ask("/metrics"))
    assert answer.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    families = text_string_to_metric_families(answer.body.decode())
    return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}


def test_figures_cover_all_instances_and_frontends(make_api, origin):
    api, gate = make_api(scheduler={"instance_min": 2}), origin.gate(1000, after=400)
    for port in api.server.report().ports:
        api.server.client(port).sock.sendall(f"get: {gate.url}\n".encode())
    api.fetch(origin.url("/bytes/100"), origin.url("/status/404"))
    wait_for(lambda: [t["received"] for t in api.status()["transfers"]] == [400, 400])
    status, seen = api.status(), metrics(api)
    assert [instance["running"] for instance in status["instances"]] == [1, 1]
    assert [error["url"] for error in status["errors"]] == [origin.url("/") + "…"]
    assert all(name.startswith("mhs_") for name, *_ in seen)
    assert seen[SUCCEEDED] == seen["mhs_failures_total", "http_status"] == 1
    assert seen["mhs_instances", "serving"] == seen[("mhs_running_transfers",)] == 2


def test_counters_outlive_their_instances(make_api, origin):
    api = make_api()
    for count, end in enumerate([lambda _: api.server.reload(), _kill], 1):
        api.fetch(origin.url(), origin.url("/status/500"))
        before, [instance] = metrics(api), api.status()["instances"]
        end(instance["pid"])
        wait_for(lambda pid=instance["pid"]: gone(pid) and pid not in api.server.report().pids)
        after = metrics(api)
        assert after[SUCCEEDED] == count
        assert all(after[key] >= before[key] for key in before if key[0].endswith("_total"))
    assert after["mhs_instance_events_total", "retired"] == 1
    assert after["mhs_instance_events_total", "lost"] == 1


def _kill(pid):
    os.kill(pid, signal.SIGKILL)


def test_the_description_matches_what_is_served(api, origin):
    description, gate = api.ask("/openapi.json").json, origin.gate()
    schemas = description["components"]["schemas"]
    assert description["paths"].keys() == ENDPOINTS.keys()
    assert schemas["Request"]["properties"].keys() >= set(OPTION_NAMES)

    def check(name, value):
        schema = schemas[name] | {"components": description["components"]}
        jsonschema.Draft202012Validator(schema).validate(value)
        assert value.keys() <= schema["properties"].keys()

    entries = [
        origin.url("/status/404"),
        {"url": origin.url("/bytes/50"), "id": "a", "headers": [["A", "1"]]},
        {"first": [origin.url(), {"url": origin.url()}], "hedge": 1},
    ]
    check("Fetch", {"urls": entries, "timeout": 5, "per_origin": 2})
    for result in api.fetch(*entries, timeout=5, per_origin=2):
        check("Result", result)
    check("Error", api.ask("/nothing").json)
    with api.open("/v1/fetch", {"urls": [{"url": gate.url, "progress": True}]}) as response:
        check("Progress", json.loads(response.readline()))
        check("Status", api.status())


def test_the_manual_names_everything(api, origin):
    manual = (ROOT / "docs/http.md").read_text(encoding="utf-8")
    names = [*declared(HttpSettings), *ERRORS.values(), *api.fetch(origin.url())[0], *api.status()]
    names += [name for name, *_ in metrics(api)]
    assert [name for name in names if f"`{name}`" not in manual] == []
    assert [path for path in ENDPOINTS if f" {path}`" not in manual] == []


def test_a_frozen_scheduler_fails_the_health_check_and_the_status(make_api, origin):
    api = make_api()
    os.kill(api.server.pid, signal.SIGSTOP)
    for path in "/healthz", "/metrics", "/v1/status":
        answer = api.ask(path)
        assert (answer.status, answer.json["message"]) == (503, "the scheduler does not answer")
    assert api.fetch(origin.url())[0]["ok"]
    os.kill(api.server.pid, signal.SIGCONT)
    wait_for(lambda: api.ask("/healthz").status == 200)
    assert api.status()["events"]["lost"] == 0
