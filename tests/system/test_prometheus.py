"""The metrics, the rules and the dashboard, against a real Prometheus."""

import json
import os
import re
import subprocess
from pathlib import Path

import yaml

from support.processes import BIN, ROOT, eventually
from support.prometheus import Prometheus, tool
from support.python import start_python

GOLDEN = Path(__file__).with_name("scrape.golden")


def run_everything(rig):
    daemon = rig.daemon()
    scenarios = {"steps": {"nan_at": 3}, "totals": {}, "checks": {}, "spans": {"n": 1}}
    for rank, (scenario, options) in enumerate(scenarios.items()):
        rig.producer(scenario, env={"GPULOG_APP": "golden", "RANK": rank, "SLURM_JOB_ID": 1}, **options).wait()
        daemon.settle()
    return daemon


def test_prometheus_answers_with_the_values_written(host):
    daemon = host.daemon()
    host.producer("steps", n=7, env={"GPULOG_APP": 'a "b" \\ \nc\udcff'}).wait()
    prometheus = Prometheus(host, [daemon])
    ((labels, value),) = eventually(lambda: prometheus.query('gpulog_value{field="half"}'))
    assert (labels["app"], labels["kernel"], labels["job"], value) == ('a "b" \\ \nc\ufffd', "solve", "gpulog", 3.5)
    assert prometheus.query('gpulog_values_sum{field="low"} / gpulog_values_count')[0][1] == 4


def test_promtool_finds_nothing_wrong_and_the_names_are_the_golden_ones(host):
    scrape = run_everything(host).scrape()
    checked = subprocess.run([tool("promtool"), "check", "metrics"], input=scrape.text, text=True, capture_output=True)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")

    shapes = {f"{name}{{{','.join(sorted(labels))}}}" for name, labels, _ in scrape.all}
    actual = "".join(f"{line}\n" for line in sorted({*re.findall(r"^# TYPE .*", scrape.text, re.MULTILINE), *shapes}))
    if os.environ.get("UPDATE_GOLDEN"):
        GOLDEN.write_text(actual)
    assert actual == GOLDEN.read_text()
    manual = (ROOT / "docs/metrics.md").read_text()
    assert [name for name in re.findall(r"^# TYPE (\S+)", scrape.text, re.MULTILINE) if f"`{name}`" not in manual] == []


def test_the_shipped_rules_pass_their_own_cases():
    folder = ROOT / "config/prometheus"
    for command in (["check", "config", "prometheus.yml"], ["test", "rules", "alerts_test.yml"]):
        result = subprocess.run([tool("promtool"), *command], cwd=folder, text=True, capture_output=True)
        assert result.returncode == 0, result.stdout + result.stderr
    alerts = re.findall(r"- alert: (\w+)", (folder / "alerts.yml").read_text())
    assert set(alerts) == set(re.findall(r"alertname: (\w+)\n", (folder / "alerts_test.yml").read_text()))


def test_on_four_nodes_the_alerts_name_the_stalled_rank_and_the_nan_and_the_dashboard_has_data(host):
    nodes = []
    for rank, fault in enumerate([[], ["--fault", "hang"], [], []]):
        socket = host.path / f"node{rank}.sock"
        nodes.append(host.daemon('stall_after = "2s"', arguments=["--socket", socket, "--log-file", "none"], log=False))
        job = {"GPULOG_SOCKET": socket, "RANK": rank, "SLURM_JOB_ID": 5, "GPULOG_APP": "train"}
        if fault:
            host.demo(*fault, env=job)
        else:
            host.producer("steps", n=10**6, nap_every=1, nap_us=20000, nan_at=50 if rank == 2 else 0, env=job)
    prometheus = Prometheus(host, nodes)

    def alerts():
        return {(labels["alertname"], labels["instance"], labels["rank"]) for labels, _ in prometheus.query("ALERTS")}

    expected = {
        ("GpulogJobStalled", "node1", "1"),
        ("GpulogRankBehind", "node1", "1"),
        ("GpulogNonFiniteValues", "node2", "2"),
    }
    eventually(lambda: alerts() >= expected)
    assert alerts() == expected

    dashboard = json.loads((ROOT / "config/grafana/gpulog.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    for variable in dashboard["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        queries.append(f"count by ({label}) ({series}) unless count by ({label}) (gpulog_build_info)")
    for query in queries:
        expression = re.sub(r"\$\w+", ".*", query.replace("$__rate_interval", "1m"))
        assert eventually(lambda expression=expression: prometheus.query(expression)), expression


def test_of_ranks_that_meet_at_a_barrier_the_slow_one_is_named_and_then_the_one_that_hangs(host):
    daemon = host.daemon('stall_after = "500ms"\nstep_stall_after = "1s"')
    script = """
        import multiprocessing, os, time
        def train(rank, barrier):
            os.environ.update(RANK=str(rank), SLURM_JOB_ID="5")
            while True:
                gpulog.step()
                with gpulog.timer("work"):
                    time.sleep(1000 if rank == 2 and os.path.exists("hang") else 0.1 if rank == 1 else 0.02)
                barrier.wait()
        forks = multiprocessing.get_context("fork")
        barrier = forks.Barrier(4)
        for rank in range(4):
            forks.Process(target=train, args=(rank, barrier)).start()
    """
    start_python(host, script)
    prometheus = Prometheus(host, [daemon])

    def ranks(expression):
        return [labels["rank"] for labels, _ in prometheus.query(expression)]

    eventually(lambda: ranks('ALERTS{alertname="GpulogRankStraggling"}') == ["1"])
    (host.path / "hang").touch()
    eventually(lambda: len(ranks('ALERTS{alertname="GpulogJobStalled"}')) == 4)
    eventually(lambda: ranks('ALERTS{alertname="GpulogRankBehind"}') == ["2"])
    assert re.findall(r"rank (\d) is behind: others have finished their work", host.tool("status").wait().out) == ["2"]


def test_the_daemonsets_command_and_configuration_work_and_its_job_is_labelled(host):
    folder = ROOT / "config/kubernetes"
    config, daemonset = yaml.safe_load_all((folder / "daemonset.yaml").read_text())
    (container,) = daemonset["spec"]["template"]["spec"]["containers"]
    assert "nvidia.com/gpu" not in str(container["resources"])
    assert [
        volume["hostPath"]["path"]
        for volume in daemonset["spec"]["template"]["spec"]["volumes"]
        if "hostPath" in volume
    ] == ["/run/gpulog"]
    monitor = yaml.safe_load((folder / "podmonitor.yaml").read_text())["spec"]
    assert monitor["selector"] == daemonset["spec"]["selector"]
    assert monitor["podMetricsEndpoints"][0]["port"] == container["ports"][0]["name"]

    listen = container["command"][-1].replace("$(POD_IP)", "127.0.0.1").replace("19410", "0")
    daemon = host.daemon(
        config["data"]["gpulogd.toml"].replace("/run/", f"{host.path}/"), arguments=["--listen", listen]
    )
    (job,) = yaml.safe_load((folder / "job.yaml").read_text())["spec"]["template"]["spec"]["containers"]
    environment = {each["name"]: each.get("value", "1").replace("$(JOB_NAME)", "demo-job") for each in job["env"]}
    host.start(BIN / job["command"][0], *job["command"][1:], "--cpu", env=environment)
    eventually(lambda: daemon.scrape().samples("gpulog_step", k8s_pod="1", k8s_namespace="1", rank="1", run="demo-job"))
