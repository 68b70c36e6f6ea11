"""Whole PyTorch jobs."""

import json
from pathlib import Path

import pytest

from support.processes import BIN, ROOT, verdict_of
from support.python import run_python, start_python

pytest.importorskip("torch")

TORCHRUN = ["-m", "torch.distributed.run", "--nproc-per-node", 2, "--standalone", "--local-addr", "127.0.0.1"]


def test_the_diverging_example_is_diagnosed(either):
    daemon = either.daemon()
    run_python(either, ROOT / "lib/examples/python/diverge.py")
    scrape = daemon.settle()
    (error,) = daemon.lines(level="error")
    assert error["step"] == scrape.one("gpulog_first_nonfinite_step", field="loss")
    assert (error["fields"]["module"], error["fields"]["value"]) == ("loss", "Inf")
    assert [line["step"] for line in daemon.lines(record="log")] == list(range(1, 101))


def test_two_ranks_log_the_gradients_that_their_optimizers_get(host):
    daemon = host.daemon()
    run_python(host, Path(__file__).with_name("two_ranks.py"), launcher=TORCHRUN)
    daemon.settle()
    for rank in (0, 1):
        gradients = daemon.lines(rank=rank, kernel="gradient")
        for way, norms in json.loads((host.path / f"expected{rank}.json").read_text()).items():
            logged = sorted(line["fields"]["l2"] for line in gradients if line["record"].startswith(f"{way}."))
            assert norms and logged == pytest.approx(norms, rel=1e-5), way
        assert daemon.lines(rank=rank, record="log")[0]["fields"] == {"total": 5}
    assert [line["fields"]["part"] for line in daemon.lines(rank=1, level="error")] == ["input"] * 5
    assert "ranks share gradients" in daemon.lines(rank=0, level="error")[0]["message"]


def test_torchrun_ranks_and_their_loader_workers(either):
    daemon = either.daemon()
    script = """
        import torch
        class Rows(torch.utils.data.Dataset):
            def __len__(self): return 2
            def __getitem__(self, i):
                gpulog.info("loading {i}", i=i)
                return float(i)
        gpulog.log(start=torch.ones((), device=DEVICE))
        for row in torch.utils.data.DataLoader(Rows(), num_workers=2, multiprocessing_context="fork"):
            gpulog.step()
            gpulog.log(row=row.to(DEVICE))
    """
    run_python(either, script, launcher=TORCHRUN)
    lines, _ = daemon.account(10)
    assert [sum(line["rank"] == rank for line in lines) for rank in (0, 1)] == [5, 5]
    assert daemon.scrape().total("gpulog_producer_exits_total", outcome="died") == 0


def test_a_model_that_is_nan_from_the_start_gets_a_short_verdict(host):
    script = """
        import torch, gpulog.torch
        model = torch.nn.Sequential(*(torch.nn.Linear(4, 4) for _ in range(30)))
        model[2].weight.data.fill_(float("nan"))
        gpulog.torch.watch(model, every=1)
        for _ in range(3):
            gpulog.step()
            loss = model(torch.ones(4)).sum()
            loss.backward()
            gpulog.log(loss=loss)
    """
    run = start_python(host, script, under=[BIN / "gpulog", "run", "--"]).wait()
    _, _, blame, first_nan, loss, _ = verdict_of(run)
    assert blame.startswith("step 1: first NaN in 2 (forward)") and first_nan == "step 1: first NaN in python/log loss"
    assert loss == "python/log loss  last NaN, first NaN" and len(run.err.splitlines()) < 20
