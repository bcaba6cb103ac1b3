"""The alert rules, run by promtool on a healthy installation with one thing changed."""

import re
import subprocess

import pytest
import yaml

from tests.monitoring.manifests import FOLDER, RULES, promtool
from tests.test_docs import ROOT, find_command

GATEWAY = 'namespace="n", job="audition-gateway", instance="g"'
SERVICE = 'namespace="n", job="audition-services", instance="s", pod="p"'
MODEL = f'{SERVICE}, submission_id="m_v1"'
CHAT = f'{MODEL}, route="/chat"'

GATEWAY_UP, SERVICE_UP = f"up{{{GATEWAY}}}", f"up{{{SERVICE}}}"
INFO = f'audition_service_info{{{SERVICE}, submission_id="m_v1"}}'
DEPLOYED = f'audition_submissions{{{GATEWAY}, status="deployed"}}'
RECONCILED = f"audition_reconciled_timestamp_seconds{{{GATEWAY}}}"
OVERLOADS = f"audition_service_overloads_total{{{MODEL}}}"
PARKED = f"audition_parked_submissions{{{GATEWAY}}}"


def requests(route, status):
    return f'audition_gateway_requests_total{{{GATEWAY}, route="{route}", status="{status}"}}'


def chats(status):
    return f'audition_service_requests_total{{{CHAT}, status="{status}"}}'


def within(seconds):
    return f'audition_service_request_seconds_bucket{{{CHAT}, le="{seconds}"}}'


def failures(kind, code):
    return f'audition_recent_failures{{{GATEWAY}, kind="{kind}", code="{code}"}}'


def wait(status):
    return f'audition_longest_wait_seconds{{{GATEWAY}, status="{status}"}}'


# A sample a minute, judged after an hour: `0+100x60` is a counter that gains 100 a minute.
HEALTHY = {
    GATEWAY_UP: "1x60",
    SERVICE_UP: "1x60",
    INFO: "1x60",
    DEPLOYED: "1x60",
    PARKED: "0x60",
    RECONCILED: "0+60x60",
    OVERLOADS: "0x60",
    requests("/battles", 201): "0+100x60",
    chats(200): "0+100x60",
    **{within(seconds): "0+100x60" for seconds in ("20.0", "60.0", "+Inf")},
    wait("pending"): "0x60",
    wait("tearing_down"): "0x60",
}
GONE = "1x20 stale"
FIRING = {
    "the gateway does not answer": ("GatewayDown", {GATEWAY_UP: "1x50 0x9"}),
    "the gateway's pod has gone": ("GatewayDown", {GATEWAY_UP: GONE}),
    "the gateway's pod has gone, beside another installation's": (
        "GatewayDown",
        {GATEWAY_UP: GONE, 'up{namespace="other", job="audition-gateway"}': "1x60"},
    ),
    "the gateway was never seen": ("GatewayDown", {GATEWAY_UP: "_x60"}),
    "a tenth of requests fail": ("GatewayErrors", {requests("/battles", 503): "0+11x60"}),
    "a service does not answer": ("ServiceDown", {SERVICE_UP: "1x45 0x14", INFO: "1x45 stale"}),
    "the only service has gone": ("ServiceMissing", {SERVICE_UP: GONE, INFO: GONE}),
    "two replicas do not stand for two models": (
        "ServiceMissing",
        {DEPLOYED: "2x60", INFO.replace('"s"', '"t"'): "1x60"},
    ),
    "a tenth of chats fail": ("ServiceErrors", {chats(500): "0+11x60"}),
    "a tenth of one variant's chats fail, beside a busy one": (
        "ServiceErrors",
        {chats(500): "0+11x60", chats(200).replace("m_v1", "m_v2"): "0+9000x60"},
    ),
    "users are turned away": ("ServiceOverloaded", {chats(429): "0+11x60", OVERLOADS: "0+11x60"}),
    "a tenth of chats are slow": ("ServiceSlow", {within("20.0"): "0+90x60"}),
    "an image is missing": ("DeploysFailing", {failures("platform", "image_pull_failed"): "1x60"}),
    "reconcile has given up": ("DeploysFailing", {failures("permanent", "service_died"): "1x60"}),
    "a deploy waits for six hours": ("DeployStuck", {wait("pending"): "18000+60x60"}),
    "a teardown takes two hours": ("TeardownStuck", {wait("tearing_down"): "3600+60x60"}),
    "reconcile stops": ("ReconcileStopped", {RECONCILED: "0+60x20 1200x39"}),
}
QUIET = {
    "all is well": {},
    "nothing is deployed": {DEPLOYED: "0x60", SERVICE_UP: GONE, INFO: GONE},
    "the other models are parked": {DEPLOYED: "9x60", PARKED: "8x60"},
    "two models share a service": {DEPLOYED: "2x60", INFO.replace("m_v1", "m_v2"): "1x60"},
    "nobody chats": {name: "7x60" for name, values in HEALTHY.items() if values == "0+100x60"},
    "the gateway restarts": {GATEWAY_UP: "1x57 0x2"},
    "one of two gateways is down": {GATEWAY_UP.replace('"g"', '"h"'): "0x60"},
    "a service is being replaced": {SERVICE_UP: "1x45 stale", INFO: "1x45 stale"},
    "a few requests fail": {requests("/battles", 503): "0+2x60", chats(500): "0+2x60"},
    "callers make mistakes": {requests("/battles", 422): "0+500x60", chats(422): "0+500x60"},
    "a probe fails": {requests("/ready", 503): "0+50x60"},
    "an evaluation gives way to users": {chats(429): "0+50x60"},
    "a few chats are slow": {within("20.0"): "0+98x60"},
    "submitters send bad models": {
        failures("refused", "repo_not_found"): "9x60",
        failures("permanent", "quality_too_low"): "9x60",
    },
    "a conversion takes four hours": {wait("pending"): "10800+60x60"},
    "reconcile misses two turns": {RECONCILED: "0+60x45 2700x14"},
}


@pytest.fixture(scope="module")
def plain_rules(tmp_path_factory):
    """The plain rules file, made by the command that the docs give."""
    page = (ROOT / "docs/how-to/monitor.md").read_text()
    (command,) = re.findall(r"^(sed .*) >", page, re.MULTILINE)
    path = tmp_path_factory.mktemp("rules") / "audition-rules.yaml"
    path.write_bytes(subprocess.check_output(command, shell=True, cwd=ROOT))
    return path


def run_rules(rules, changes, **expected):
    series = [{"series": name, "values": values} for name, values in (HEALTHY | changes).items()]
    test = {"interval": "1m", "input_series": series, **expected}
    file = rules.with_name("test.yaml")
    file.write_text(yaml.safe_dump({"rule_files": [rules.name], "tests": [test]}))
    promtool("test", "rules", file)


def firing(*alerts):
    samples = [{"labels": f'{{alertname="Audition{name}"}}', "value": 1} for name in alerts]
    query = 'count by (alertname) (ALERTS{alertstate="firing"})'
    return [{"expr": query, "eval_time": "1h", "exp_samples": samples}]


@pytest.mark.services
def test_promtool_accepts_the_rules(plain_rules):
    assert f"SUCCESS: {len(RULES)} rules" in promtool("check", "rules", plain_rules)


@pytest.mark.services
@pytest.mark.parametrize("case", FIRING)
def test_a_fault_fires_its_own_alert_and_no_other(plain_rules, case):
    alert, changes = FIRING[case]
    run_rules(plain_rules, changes, promql_expr_test=firing(alert))


@pytest.mark.services
@pytest.mark.parametrize("case", QUIET)
def test_ordinary_weather_fires_nothing(plain_rules, case):
    run_rules(plain_rules, QUIET[case], promql_expr_test=firing())


@pytest.mark.services
def test_a_summary_names_the_model_and_the_fix(plain_rules):
    summary = (
        "20% of the chats with m_v1 fail. Read its pod's log, then run `audition redeploy m_v1`."
    )
    labels = {"namespace": "n", "submission_id": "m_v1", "severity": "warning"}
    alerts = [{"exp_labels": labels, "exp_annotations": {"summary": summary}}]
    test = {"eval_time": "1h", "alertname": "AuditionServiceErrors", "exp_alerts": alerts}
    run_rules(plain_rules, {chats(500): "0+25x60"}, alert_rule_test=[test])


def test_every_alert_has_a_firing_case_and_a_row_in_the_docs():
    names = {rule["alert"] for rule in RULES}
    assert names == {f"Audition{alert}" for alert, _ in FIRING.values()}
    page = (ROOT / "docs/how-to/monitor.md").read_text()
    assert names == set(re.findall(r"`(Audition\w+)`", page))


def test_the_commands_and_error_codes_in_the_rules_exist():
    summaries = " ".join(rule["annotations"]["summary"] for rule in RULES)
    for line in re.findall(r"`(audition [^`]+)`", summaries):
        command, words = find_command(line)
        options = {name for each in command.params for name in each.opts}
        assert {word for word in words if word.startswith("--")} <= options, line
    (codes,) = re.findall(r'code=~"(.*?)"', (FOLDER / "rules.yaml").read_text())
    errors = (ROOT / "docs/reference/errors.md").read_text()
    assert [code for code in codes.split("|") if f"| `{code}` |" not in errors] == []
