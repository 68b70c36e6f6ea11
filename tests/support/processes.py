"""Real daemons and real producers."""

import json
import os
import re
import signal
import subprocess
import time
import urllib.request
from pathlib import Path

from support.metrics import Scrape

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("GPULOG_BUILD", ROOT / "build")).resolve()
BIN = BUILD / "bin"


def sanitizer():
    """asan or tsan, if the programs were built with one."""
    found = re.search(rb"lib([at]san)", (BUILD / "lib/libgpulog.so").read_bytes())
    return found and found[1].decode()


def eventually(probe, timeout=20):
    """Returns the probe's first true result."""
    deadline = time.monotonic() + timeout
    while not (result := probe()):
        assert time.monotonic() < deadline, f"still false after {timeout} s: {probe.__code__}"
        time.sleep(0.02)
    return result


def clean_environment(**extra):
    launchers = ("GPULOG_", "SLURM_", "KUBERNETES_", "POD_", "RANK", "LOCAL_", "XDG_RUNTIME_DIR", "NOTIFY_SOCKET")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(launchers)}
    return kept | {name: str(value) for name, value in extra.items()}


def refuse_constant(name):
    raise AssertionError(f"{name} is not JSON")


def without_duplicates(pairs):
    assert len(dict(pairs)) == len(pairs), f"a key is repeated: {pairs}"
    return dict(pairs)


STRICT = json.JSONDecoder(parse_constant=refuse_constant, object_pairs_hook=without_duplicates)


def read_lines(path):
    """Each whole line of a log, as strict JSON in UTF-8."""
    data = path.read_bytes() if path.exists() else b""
    if path.suffix == ".zst":
        data = subprocess.run(["zstd", "-dcq"], input=data, stdout=subprocess.PIPE, check=True).stdout
    return [STRICT.decode(line.decode()) for line in data.split(b"\n")[:-1]]


def rotated_set(log):
    """A log's rotated copies, the oldest first, and then the log."""
    stem = log.name.removesuffix(".zst").removesuffix(".jsonl")
    copies = {}
    for path in sorted(log.parent.iterdir()):
        if (numbered := re.fullmatch(rf"{re.escape(stem)}\.(\d+)\.jsonl(\.zst)?", path.name)) and path.is_file():
            copies[int(numbered[1])] = path
    return [copies[age] for age in sorted(copies, reverse=True)] + [log]


def read_set(log):
    return [line for path in rotated_set(log) for line in read_lines(path)]


def records_in(lines):
    return [line for line in lines if "event" not in line]


def counted_in(lines, event="lost", **fields):
    """The sum of the counts of such events."""
    events = [line["fields"] for line in lines if line.get("event") == event]
    return sum(each["count"] for each in events if fields.items() <= each.items())


def verdict_of(run):
    """The last lines of `gpulog run`."""
    lines = run.err[run.err.rindex("gpulog: the command ") :].splitlines()
    assert len(lines) <= 20 and all(line.startswith("  ") for line in lines[1:]), run.err
    return [line.strip() for line in lines]


class Process:
    def __init__(self, rig, arguments, env=None, stdout=None, **options):
        self.name = rig.path / f"{Path(arguments[0]).name}-{len(rig.processes)}"
        with open(f"{self.name}.out", "wb") as out, open(f"{self.name}.err", "wb") as err:
            self.popen = subprocess.Popen(
                [str(argument) for argument in arguments],
                stdin=subprocess.PIPE,
                stdout=out if stdout is None else stdout,
                stderr=options.pop("stderr", err),
                env=clean_environment(**({"GPULOG_SOCKET": rig.socket, "TMPDIR": rig.path} | (env or {}))),
                cwd=rig.path,
                start_new_session=True,
                **options,
            )
        self.pid = self.popen.pid
        rig.processes.append(self)

    @property
    def out(self):
        return Path(f"{self.name}.out").read_text()

    @property
    def err(self):
        return Path(f"{self.name}.err").read_text()

    def reported(self, name):
        """The values of the `name=value` lines so far."""
        return re.findall(rf"^{name}=(.*)$", self.out, re.MULTILINE)

    def await_report(self, name, count=1, timeout=60):
        eventually(lambda: self.popen.poll() is not None or len(self.reported(name)) >= count, timeout)
        assert len(self.reported(name)) >= count, self.err
        return self.reported(name)[count - 1]

    def paused(self, count=1):
        self.await_report("paused", count)
        return self

    def resume(self, text=""):
        self.popen.stdin.write(text.encode() + b"\n")
        self.popen.stdin.flush()
        return self

    def signal(self, number):
        self.popen.send_signal(number)
        if number == signal.SIGSTOP:  # Its threads run on for a while, on a busy machine.
            os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def kill(self):
        self.popen.kill()
        self.popen.wait()

    def wait(self, status=0, timeout=120):
        self.popen.stdin.close()
        actual = self.popen.wait(timeout)
        assert status is None or actual == status, f"exit status {actual}: {self.err[-3000:]}"
        return self


class Daemon(Process):
    def __init__(self, rig, config="", arguments=(), log=True, launcher=(), **options):
        self.config = rig.path / f"gpulogd-{len(rig.processes)}.toml"
        self.config.write_text(config)
        self.log = rig.path / "log.jsonl"
        command = [*launcher, BIN / "gpulogd", "--config", self.config, *arguments]
        command += [] if "--socket" in arguments else ["--socket", rig.socket]
        command += [] if "--listen" in arguments else ["--listen", "127.0.0.1:0"]
        super().__init__(rig, command + (["--log-file", self.log] if log else []), **options)
        eventually(lambda: "takes producers" in self.err or self.popen.poll() is not None)
        served = re.search(r"serves (\S+)/metrics", self.err)
        assert served, self.err
        self.url = served[1]

    def get(self, path):
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(self.url + path, timeout=30) as reply:
            return reply.read().decode()

    def scrape(self):
        return Scrape(self.get("/metrics"))

    def lines(self, **members):
        return [line for line in read_lines(self.log) if members.items() <= line.items()]

    def records(self):
        return records_in(self.lines())

    def settle(self):
        """Waits until every producer has gone and been drained, and returns the scrape."""
        return eventually(lambda: (scrape := self.scrape()).total("gpulog_producer_info") == 0 and scrape, 60)

    def account(self, written):
        """Checks that delivered plus lost equals written, in the metrics and in the log alike.

        Returns the delivered lines, and the losses by reason.
        """
        scrape = self.settle()
        lines = self.lines()
        delivered = records_in(lines)
        lost = {labels["reason"]: value for labels, value in scrape.samples("gpulog_records_lost_total") if value}
        assert len(delivered) + sum(lost.values()) == written, (len(delivered), lost)
        assert scrape.total("gpulog_records_total") + scrape.total("gpulog_messages_total") == len(delivered)
        assert counted_in(lines) == sum(lost.values())
        assert len({(line["session"], line["ring"], line["seq"]) for line in lines}) == len(lines)
        return delivered, lost

    def reload(self, config):
        before = self.scrape().total("gpulog_config_reloads_total")
        self.config.write_text(config)
        self.signal(signal.SIGHUP)
        eventually(lambda: self.scrape().total("gpulog_config_reloads_total") > before)

    def stop(self):
        self.signal(signal.SIGTERM)
        return self.wait()


class Rig:
    """One test's directory and processes. `side` is host, cuda_ipc or memfd; the last two run kernels."""

    def __init__(self, path, side):
        self.path = path
        self.side = side
        self.gpu = side != "host"
        self.socket = path / "gpulog.sock"
        self.processes = []

    def daemon(self, config="", **options):
        return Daemon(self, ("cuda_ipc = false\n" if self.side == "memfd" else "") + config, **options)

    def start(self, *arguments, **options):
        return Process(self, arguments, **options)

    def producer_command(self, scenario, **settings):
        words = [f"{name}={int(value) if isinstance(value, bool) else value}" for name, value in settings.items()]
        return [BIN / "test-producer", scenario, f"gpu={int(self.gpu)}", *words]

    def producer(self, scenario, env=None, user=None, **settings):
        return self.start(*self.producer_command(scenario, **settings), env=env, user=user)

    def tool(self, *arguments, **options):
        return self.start(BIN / "gpulog", *arguments, **options)

    def demo(self, *arguments, **options):
        return self.tool("demo", *([] if self.gpu else ["--cpu"]), *arguments, **options)

    def rescue_files(self):
        return sorted(self.path.glob("gpulog-*.jsonl"))

    def rescued(self):
        return [line for path in self.rescue_files() for line in read_lines(path)]

    def status(self, **options):
        return json.loads(self.tool("status", "--json", **options).wait().out)["jobs"]

    def close(self):
        for process in self.processes:
            try:
                os.killpg(process.pid, signal.SIGKILL)
            except ProcessLookupError:
                pass
            process.popen.wait()
            process.popen.stdin.close()
        for process in self.processes:
            errors = Path(f"{process.name}.err").read_bytes().decode(errors="replace")
            assert "Sanitizer:" not in errors and "runtime error:" not in errors, errors[:8000]
