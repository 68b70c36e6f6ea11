"""PyTorch, CuPy, JAX and Triton on a GPU."""

import json

import pytest

from support.processes import ROOT
from support.python import needs, run_python


def test_the_figures_of_large_and_extreme_arrays_match_pytorchs_own(gpu):
    needs("torch")
    daemon = gpu.daemon()
    script = """
        import json, torch
        torch.manual_seed(1)
        tensors = {}
        for dtype in "float16 bfloat16 float32 float64 int8 uint8 int16 int32 int64 bool".split():
            x = (torch.randn(37, 301, 211, device="cuda") * 30 + 5).to(getattr(torch, dtype))
            views = {"dense": x, "permuted": x.permute(2, 0, 1), "offset": x.flatten()[3:-5], "sliced": x[::2, 5:, ::3],
                     "expanded": x[0, 0].expand(50, 211), "one": x[1, 2, 3], "empty": x[:0]}
            tensors.update({f"{dtype} {name}": view for name, view in views.items()})
        for name, scale in {"huge": 1e30, "tiny": 1e-30, "zero": 0}.items():
            tensors[name] = torch.randn(1_000_003, device="cuda") * scale
        tensors["spoilt"] = spoilt = torch.randn(3_000_001, device="cuda")
        spoilt[::1001], spoilt[5::70_001] = float("nan"), float("-inf")
        long = torch.ones(2**31 + 12_345, dtype=torch.int8, device="cuda")
        long[-1] = -7

        torch.cuda.set_sync_debug_mode("error")
        gpulog.watch({**tensors, "long": long})
        torch.cuda.set_sync_debug_mode("default")

        n = len(long)
        expected = {"long": dict(nan=0, inf=0, min=-7, max=1, mean=(n - 8) / n, l2=(n + 48) ** 0.5)}
        for name, x in tensors.items():
            x = x.double()
            finite = x[x.isfinite()]
            figures = dict(nan=x.isnan().sum(), inf=x.isinf().sum())
            if len(finite):
                figures.update(min=finite.min(), max=finite.max(), mean=finite.mean(), l2=finite.norm())
            expected[name] = {key: value.item() for key, value in figures.items()}
        print(json.dumps(expected))
    """
    expected = json.loads(run_python(gpu, script).out)
    daemon.settle()
    actual = {line["record"]: line["fields"] for line in daemon.lines(kernel="watch")}
    assert actual.keys() == expected.keys()
    for name, figures in expected.items():
        exact = {key: value for key, value in figures.items() if key not in ("mean", "l2")}
        assert exact.items() <= actual[name].items(), name
        if "l2" in figures:
            assert actual[name]["l2"] == pytest.approx(figures["l2"], rel=1e-6, abs=0), name
            assert actual[name]["mean"] == pytest.approx(figures["mean"], abs=1e-7 * abs(figures["max"])), name


def test_each_replay_of_a_graph_gives_current_values_without_a_synchronisation(gpu):
    needs("torch")
    daemon = gpu.daemon()
    script = """
        import torch, gpulog.torch
        model = torch.nn.Linear(8, 1, bias=False).cuda()
        x = torch.zeros(4, 8, device="cuda")
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            model(x).sum().backward()
        model.zero_grad()
        gpulog.torch.watch(model, every=1)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):  # The first use of all, inside a capture.
            gpulog.step()
            x += 1
            model(x).sum().backward()
            gpulog.log(half=x[0, 0].half(), count=x.sum().long(), positive=x[0, 0] > 0, lr=0.5)
        torch.cuda.set_sync_debug_mode("error")
        for _ in range(50):
            graph.replay()
    """
    run_python(gpu, script)
    daemon.account(151)
    steps = range(1, 51)
    logged = [(line["step"], line["fields"]) for line in daemon.lines(record="log")]
    assert logged == [(i, {"half": i, "count": 32 * i, "positive": True, "lr": 0.5}) for i in steps]
    assert [line["fields"]["max"] for line in daemon.lines(kernel="gradient")] == [4 * i for i in steps]


def test_arrays_of_other_libraries(gpu):
    needs("cupy")
    needs("jax")
    daemon = gpu.daemon()
    script = """
        import cupy, jax
        with cupy.cuda.Stream(non_blocking=True):
            x = cupy.arange(1000, dtype="float32")[::-2]
            gpulog.watch("cupy", x)
            class Bare:
                owner, __cuda_array_interface__ = x, x.__cuda_array_interface__
            gpulog.watch("interface", Bare())
            cupy.cuda.get_current_stream().synchronize()
        gpulog.watch("dlpack", jax.numpy.arange(1, 1000, 2, dtype="float32"))
        gpulog.log(total=jax.numpy.ones(7, dtype="bfloat16").sum())
    """
    run_python(gpu, script)
    *watched, logged = daemon.account(4)[0]
    assert [[line["fields"][key] for key in ("min", "max", "mean")] for line in watched] == [[1, 999, 500]] * 3
    assert logged["fields"] == {"total": 7}


def test_the_cupy_example(gpu):
    needs("cupy")
    daemon = gpu.daemon()
    run_python(gpu, ROOT / "lib/examples/python/cupy_kernel.py")
    assert daemon.settle().one("gpulog_counted_total", name="large") == 521
    messages = sorted(
        line["message"].removeprefix("check failed: x[i] >= 0: ") for line in daemon.lines(function="roots")
    )
    assert messages == ["taking 1024 roots", "x[0] is -2"]
    assert daemon.lines(record="roots")[0]["fields"]["nan"] == 2


def test_the_triton_example(gpu):
    needs("triton")
    daemon = gpu.daemon()
    run_python(gpu, ROOT / "lib/examples/python/triton_kernel.py")
    lines, _ = daemon.account(4)
    assert {line["block"][0]: line["fields"] for line in lines} == {
        i: {"column": -1, "least": -128 * i - 127} for i in range(4)
    }
