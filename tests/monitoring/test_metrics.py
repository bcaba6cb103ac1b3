"""The rules and the dashboard, on a real Prometheus that scrapes a real gateway and service."""

import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta

import httpx
import pytest
import yaml

from audition.base.errors import PlatformError
from audition.prompting.chat import ChatRequest
from audition.records import Placement
from audition.registry.tables import now, submissions
from audition.runtime import service_pod
from audition.runtime.settings import ClusterSettings
from audition.submission import Submission
from tests.monitoring.manifests import DASHBOARD, FOLDER, RULES
from tests.support.scripted import ScriptedService, spec_of
from tests.support.servers import free_port, program, running
from tests.support.stack import eventually
from tests.web.databases import on_both_databases

TOKEN = "the-scrapers"
SCRAPER = {"Authorization": f"Bearer {TOKEN}"}
CHAT = ChatRequest().model_dump(exclude_unset=True)
NO_IMAGE = PlatformError("image_pull_failed", "No image.", "Push it.").failure
MONITORS = list(yaml.safe_load_all((FOLDER / "scraping.yaml").read_text()))
PLAIN_JOBS = yaml.safe_load((FOLDER / "prometheus.yaml").read_text())["scrape_configs"]

SELECTOR = re.compile(r"\b(up|audition_\w+)\b(\{.*?\})?")
MATCHED = re.compile(r'(\w+)(?:=|!=|=~|!~)"')
GROUPED = re.compile(r"\b(?:by|on|group_left) \((.*?)\)")
SHOWN = re.compile(r"\{\{ ?(?:\$labels\.)?(\w+) ?\}\}")


@pytest.fixture(autouse=True)
def token(monkeypatch):
    monkeypatch.setenv("AUDITION_METRICS_TOKEN", TOKEN)


def register(site, name, hours_ago=0, failure=None):
    ticket = site.registry.submissions.register(Submission(model_repo=f"o/{name}"), actor="me")
    if failure:
        site.registry.submissions.fail(ticket, failure, actor="me")
    dated = submissions.update().values(status_since=now() - timedelta(hours=hours_ago))
    site.registry.database.write(dated.filter_by(id=ticket.submission_id))


def overload(site):
    """Serve a model that turns one user and one evaluation away. Returns its address."""
    service = ScriptedService("m_v1", lambda _: None, max_batch_candidates=4, max_queued_requests=0)
    endpoint, http = site.enter_context(service.serving()), site.caller()
    with ThreadPoolExecutor() as pool:
        held = pool.submit(http.post, f"{endpoint}/chat", json=CHAT)
        eventually(lambda: service.at_once)
        refused = [
            http.post(f"{endpoint}/chat", json=CHAT, headers=headers).status_code
            for headers in ({}, {"Audition-Priority": "background"})
        ]
        service.say = lambda _: "Hello"
    assert (refused, held.result().status_code) == ([429, 429], 200)
    service.say = lambda _: 1 / 0
    assert http.post(f"{endpoint}/chat", json=CHAT).status_code == 500
    return endpoint.rpartition("/")[0]


def test_the_token_reads_the_gateways_metrics_and_nothing_else(site, monkeypatch):
    http = site.caller()
    assert http.get("/metrics", headers=SCRAPER).status_code == 200
    assert http.get("/leaderboard", headers=SCRAPER).status_code == 401
    assert http.get("/metrics", headers={"Authorization": "Bearer other"}).status_code == 401
    monkeypatch.delenv("AUDITION_METRICS_TOKEN")
    assert http.get("/metrics", headers=SCRAPER).status_code == 401


@on_both_databases
def test_the_gateway_counts_recent_failures_and_waits_and_names_no_submission(site):
    for name, hours_ago in (("secret-a", 0), ("secret-b", 0.9), ("secret-c", 1.1)):
        register(site, name, hours_ago, NO_IMAGE)
    register(site, "secret-d", 2)
    register(site, "secret-e")
    text = site.caller().get("/metrics", headers=SCRAPER).text
    values = dict(line.rsplit(" ", 1) for line in text.splitlines())
    assert values['audition_recent_failures{code="image_pull_failed",kind="platform"}'] == "2.0"
    assert float(values['audition_longest_wait_seconds{status="pending"}']) // 3600 == 2
    assert values['audition_longest_wait_seconds{status="tearing_down"}'] == "0.0"
    assert (values["audition_reconciled_timestamp_seconds"], "secret" in text) == ("0.0", False)


def test_only_a_user_who_is_turned_away_counts_as_overload(site):
    text = site.caller().get(f"{overload(site)}/metrics", headers=SCRAPER).text
    assert 'audition_service_overloads_total{submission_id="m_v1"} 1.0' in text


def test_both_ways_of_scraping_find_the_pods_and_their_ports():
    gateway = next(yaml.safe_load_all((FOLDER / "../base/gateway.yaml").read_text()))
    gateway = gateway["spec"]["template"]
    cards = [{"name": "card", "memory_gb": 24}]
    images = {part: {"image": "a:1"} for part in ("flows", "convert", "services")}
    settings = ClusterSettings(gpu_classes=cards, **images)
    placement = Placement(gpu_class="card", gpu_count=1, bytes_per_gpu=1, engine_share=0.9)
    spec = spec_of(placement=placement)
    service = {
        "metadata": service_pod.metadata(spec, settings),
        "spec": service_pod.pod_spec(spec, settings),
    }
    for pod, monitor, plain in zip((gateway, service), MONITORS, PLAIN_JOBS, strict=True):
        labels = monitor["spec"]["selector"]["matchLabels"]
        (scrape,), (container,) = monitor["spec"]["podMetricsEndpoints"], pod["spec"]["containers"]
        port = scrape.get("port") or scrape["portNumber"]
        assert labels.items() <= pod["metadata"]["labels"].items()
        assert port in container["ports"][0].values()
        variables = {each["name"]: each.get("valueFrom") for each in container["env"]}
        secret = variables["AUDITION_METRICS_TOKEN"]["secretKeyRef"]
        assert scrape["authorization"]["credentials"].items() <= secret.items()

        selector = plain["kubernetes_sd_configs"][0]["selectors"][0]["label"]
        assert dict(each.split("=") for each in selector.split(",")) == labels
        assert plain["relabel_configs"][-1]["regex"] == str(port)
        assert plain["job_name"] == scrape["relabelings"][0]["replacement"]


@pytest.mark.cluster
def test_the_component_builds_in_an_overlay(tmp_path):
    example, component = (os.path.relpath(to, tmp_path) for to in (FOLDER / "../example", FOLDER))
    overlay = {"namespace": "other", "resources": [example], "components": [component]}
    (tmp_path / "kustomization.yaml").write_text(yaml.safe_dump(overlay))
    built = yaml.safe_load_all(subprocess.check_output([program("kubectl"), "kustomize", tmp_path]))
    found = {(each["kind"], each["metadata"]["name"]): each for each in built}
    assert found["PodMonitor", "audition-services"]["metadata"]["namespace"] == "other"
    assert found["PrometheusRule", "audition"]["spec"]["groups"][0]["rules"][0] == RULES[0]
    dashboard = found["ConfigMap", "audition-dashboard"]["data"]["audition.json"]
    assert dashboard == (FOLDER / "dashboard.json").read_text()


@pytest.fixture
def query(site, tmp_path):
    """Ask a Prometheus about an installation in which everything has happened once."""
    register(site, "failed", failure=NO_IMAGE)
    site.registry.facts.set("reconciled", "1")
    model, admin = site.deploy("broken", lambda _: 1 / 0), site.caller("me", "admin")
    assert admin.post(f"/models/{model}/chat", json=CHAT).status_code == 500
    assert admin.get("/leaderboard").is_success
    jobs = [
        {
            "job_name": job["job_name"],
            "authorization": {"credentials": TOKEN},
            "static_configs": [
                {"targets": [url.removeprefix("http://")], "labels": {"namespace": "n", "pod": "p"}}
            ],
        }
        for job, url in zip(PLAIN_JOBS, (site.url, overload(site)), strict=True)
    ]
    config, address = tmp_path / "prometheus.yaml", f"127.0.0.1:{free_port('127.0.0.1')}"
    config.write_text(yaml.safe_dump({"global": {"scrape_interval": "1s"}, "scrape_configs": jobs}))

    def query(expression):
        expression = expression.replace("$namespace", "n").replace("$__rate_interval", "5m")
        answer = admin.post(f"http://{address}/api/v1/query", data={"query": expression})
        return [each["metric"] for each in answer.raise_for_status().json()["data"]["result"]]

    def has_scraped_both_twice():
        with suppress(httpx.HTTPError):
            return len(query("sum_over_time(up[5m]) >= 2")) == 2

    options = [f"--config.file={config}", f"--web.listen-address={address}"]
    command = [program("prometheus"), *options]
    with running(command, tmp_path / "log", has_scraped_both_twice, cwd=tmp_path):
        yield query


def check_names(query, expression, shown):
    """Check that each selector finds series, and that these have each label that is used."""
    found = set()
    for name, matchers in SELECTOR.findall(expression):
        # Only one of an error's kind and code is needed, and the codes are checked by name.
        series = query(name + re.sub(r'code=~".*?"', "", matchers))
        assert series, name + matchers
        labels = {label for each in series for label in each}
        assert set(MATCHED.findall(matchers)) <= labels, name + matchers
        found |= labels
    grouped = {label for labels in GROUPED.findall(expression) for label in labels.split(", ")}
    assert found >= {"__name__", *grouped, *SHOWN.findall(shown)}, expression


@pytest.mark.services
def test_the_rules_and_every_panel_use_what_is_really_exported(query):
    for rule in RULES:
        query(rule["expr"])
        check_names(query, rule["expr"], rule["annotations"]["summary"])
    for target in (target for panel in DASHBOARD["panels"] for target in panel["targets"]):
        assert query(target["expr"]), target["expr"]
        check_names(query, target["expr"], target.get("legendFormat", ""))
    variable = DASHBOARD["templating"]["list"][-1]["query"]
    selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable).groups()
    assert [each[label] for each in query(selector)] == ["n"]
