"""A watched model in CUDA graphs, and on several streams."""

import pytest

from support.in_process import NAN, blocks, figures_of, gpulog, rows, torch, train

pytestmark = pytest.mark.gpu


def test_a_captured_step_is_checked_at_each_replay_and_measured_at_some(log):
    model, x, side = blocks(), rows(70_000), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        model(x).sum().backward()
    watcher = gpulog.torch.watch(model, every=10)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        train(model, x)
    torch.cuda.set_sync_debug_mode("error")
    for step in range(1, 26):
        model[1].poison.forwards.fill_(NAN if step == 15 else 1)
        model[2].poison.backwards.fill_(NAN if step == 18 else 1)
        graph.replay()
        watcher.first_bad()
    torch.cuda.set_sync_debug_mode("default")
    assert log.faults() == [(15, "1.poison", "forward", "NaN"), (18, "2.poison", "backward", "NaN")]
    assert [line["step"] for line in log.lines(record="1.a")] == [1, 11, 21]
    assert log.figures("gradient")["0.a.weight"] == figures_of(model[0].a.weight.grad)
    watcher.remove()
    model[0].poison.forwards.fill_(NAN)
    graph.replay()
    assert len(log.faults()) == 2
    gpulog._sessions.continue_from(log.steps_before + 100)  # Python has counted one step of these.


@pytest.mark.parametrize("by_block", [False, True])
def test_the_compilers_own_graphs_are_kept(log, by_block):
    from torch._dynamo.utils import counters

    model = blocks()
    gpulog.torch.watch(model, every=4)
    counters.clear()
    for part in model if by_block else [model]:
        part.compile(mode="reduce-overhead", fullgraph=True)
    for step in range(1, 11):
        torch.compiler.cudagraph_mark_step_begin()
        model[1].b.bias.data[0] = NAN if step == 8 else 0
        train(model, rows().requires_grad_())
    assert counters["inductor"]["cudagraph_skips"] == 0
    assert log.faults() == [(8, "1.b", "forward", "NaN")]
    assert [line["step"] for line in log.lines(record="1.a")] == [1, 5, 9]


def test_streams_that_share_a_model_lose_no_fault(log):
    model, streams, x = blocks(), [torch.cuda.Stream() for _ in range(4)], rows(70_000)
    watcher, bad = gpulog.torch.watch(model, every=3), x * NAN
    torch.cuda.synchronize()
    with torch.no_grad():
        for call in range(200):
            with torch.cuda.stream(streams[call % 4]):
                model(bad if call == 150 else x)
    assert watcher.first_bad(wait=True).value == "NaN"


def test_an_array_is_read_behind_its_own_stream_though_another_is_given(log):
    x, own, given = torch.zeros(1000, device="cuda"), torch.cuda.Stream(), torch.cuda.Stream()

    class Foreign:
        __cuda_array_interface__ = x.__cuda_array_interface__ | {"stream": own.cuda_stream}

    gpulog.watch("warm", x.fill_(0))
    torch.cuda.synchronize()
    with torch.cuda.stream(own):
        torch.cuda._sleep(200_000_000)
        x.fill_(7)
    gpulog.watch("x", Foreign(), stream=given)
    assert log.figures("watch")["x"]["min"] == 7
