"""Each alert, as Prometheus evaluates it. The drill checks that the series which they name exist."""

import shutil
import subprocess

import pytest
import yaml

from benchmarks.cluster_nodes import CLUSTER
from tests.cluster import needs

(GROUP,) = yaml.safe_load((CLUSTER / "alerts.yaml").read_text())["groups"]
RULES = {rule["alert"]: rule for rule in GROUP["rules"]}
MODEL = 'deployment="model"'


def steady(value):
    return f"{value}+0x40"


def rising(step):
    return f"0+{step}x40"


def share(name, bad, good):
    return lambda per_mille: {f"{name}{{{bad}}}": rising(per_mille), f"{name}{{{good}}}": rising(1000 - per_mille)}


def histogram(name, labels, bound):
    def series(per_mille_over):
        counts = {bound: 1000 - per_mille_over, 2 * bound: 1000, "+Inf": 1000}
        return {f'{name}_bucket{{{labels}, le="{le}"}}': rising(count) for le, count in counts.items()}

    return series


# Its series for a given value, a value that is fine, one that is not, and the labels that it then carries.
CASES = {
    "GrammargateUnreachable": (lambda up: {'up{job="grammargate"}': steady(up)}, 1, 0, {"job": "grammargate"}),
    "GrammargateTierDown": (lambda up: {f"grammargate_replicas{{{MODEL}}}": steady(up)}, 1, 0, {"deployment": "model"}),
    "GrammargateServerErrors": (
        share("grammargate_requests_total", 'route="/v1/messages", status="503"', 'route="grpc", status="429"'),
        15,
        25,
        {},
    ),
    "GrammargateRepliesViolateConstraints": (
        share("grammargate_finish_checks_total", 'outcome="constraint_violated"', 'outcome="valid"'),
        5,
        15,
        {},
    ),
    "GrammargateCompileQueueSlow": (histogram("grammargate_queue_wait_seconds", 'pool="compile"', 1), 50, 150, {}),
    "GrammargateMasksSlow": (histogram("grammargate_mask_seconds", MODEL, 0.025), 5, 15, {"deployment": "model"}),
    "GrammargateModelSaturated": (
        lambda waiting: {f"vllm:num_requests_waiting{{{MODEL}}}": steady(waiting)},
        32,
        33,
        {"deployment": "model"},
    ),
}


def promtool(folder, *words):
    done = subprocess.run([needs.tool("promtool"), *words], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_prometheus_accepts_its_config_and_the_rules(tmp_path):
    for name in ("prometheus.yaml", "alerts.yaml"):
        shutil.copy(CLUSTER / name, tmp_path)
    (tmp_path / "operator.key").write_text("key")
    promtool(tmp_path, "check", "config", "prometheus.yaml")


@pytest.mark.parametrize("alert", RULES)
def test_an_alert_fires_past_its_threshold_but_not_within_it_nor_at_once(tmp_path, alert):
    series, fine, bad, labels = CASES[alert]
    summary = RULES[alert]["annotations"]["summary"].replace("{{ $labels.deployment }}", "model")
    firing = {"exp_labels": RULES[alert]["labels"] | labels, "exp_annotations": {"summary": summary}}
    tests = [
        {
            "interval": "1m",
            "input_series": [{"series": name, "values": values} for name, values in series(value).items()],
            "alert_rule_test": [{"eval_time": when, "alertname": alert, "exp_alerts": expected}],
        }
        for value, when, expected in ((fine, "30m", []), (bad, "30s", []), (bad, "30m", [firing]))
    ]
    (tmp_path / "test.yaml").write_text(yaml.safe_dump({"rule_files": [str(CLUSTER / "alerts.yaml")], "tests": tests}))
    promtool(tmp_path, "test", "rules", "test.yaml")
