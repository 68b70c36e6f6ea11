"""Many users on one machine, and producers that misbehave."""

import fcntl
import grp
import json
import mmap
import os
import pwd
import random
import shutil
import signal
import stat
import struct
import subprocess

import pytest

from support.fake_producer import GRANT, HELLO, OFFER, REFUSED, FakeProducer
from support.metrics import Scrape
from support.processes import BIN, BUILD, eventually, read_lines

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to act as other users")
ALICE, BOB, DAEMON = 60001, 60002, 60003


@pytest.fixture
def shared(host, monkeypatch):
    """A rig whose programs any user can run, wherever the checkout is."""
    for part, pattern in [("bin", "gpulog"), ("bin", "gpulogd"), ("bin", "test-producer"), ("lib", "libgpulog.so.0")]:
        (host.path / part).mkdir(exist_ok=True)
        shutil.copy(BUILD / part / pattern, host.path / part)
    monkeypatch.setattr("support.processes.BIN", host.path / "bin")
    return host


@as_root
def test_users_see_and_change_only_their_own_jobs(shared):
    admins = grp.getgrall()[-1]
    shared.daemon(f'admin_group = "{admins.gr_name}"')
    for user in (ALICE, BOB):
        shared.producer("levels", user=user).await_report("ready")
    tail = shared.tool("tail", "--json", user=ALICE)

    def users_seen(**who):
        return sorted(job["labels"]["user"] for job in shared.status(**who))

    assert users_seen(user=ALICE) == [str(ALICE)]
    assert users_seen() == users_seen(user=DAEMON, extra_groups=[admins.gr_gid]) == [str(ALICE), str(BOB)]
    assert "1 job " in shared.tool("level", "debug", "--app", "*", user=ALICE).wait().out
    assert "2 jobs" in shared.tool("level", "debug", "--app", "*").wait().out
    assert "no running job" in shared.tool("level", "debug").wait(1).err
    for user in (BOB, ALICE):
        shared.producer("steps", user=user, env={"GPULOG_LABELS": f"user={ALICE}"}).wait()
    eventually(lambda: tail.out.count("\n") == 10)
    assert tail.out.count(f'"user":"{ALICE}"') == 10


def seen_over_http(rig, url, *options, launcher=(), **who):
    """The users whose jobs and logs a caller is shown, and the number of jobs that it is not."""
    scrape = Scrape(rig.start(*launcher, "curl", "-sSf", "--noproxy", "*", *options, url, **who).wait().out)
    return sorted({int(labels["user"]) for _, labels, _ in scrape.all if "user" in labels}), scrape.one(
        "gpulog_hidden_jobs"
    )


@as_root
@pytest.mark.parametrize("listen", ["127.0.0.1", "0.0.0.0", "[::]"])
def test_a_caller_on_this_machine_is_shown_its_own_jobs_and_readers_all(shared, listen):
    nobody, daemon_user = pwd.getpwnam("nobody"), pwd.getpwnam("daemon")
    admins = grp.getgrgid(daemon_user.pw_gid).gr_name
    config = f'admin_group = "{admins}"\n[logs]\nfile = "{{user}}.jsonl"\n[http]\nreaders = ["nobody", "60010"]\n'
    launcher = (
        "unshare",
        "--net",
        "sh",
        "-c",
        'ip link set lo up && ip addr add 192.0.2.1/32 dev lo && exec "$@"',
        "-",
    )
    daemon = shared.daemon(config, arguments=["--listen", f"{listen}:0"], log=False, launcher=launcher)
    for user in (ALICE, BOB):
        shared.producer("steps", user=user).wait()

    def seen_by(uid, *options, address="127.0.0.1", path="metrics"):
        enter = ("nsenter", "-t", daemon.pid, "--net", "--setuid", uid)
        return seen_over_http(shared, f"http://{address}:{daemon.url.split(':')[-1]}/{path}", *options, launcher=enter)

    assert seen_by(ALICE) == seen_by(ALICE, path="metrics/run") == ([ALICE], 1)
    assert seen_by(DAEMON) == ([], 2)
    for reader in (0, nobody.pw_uid, 60010, daemon_user.pw_uid):
        assert seen_by(reader) == ([ALICE, BOB], 0)
    assert seen_by(BOB, "--interface", "lo")[0] in ([], [BOB]), "a socket that is bound to a device"
    if listen != "127.0.0.1":
        assert seen_by(BOB, address="192.0.2.1") == ([BOB], 1)
        assert seen_by(BOB, "--interface", "lo", address="192.0.2.1")[0] in ([], [BOB])
    if listen == "[::]":
        assert seen_by(BOB, address="[::1]") == ([BOB], 1)

    (shared.path / "token").write_text("s3cret")
    daemon.config.write_text(config + 'token_file = "token"')
    daemon.signal(signal.SIGHUP)
    eventually(lambda: "reloaded" in daemon.err)
    assert seen_by(ALICE, "--oauth2-bearer", "s3cret") == ([ALICE, BOB], 0)


@as_root
def test_a_verdicts_own_words_go_only_to_those_who_may_tail_the_job(shared):
    nobody, admin = pwd.getpwnam("nobody").pw_uid, pwd.getpwnam("daemon")
    config = f'admin_group = "{grp.getgrgid(admin.pw_gid).gr_name}"\n[http]\nreaders = ["nobody"]\n'
    daemon = shared.daemon(config)
    shared.producer("checks", threads=4, user=ALICE).wait()
    daemon.settle()
    (run,) = json.loads(daemon.get("/page/runs"))["runs"]

    def get(user, path, *options):
        return shared.start("curl", "-s", "--noproxy", "*", *options, f"{daemon.url}/page/{path}", user=user).wait().out

    def verdicts(user, *options):
        return [[each["text"] for each in run["findings"]] for run in json.loads(get(user, "runs", *options))["runs"]]

    (whole,) = verdicts(ALICE)
    assert "thread 3 is unlucky" in whole[1] and verdicts(0) == verdicts(admin.pw_uid) == [whole]
    brief = ["step 41: a check failed 2 times", "step 41: a check failed once"]
    assert verdicts(nobody) == [brief] and verdicts(BOB) == []
    assert get(ALICE, f"plots?{run['id']}" + ",1" * 65) == "too many plots at once\n"
    assert get(BOB, f"detail?{run['id']}") == get(BOB, f"plots?{run['id']}") == "no such run\n"

    (shared.path / "token").write_text("s3cret")
    daemon.config.write_text(config + 'token_file = "token"')
    daemon.signal(signal.SIGHUP)
    eventually(lambda: "reloaded" in daemon.err)
    assert "token is required" in get(ALICE, "runs")
    assert (verdicts(BOB, "--oauth2-bearer", "s3cret"), verdicts(ALICE, "--oauth2-bearer", "s3cret")) == (
        [brief],
        [whole],
    )


@as_root
def test_a_foreign_page_that_reaches_an_opened_port_gets_no_text(shared):
    addresses = 'ip link set lo up && ip addr add 192.0.2.1/32 dev lo && exec "$@"'
    daemon = shared.daemon(
        arguments=["--listen", "192.0.2.1:0"], launcher=("unshare", "--net", "sh", "-c", addresses, "-")
    )
    shared.producer("checks", threads=4).wait()
    curl = ("nsenter", "-t", daemon.pid, "--net", "curl", "-sf", "--noproxy", "*", f"{daemon.url}/page/runs")
    eventually(lambda: "unlucky" in shared.start(*curl).wait().out)
    rebound = shared.start(*curl, "-H", "Host: other.example").wait().out
    assert "a check failed" in rebound and "unlucky" not in rebound


@as_root
def test_a_remote_caller_of_an_opened_port_is_shown_all(shared):
    daemon = shared.daemon(arguments=["--listen", "0.0.0.0:0"], launcher=("unshare", "--net"))
    shared.producer("steps", user=ALICE).wait()
    other = shared.start("unshare", "--net", "sh", "-c", "echo paused=1; exec sleep 60").paused()
    here, there = (("nsenter", "-t", process.pid, "--net") for process in (daemon, other))
    shared.start(*here, "ip", "link", "add", "v", "type", "veth", "peer", "name", "v", "netns", other.pid).wait()
    for side, address in ((here, "192.0.2.1/24"), (there, "192.0.2.2/24")):
        shared.start(*side, "sh", "-c", f"ip addr add {address} dev v && ip link set v up").wait()
    url = f"http://192.0.2.1:{daemon.url.split(':')[-1]}/metrics"
    assert seen_over_http(shared, url, "-H", "Host: node.example", launcher=(*there, "--setuid", BOB)) == ([ALICE], 0)


@as_root
def test_each_user_can_read_their_own_file_and_no_other(shared):
    daemon = shared.daemon('[logs]\nfile = "logs/{user}.jsonl"\nbudget = "400kB"', log=False, user=DAEMON, group=DAEMON)
    shared.producer("steps", user=ALICE).wait()
    shared.producer("steps", n=10000, user=BOB).wait()
    daemon.stop()

    def can_read(user, name):
        return (
            subprocess.run(["cat", shared.path / "logs" / name], user=user, group=user, capture_output=True).returncode
            == 0
        )

    assert len(read_lines(shared.path / f"logs/{ALICE}.jsonl")) == 10
    assert can_read(ALICE, f"{ALICE}.jsonl") and can_read(BOB, f"{BOB}.jsonl") and can_read(BOB, f"{BOB}.3.jsonl.zst")
    assert not can_read(ALICE, f"{BOB}.jsonl") and not can_read(ALICE, f"{BOB}.3.jsonl.zst")


@as_root
def test_a_default_socket_that_another_user_planted_gets_nothing(shared):
    runtime = {"XDG_RUNTIME_DIR": shared.path, "GPULOG_SOCKET": ""}
    impostor = shared.daemon(arguments=["--socket", shared.path / "gpulog/gpulog.sock"], user=BOB)
    assert f"it belongs to uid {BOB}, not to you" in shared.producer("steps", user=ALICE, env=runtime).wait().err
    assert not impostor.scrape().samples("gpulog_producer_info")
    assert "not a directory of yours" in shared.start(shared.path / "bin/gpulogd", user=ALICE, env=runtime).wait(1).err


def test_equal_producers_get_replicas_and_short_jobs_mint_no_series(host):
    daemon = host.daemon('keep_finished = "2s"')
    twins = [host.producer("steps", n=5 + i, flush=True, pause="end").paused() for i in range(3)]
    assert {labels.get("replica"): step for labels, step in daemon.scrape().samples("gpulog_step")} == {
        None: 5,
        "1": 6,
        "2": 7,
    }
    twins[1].resume().wait()
    size = len(eventually(lambda: (scrape := daemon.scrape()).samples("gpulog_producer_ended") and scrape).all)
    for _ in range(5):
        host.producer("steps", n=1).wait()
        eventually(lambda: daemon.scrape().total("gpulog_producer_info") == 2)
    assert len(daemon.scrape().all) == size
    assert daemon.scrape().one("gpulog_records_total", replica="1") == 11
    eventually(lambda: not daemon.scrape().samples("gpulog_step", replica="1"))


@as_root
def test_equal_pids_in_different_namespaces_are_told_apart(host):
    daemon = host.daemon()
    pod = {"POD_NAME": "trainer-0", "POD_NAMESPACE": "ml"}
    for _ in range(2):
        host.start("unshare", "-pf", *host.producer_command("steps", flush=True, pause="end"), env=pod).paused()
    assert len(daemon.scrape().samples("gpulog_producer_info", pid="1", k8s_pod="trainer-0", k8s_namespace="ml")) == 2
    assert len({line["session"] for line in daemon.lines()}) == 2


@pytest.mark.parametrize(
    ("limit", "value"),
    [("producers", 1), ("rings", 2), ("mapped_bytes", '"15MB"'), ("catalog_bytes", 400)],
)
def test_past_a_limit_a_job_is_told_and_reads_its_own_records(host, limit, value):
    daemon = host.daemon(f"[limits]\n{limit}_per_user = {value}")
    first = host.producer("steps", flush=True, pause="end").paused()
    assert first.err == ""
    printed = host.producer("place").wait().err
    assert f"(limits.{limit}_per_user)" in printed and printed.count(" here ") == len(host.rescued()) == 64
    assert daemon.scrape().one("gpulog_refusals_total", reason=limit) >= 1


def test_a_flooding_ring_cannot_starve_a_quiet_one(host):
    daemon = host.daemon('threads = 1\n[logs]\nfile = "-"', log=False, stdout=subprocess.PIPE)
    flood = host.producer("flood", threads=4, each=4 * 10**9, pause="open").paused().resume()
    quiet = host.producer("steps", n=100, flush=True)
    steps = []
    with daemon.popen.stdout as lines:
        while len(steps) < 100:
            if b'"app":"steps"' in (line := lines.readline()):
                steps.append(json.loads(line)["step"])
        assert quiet.wait().reported("flushed") == ["1"] and flood.popen.poll() is None
    assert steps == list(range(1, 101))
    assert daemon.scrape().total("gpulog_records_lost_total", app="steps") == 0


@as_root
def test_a_directory_server_that_hangs_holds_up_only_users_who_are_new(shared):
    launcher = ("unshare", "--mount", "--propagation", "private")
    daemon = shared.daemon(launcher=launcher)
    shared.producer("steps").wait()
    os.mkfifo(shared.path / "passwd")  # Opening it never returns.
    shared.start("nsenter", "-t", daemon.pid, "-m", "mount", "--bind", shared.path / "passwd", "/etc/passwd").wait()
    strangers = [shared.producer("steps", user=user) for user in range(ALICE, ALICE + 6)]
    assert all("does not answer" in stranger.wait().err for stranger in strangers) and len(shared.rescued()) == 60
    assert shared.producer("steps").wait().err == ""
    assert len(daemon.records()) == 20 and len(shared.status()) >= 1


def memfd(content, seals=fcntl.F_SEAL_SHRINK):
    fd = os.memfd_create("fake", os.MFD_ALLOW_SEALING)
    os.write(fd, content)
    fcntl.fcntl(fd, fcntl.F_ADD_SEALS, seals)
    return fd


def segments_of(pid):
    """A real producer's segments, as they can be reached and damaged from outside."""
    fds = sorted(int(fd) for fd in os.listdir(f"/proc/{pid}/fd"))
    paths = [f"/proc/{pid}/fd/{fd}" for fd in fds]
    return [path for path in paths if "memfd:gpulog" in os.readlink(path) and os.path.getsize(path) > mmap.PAGESIZE]


@as_root
def test_a_driver_that_could_not_start_is_tried_afresh_for_a_later_job(host):
    shutil.copy(BUILD / "lib/libtest-driver.so", host.path / "libcuda.so.1")
    os.mknod(host.path / "like-a-gpu", stat.S_IFCHR | 0o600, os.makedev(195, 255))
    host.daemon(env={"LD_LIBRARY_PATH": f"{host.path}:{os.environ.get('LD_LIBRARY_PATH', '')}"})

    def refusal():
        fake = FakeProducer(host.socket)
        fake.send(OFFER, 2 << 20, 1, [os.open(host.path / "like-a-gpu", os.O_PATH)])
        return fake.receive()[1]

    assert "cannot initialise CUDA" in refusal()
    (host.path / "driver-ready").touch()
    assert "cannot import the segment" in refusal()


def test_bad_offers_are_refused_with_the_reason(host):
    daemon = host.daemon()
    header = struct.pack("<QII", 0x00676F6C75706700, 99, 2).ljust(8192, b"\0")
    offers = [
        (memfd(header, 0), 8192, 0, "not sealed"),
        (os.open(BIN / "gpulog", os.O_RDONLY), 8192, 0, "not a memfd"),
        (os.pipe()[0], 8192, 0, "not a memfd"),
        (memfd(header), 1 << 20, 0, "has 8192 bytes, not the 1048576 announced"),
        (memfd(header), 1 << 63, 0, "mapped_bytes_per_user"),
        (memfd(header), 8192, 1, "not a CUDA IPC handle"),
        (memfd(header), 8192, 0, "format version 99"),
        (memfd(bytes(8192)), 8192, 0, "not a gpulog segment"),
        (memfd(b"x"), 1, 0, "too small"),
    ]
    for fd, size, transport, reason in offers:
        fake = FakeProducer(host.socket)
        fake.send(OFFER, size, transport, [fd])
        kind, text = fake.receive()
        assert kind == REFUSED and reason in text
        os.close(fd)
    for misbehave, reason in [
        (lambda fake: fake.socket.send(b"GET / HTTP/1.1\r\n"), "not a gpulog message"),
        (lambda fake: fake.send(HELLO, version=2), "protocol version 2"),
        (lambda fake: fake.send(GRANT), "must start with one hello"),
    ]:
        fake = FakeProducer(host.socket, hello=False)
        misbehave(fake)
        assert reason in fake.receive()[1]
    host.producer("steps").wait()
    assert daemon.account(10)[1] == {}


@pytest.mark.parametrize("seed", range(3))
def test_segments_that_change_while_they_are_read_stop_only_their_producer(host, seed):
    chance = random.Random(seed)
    daemon = host.daemon()
    bystander = host.producer("steps", n=2000, nap_every=10, env={"GPULOG_APP": "bystander"})
    victims = [
        host.producer(
            "flood", threads=64, rounds=300, nap_ms=2, text=True, ring_bytes=256 << 10, pause="open"
        ).paused(),
        host.producer("steps", n=3000, slots=256, nap_every=10, own_tick=seed % 2, pause="open").paused(),
    ]
    maps = []
    for victim in victims:
        for path in segments_of(victim.pid):
            with open(path, "r+b") as file:
                maps.append(mmap.mmap(file.fileno(), 0))
        victim.resume()
    for _ in range(30000):
        target = chance.choice(maps)
        at = chance.choice(
            [chance.randrange(3200, 3392), chance.randrange(4096, 70000) % len(target), -chance.randrange(1, 16384)]
        )
        target[at] = chance.randrange(256)
    bystander.wait()
    for victim in victims:
        victim.kill()
    assert daemon.settle().one("gpulog_records_total", app="bystander") == 2000
    assert len(daemon.lines(app="bystander")) == 2000
    daemon.stop()
