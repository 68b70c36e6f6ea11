"""The shipped units, under a real systemd that is PID 1 of private namespaces."""

import contextlib
import os
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from support.fake_producer import FakeProducer
from support.processes import BIN, BUILD, ROOT, eventually, read_lines

UNITS = ["gpulogd.service", "gpulogd.socket", "gpulogd-control.socket"]
OWNER = 60010
BOOT = """
mount --bind {path}/run /run; mount --bind {path}/log /var/log
mount -t tmpfs none /sys/fs/cgroup; mount -t cgroup2 none /sys/fs/cgroup
cp -r {path}/units /run/units; mount -t tmpfs none /tmp; mount -t tmpfs none /var/tmp
export container=other SYSTEMD_UNIT_PATH=/run/units SYSTEMD_GENERATOR_PATH= SYSTEMD_ENVIRONMENT_GENERATOR_PATH=
exec /lib/systemd/systemd --system --unit=gpulogd.socket --log-target=null --show-status=no
"""


def copy_units(path, program):
    """Only the paths change."""
    (path / "units").mkdir()
    for unit in UNITS:
        text = (ROOT / "systemd" / unit).read_text()
        (path / "units" / unit).write_text(text.replace("/usr/bin/gpulogd", program).replace("/etc/gpulog/", "/run/"))


class Machine:
    def __init__(self, rig, cgroup):
        self.rig, path = rig, rig.path
        copy_units(path, "/run/bin/gpulogd")
        for unit in UNITS:
            # No other units exist here, and only one uid, which the namespace calls root.
            # PrivateIPC mounts on /dev/mqueue, which a container may lack.
            service = "[Service]\nUser=\nGroup=\nWatchdogSec=2s\nStandardOutput=append:/var/log/out\n"
            service += "PrivateIPC=no\nLimitNOFILE=\nLimitCORE=0\n"
            (path / "units" / f"{unit}.d").mkdir()
            (path / "units" / f"{unit}.d/test.conf").write_text(
                "[Unit]\nDefaultDependencies=no\nStartLimitIntervalSec=0\n" + service * unit.endswith("service")
            )
        for folder in ("run/bin", "log"):
            (path / folder).mkdir(parents=True)
        shutil.copy(BIN / "gpulogd", path / "run/bin")
        shutil.copy(ROOT / "config/gpulogd.toml", path / "run")
        subprocess.run(["chown", "-R", f"{OWNER}:{OWNER}", path / "run", path / "log", cgroup], check=True)
        launcher = f"echo $$ >{cgroup}/cgroup.procs; exec setpriv --reuid {OWNER} --regid {OWNER} --clear-groups "
        launcher += 'unshare -Ur -m -p -n -i -u -C -f --kill-child --mount-proc sh -ec "$0"'
        outer = rig.start("sh", "-ec", launcher, BOOT.format(path=path))
        rig.socket = path / "run/gpulog/gpulog.sock"
        eventually(lambda: rig.socket.exists() or outer.popen.poll() is not None)
        if outer.popen.poll() is not None:
            pytest.skip(f"cannot start systemd in namespaces: {outer.err}")
        self.init = Path(f"/proc/{outer.pid}/task/{outer.pid}/children").read_text().strip()
        self.log = path / "log/gpulog/root.jsonl"

    def inside(self, *command):
        return self.rig.start("nsenter", "-t", self.init, "-U", "-m", "-p", *command, env={"GPULOG_SOCKET": ""})

    def systemctl(self, *arguments, status=0):
        return self.inside("systemctl", *arguments).wait(status).out.strip()

    def property(self, name):
        return self.systemctl("show", "--value", "-p", name, "gpulogd.service")

    def producer(self, scenario, *settings):
        for part, name in [("bin", "test-producer"), ("lib", "libgpulog.so.0")]:
            if not (self.rig.path / "run" / part / name).exists():
                (self.rig.path / "run" / part).mkdir(exist_ok=True)
                shutil.copy(BUILD / part / name, self.rig.path / "run" / part)
        return self.inside("/run/bin/test-producer", scenario, *settings)


@pytest.fixture
def machine(host):
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    hierarchies = [mount[1] for mount in mounts if mount[2] == "cgroup2" and os.access(mount[1], os.W_OK)]
    if os.geteuid() != 0 or not hierarchies or not os.path.exists("/lib/systemd/systemd"):
        pytest.skip("needs root, systemd and a writable cgroup2 hierarchy")
    cgroup = Path(hierarchies[0], host.path.name)
    cgroup.mkdir()
    try:
        yield Machine(host, cgroup)
    finally:
        (cgroup / "cgroup.kill").write_text("1")
        eventually(lambda: "populated 0" in (cgroup / "cgroup.events").read_text())
        for folder, _, _ in os.walk(cgroup, topdown=False):
            os.rmdir(folder)


def steps_in(machine):
    return [line["step"] for line in read_lines(machine.log) if "event" not in line]


def test_the_units_are_valid_and_the_sandbox_is_tight(host):
    analyze = shutil.which("systemd-analyze") or pytest.skip("no systemd-analyze")
    copy_units(host.path, str(BIN / "gpulogd"))
    units = [host.path / "units" / unit for unit in UNITS]
    assert host.start(analyze, "verify", "--recursive-errors=no", "--man=no", *units).wait().err == ""
    assert (
        "Overall exposure" in host.start(analyze, "security", "--offline=true", "--threshold=20", units[0]).wait().out
    )


def test_the_first_job_starts_the_daemon_and_a_restart_under_load_loses_and_repeats_nothing(machine):
    assert machine.property("ActiveState") == "inactive"
    job = machine.producer("steps", "n=40000", "slots=8192", "nap_every=100", "nap_us=5000", "pause=open,end").paused()
    assert machine.property("ActiveState") == "active"
    job.resume()
    for _ in range(3):
        eventually(lambda: machine.property("NFileDescriptorStore") == "3")
        machine.systemctl("restart", "gpulogd")
    assert job.paused(2).resume().wait().err == ""
    eventually(lambda: machine.property("NFileDescriptorStore") == "0")
    assert steps_in(machine) == list(range(1, 40001))


def test_a_restart_works_with_more_sessions_than_the_stores_names_have_room_for(machine):
    sessions = 4500
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    if most_files < 2 * sessions:
        pytest.skip("needs more open files")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    config = machine.rig.path / "run/gpulogd.toml"
    config.write_text('logs.file = "/var/log/gpulog/{user}.jsonl"\nlimits.producers_per_user = 5000\n')
    with contextlib.ExitStack() as connections:
        for _ in range(sessions):
            connections.enter_context(FakeProducer(machine.rig.socket, token=2**63).socket)
        unstored = machine.producer("steps", "pause=half,end").paused()
        assert 3000 < int(machine.property("NFileDescriptorStore")) < sessions
        machine.systemctl("restart", "gpulogd")
        unstored.resume().paused(2).resume().wait()
    assert steps_in(machine) == list(range(1, 11))


def test_the_watchdog_replaces_a_stuck_daemon_which_drains_a_job_that_died_meanwhile(machine):
    job = machine.producer("steps", "n=500", "abandon=1", "pause=open").paused()
    stuck = machine.property("MainPID")
    machine.systemctl("kill", "-s", str(int(signal.SIGSTOP)), "gpulogd")
    job.resume().wait()
    assert steps_in(machine) == []
    eventually(lambda: any(line.get("event") == "producer_died" for line in read_lines(machine.log)), 60)
    assert steps_in(machine) == list(range(1, 501))
    assert (machine.property("NRestarts"), machine.property("MainPID") != stuck) == ("1", True)


def test_a_reload_applies_a_good_file_and_fails_on_a_bad_one(machine):
    machine.systemctl("start", "gpulogd")
    config = machine.rig.path / "run/gpulogd.toml"
    good = config.read_text() + "[[rule]]\nline_every = 5\n"
    config.write_text(good)
    machine.systemctl("reload", "gpulogd")
    eventually(lambda: "reloaded" in (machine.rig.path / "log/out").read_text())
    config.write_text(good + "nonsense = 1\n")
    machine.systemctl("reload", "gpulogd", status=1)
    machine.producer("steps").wait()
    assert (steps_in(machine), machine.property("NRestarts")) == ([5, 10], "0")
