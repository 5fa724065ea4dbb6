"""No container engine is needed here: the files are checked against the product itself."""

import os
import re
import subprocess
from pathlib import Path

import pytest
import yaml
from dagster._config import validate_config
from dagster._core.instance.config import dagster_instance_config
from dagster_k8s import K8sRunLauncher
from dagster_k8s.job import (
    DagsterK8sJobConfig,
    UserDefinedDagsterK8sConfig,
    construct_dagster_k8s_job,
)
from kubernetes.client import ApiClient

from trace_platform.alerts.rules import read_rules
from trace_platform.settings import PREFIX, Settings, load_settings
from trace_platform_tests.spans import post, span, trace_id

ROOT = Path(__file__).parents[2]
KUBERNETES = ROOT / "deploy/kubernetes"
COMPOSE = yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())["services"]
ALERTS = yaml.safe_load((ROOT / "deploy/prometheus/alerts.yaml").read_text())["groups"][0]["rules"]
SETTINGS = dict(line.split("=", 1) for line in (KUBERNETES / "settings.env").read_text().split())
OBJECTS = {
    (each["kind"], each["metadata"]["name"]): each
    for name in yaml.safe_load((KUBERNETES / "kustomization.yaml").read_text())["resources"]
    for each in yaml.safe_load_all((KUBERNETES / name).read_text())
}
[SERVER] = OBJECTS["Deployment", "trace-platform"]["spec"]["template"]["spec"]["containers"]
LAUNCHER = yaml.safe_load((KUBERNETES / "instance.yaml").read_text())["run_launcher"]["config"]
TOKEN = "0123456789abcdef"


def loaded(variables, monkeypatch):
    for name, value in variables.items():
        if name.startswith(PREFIX):
            assert name.removeprefix(PREFIX).lower() in Settings.model_fields
            monkeypatch.setenv(name, re.sub(r"\$\{.*?\}", TOKEN, value))
    return load_settings()


def test_compose_has_valid_settings_and_starts_nothing_before_the_gate(monkeypatch):
    assert loaded(COMPOSE["server-1"]["environment"], monkeypatch).admin_tokens
    for name in COMPOSE.keys() - {"postgres", "minio", "gate"}:
        assert COMPOSE[name]["depends_on"] == {
            "gate": {"condition": "service_completed_successfully"}
        }


def test_kubernetes_needs_no_disk_and_has_memory_for_its_settings(monkeypatch):
    assert "ersistentVolume" not in str(OBJECTS)
    assert all(each["metadata"]["labels"]["trace-platform/step"] for each in OBJECTS.values())
    settings = loaded(SETTINGS, monkeypatch)
    caches = settings.footer_cache_size + settings.range_cache_size + settings.result_cache_size
    queries = settings.max_concurrent_queries * settings.max_query_memory
    needed = (
        700e6
        + caches
        + settings.ingest_queue_size
        + queries
        + settings.max_concurrent_statements * (2 * settings.max_query_memory + 250e6)
    )
    assert needed <= int(SERVER["resources"]["limits"]["memory"].removesuffix("Gi")) * 2**30


def test_the_kubernetes_instance_is_the_usual_one_with_a_valid_launcher():
    instance, _ = dagster_instance_config(str(KUBERNETES), "instance.yaml")
    usual, _ = dagster_instance_config(str(ROOT))
    assert validate_config(
        K8sRunLauncher.config_type(), instance.pop("run_launcher")["config"]
    ).success
    assert instance | {"concurrency": None} == usual | {"concurrency": None}


def test_nothing_that_running_pods_read_changes_before_the_gate_has_passed():
    generators = yaml.safe_load((KUBERNETES / "kustomization.yaml").read_text())
    maps = {each.pop("name"): each for each in generators["configMapGenerator"]}
    steps = {
        name: each.pop("options")["labels"]["trace-platform/step"] for name, each in maps.items()
    }

    def read_by(*documents):
        return set(re.findall(r"'configMap(?:Ref)?': \{'name': '(.*?)'", str(documents)))

    gate = OBJECTS["Job", "trace-platform-gate"]
    live = read_by(*(each for each in OBJECTS.values() if each is not gate))
    live |= {LAUNCHER["instance_config_map"], *LAUNCHER["env_config_maps"]}
    assert {steps[name] for name in live} == {"release"}
    assert {steps[name] for name in read_by(gate)} == {"prepare"}
    live.remove("trace-platform-alert-rules")  # No check reads them.
    assert {name: maps[f"{name}-candidate"] for name in live} == {name: maps[name] for name in live}
    assert read_by(gate) == {f"{name}-candidate" for name in live}


def test_each_of_dagsters_pods_has_the_alert_rules_where_the_settings_say():
    rules = Path(SETTINGS["TRACE_PLATFORM_ALERT_RULES"])
    assert read_rules(KUBERNETES / rules.name) == {}
    pod = OBJECTS["Deployment", "trace-platform-dagster"]["spec"]["template"]["spec"]
    for mounts in (LAUNCHER["volume_mounts"], *(c["volumeMounts"] for c in pod["containers"])):
        assert {"name": "alert-rules", "mountPath": str(rules.parent)} in mounts


def test_run_pods_are_as_confined_as_the_servers():
    config = DagsterK8sJobConfig(job_image="image", dagster_home="/opt/dagster")
    own = UserDefinedDagsterK8sConfig(**LAUNCHER["run_k8s_config"])
    job = construct_dagster_k8s_job(config, ["run"], "run", user_defined_k8s_config=own)
    pod = ApiClient().sanitize_for_serialization(job)["spec"]["template"]["spec"]
    servers = OBJECTS["Deployment", "trace-platform"]["spec"]["template"]["spec"]
    assert pod["securityContext"] == servers["securityContext"]
    assert pod["containers"][0]["securityContext"] == SERVER["securityContext"]


def test_the_servers_command_answers_its_probes_and_has_every_metric_that_alerts(deployment):
    assert SERVER["command"] == COMPOSE["server-1"]["command"]
    assert SERVER["command"][:3] == ["trace-platform", "serve", "--host"]
    sizes = {name: value for name, value in SETTINGS.items() if "URL" not in name}
    server = deployment.serve(**sizes, TRACE_PLATFORM_ADMIN_TOKENS=TOKEN)
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        assert server.get(SERVER[probe]["httpGet"]["path"]).is_success
    server.headers["Authorization"] = f"Bearer {TOKEN}"
    post(server, [span(trace_id(1))]).raise_for_status()
    declared = set(
        re.findall(r"^(?:# TYPE )?(trace_platform_\w+)", server.get("/metrics").text, re.MULTILINE)
    )
    assert {
        name for rule in ALERTS for name in re.findall(r"trace_platform_\w+", rule["expr"])
    } <= declared


def test_every_alert_has_a_runbook_entry():
    runbook = (ROOT / "docs/operations.md").read_text()
    assert [rule["alert"] for rule in ALERTS if f"`{rule['alert']}`" not in runbook] == []


@pytest.mark.parametrize(
    ("verdict", "steps"),
    [("Complete", ["prepare", "gate", "release"]), ("Failed", ["prepare", "gate"])],
)
def test_the_rollout_releases_only_after_the_gate_passes(tmp_path, verdict, steps):
    kubectl = tmp_path / "kubectl"
    kubectl.write_text(
        "#!/bin/sh\ncase $1 in\n"
        "kustomize) echo 'image: TRACE_PLATFORM_IMAGE' ;;\n"
        'apply) echo "$(cat) $5" ;;\n'
        f"get) echo {verdict} ;;\nesac\n"
    )
    kubectl.chmod(0o755)
    path = {"PATH": f"{tmp_path}{os.pathsep}{os.defpath}"}
    done = subprocess.run(
        [KUBERNETES / "rollout.sh", "a/b:1"], env=path, capture_output=True, text=True
    )
    assert done.stdout.splitlines() == [
        f"image: a/b:1 trace-platform/step={step}" for step in steps
    ]
    assert done.returncode == (verdict == "Failed")
