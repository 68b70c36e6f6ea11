"""A watched model does all that it does unwatched."""

import copy
import gc
import io
import pickle
import threading
import weakref

import pytest

from support.in_process import BACKEND, DEVICE, NAN, blocks, gpulog, llama, nn, rows, tokens, torch, train


class Tail(nn.Module):
    def forward(self, x):
        return x[..., 1:]


def plain_model():
    return nn.Sequential(nn.Linear(8, 8), nn.Sequential(nn.ReLU(), nn.Linear(8, 3), Tail())).to(DEVICE)


def gradients_after_a_step(model, run):
    torch.manual_seed(1)
    gpulog.step()
    loss = run(input_ids=(x := tokens()), labels=x).loss
    loss.backward()
    return [loss.detach(), *(each.grad for each in model.parameters())]


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("reentrant", [None, False, True])
def test_results_are_the_same_with_checkpoints_and_compiled(log, reentrant, compiled):
    bare, watched = llama(2), llama(2)
    gpulog.torch.watch(watched)
    for model in (bare, watched) if reentrant is not None else ():
        model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    expected = gradients_after_a_step(bare, bare)
    actual = gradients_after_a_step(
        watched, torch.compile(watched, backend=BACKEND, fullgraph=True) if compiled else watched
    )
    torch.testing.assert_close(actual, expected, rtol=1e-4 * compiled, atol=1e-6 * compiled)
    assert len(log.lines(record="model.layers.1.mlp")) == len(log.lines(record="lm_head.weight")) == 1
    assert log.figures("gradient")["lm_head.weight"]["l2"] == pytest.approx(expected[-1].norm().item(), rel=1e-4)


@pytest.mark.parametrize("backend", sorted({BACKEND, "inductor"}))
def test_blocks_that_are_compiled_one_by_one_share_a_graph_and_keep_their_names(log, backend):
    from torch._dynamo.utils import counters

    model = blocks(12)
    gpulog.torch.watch(model)
    counters.clear()
    for block in model:
        block.compile(backend=backend, fullgraph=True)
    train(model, rows().requires_grad_())
    model[10].b.bias.data[0] = NAN
    train(model, rows().requires_grad_())
    assert counters["stats"]["unique_graphs"] == 1
    assert {f"{i}.b" for i in range(12)} <= log.figures("activation").keys()
    assert log.faults() == [(2, "10.b", "forward", "NaN")]


def test_blocks_with_nothing_to_check_within_them_stay_one_graph_too(log):
    from torch._dynamo.utils import counters

    model = nn.Sequential(*(nn.Sequential(nn.Conv2d(8, 8, 1), nn.ReLU(), nn.Conv2d(8, 8, 1)) for _ in range(3)))
    gpulog.torch.watch(model.to(DEVICE))
    counters.clear()
    for block in model:
        block.compile(backend=BACKEND)
    for _ in range(3):
        train(model, torch.randn(8, 8, 64, 64, device=DEVICE, requires_grad=True))
    assert counters["stats"]["unique_graphs"] <= 1


def test_removing_one_watcher_keeps_anothers_hooks_out_of_copies(log):
    model = blocks()
    first, _ = gpulog.torch.watch(model), gpulog.torch.watch(model)
    for count in (1 << 14, 4):  # At the first size, the hooks within blocks go for a while.
        for _ in range(3):
            train(model, rows(count))
        first.remove()
    assert b"gpulog" not in pickle.dumps(model)


def test_copies_and_saved_models_have_only_the_users_own_hooks(log):
    model = plain_model()
    own = model[0].register_forward_hook(print)
    watcher = gpulog.torch.watch(model)
    saved = io.BytesIO()
    torch.save(model, saved)
    assert b"gpulog" not in saved.getvalue() + pickle.dumps(model)
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        tables = [table for module in other.modules() for name, table in vars(module).items() if "hooks" in name]
        assert [hook for table in tables for hook in table.values()] == [print]
    own.remove()
    watcher.remove()
    model[0].bias.data[0] = NAN
    train(model)
    assert log.lines() == [] and not watcher.first_bad()
    assert not any(module._forward_hooks or vars(module._forward_hooks) for module in model.modules())


def with_fake_tensors(model, x):
    with torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True):
        model(torch.empty(4, 8, device=DEVICE)).sum().backward()
    return model(x)


def exported(model, x, strict):
    program = torch.export.export(model, (x,), strict=strict)
    assert "gpulog" not in str(program.graph)
    return program.module()(x)


USES = {
    "vmap": lambda model, x: torch.vmap(model)(x),
    "jacrev": lambda model, x: torch.func.jacrev(model)(x[0]),
    "jvp": lambda model, x: torch.func.jvp(model, (x,), (x,))[1],
    "functionalize": lambda model, x: torch.func.functionalize(model)(x),
    "compiled vmap": lambda model, x: torch.compile(
        torch.vmap(lambda row: model(row)), backend=BACKEND, fullgraph=True
    )(x),
    "cond": lambda model, x: torch.no_grad()(torch.cond)(
        x.sum() < 99, lambda x: model(x) * 3, lambda x: model(x) * 2, (x,)
    ),
    "double backward": lambda model, x: torch.autograd.functional.hessian(lambda x: model(x).square().sum(), x[0]),
    "inference mode": lambda model, x: torch.inference_mode()(model)(x),
    "fake tensors": with_fake_tensors,
    "export": lambda model, x: exported(model, x, False),
    "strict export": lambda model, x: exported(model, x, True),
    "script": lambda model, x: torch.jit.script(model)(x),
    "trace": lambda model, x: torch.jit.trace(model, x)(x),
    "fx": lambda model, x: torch.fx.symbolic_trace(model)(x),
    "empty batch": lambda model, x: model(x[:0]),
    "meta": lambda model, x: torch.tensor(model.to("meta")(x.to("meta")).shape),
}


@pytest.mark.parametrize("use", USES)
def test_each_use_of_a_model_gives_what_it_does_unwatched(log, use):
    bare, x = plain_model(), rows()
    watched = copy.deepcopy(bare)
    gpulog.torch.watch(watched)
    torch.testing.assert_close(USES[use](watched, x), USES[use](bare, x), rtol=0, atol=0)
    assert log.faults() == []


def test_parameters_that_are_made_later_or_sparse_are_watched(log):
    with torch.device("meta"):
        model = nn.Sequential(nn.Embedding(9, 4, sparse=True), nn.Linear(4, 4))
    model.append(nn.LazyLinear(2, device=DEVICE))
    gpulog.torch.watch(model)
    for layer in model[:2]:
        layer.to_empty(device=DEVICE).reset_parameters()
    train(model, torch.tensor([1, 2], device=DEVICE))
    assert set(log.figures("gradient")) == {"1.weight", "1.bias", "2.weight", "2.bias"}
    model[0].weight.register_hook(lambda gradient: gradient * NAN)
    train(model, torch.tensor([1, 2], device=DEVICE))
    assert [line["fields"]["tensor"] for line in log.lines(level="error")] == ["0.weight"]


def test_a_scripted_part_has_its_gradients_watched(log):
    model = nn.Sequential(torch.jit.script(plain_model()), nn.Linear(2, 2, device=DEVICE))
    gpulog.torch.watch(model)
    train(model)
    assert set(log.figures("gradient")) == dict(model.named_parameters()).keys()


def test_nothing_is_kept_alive_by_the_watcher_or_by_an_exception(log):
    model = blocks()
    watcher = gpulog.torch.watch(model, every=0)
    outputs = []
    model[1].a.register_forward_hook(lambda _, __, output: outputs.append(weakref.ref(output)))
    model[1].b.register_forward_hook(lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        model(rows())
    model[0].a.weight.owner = model
    weight = weakref.ref(model[0].a.weight)
    del model
    gc.collect()
    assert (outputs[0](), weight(), bool(watcher.first_bad())) == (None, None, False)


def test_another_thread_can_log_while_one_compiles(log):
    def backend(graph, _inputs):
        thread = threading.Thread(target=gpulog.info, args=("from {who}",), kwargs={"who": "a thread"})
        thread.start()
        thread.join()
        return graph

    torch.compile(lambda x: x + 1, backend=backend)(rows())
    assert [line["message"] for line in log.lines()] == ["from a thread"]


def test_the_public_calls_make_no_graph_break(log):
    @torch.compile(fullgraph=True, backend=BACKEND)
    def run(x, lr):
        gpulog.step()
        gpulog.watch("x", x)
        gpulog.log(total=x.sum(), lr=lr, three=3)
        gpulog.info("compiled {lr}", lr=lr)
        return x * 2

    steps = range(1, 13)
    for i in steps:
        run(torch.full((2, 4), float(i), device=DEVICE), i / 4)
    assert [(line["step"], line["fields"]["max"]) for line in log.lines(record="x")] == [(i, i) for i in steps]
    assert [line["fields"] for line in log.lines(record="log")] == [
        {"total": 8 * i, "lr": i / 4, "three": 3} for i in steps
    ]
    assert [line["fields"] for line in log.lines(function="compiled")] == [{"lr": i / 4} for i in steps]


def test_a_tensor_with_no_memory_of_its_own_is_refused_by_name(log):
    with pytest.raises(TypeError, match="no memory of its own"):
        torch.vmap(lambda x: gpulog.log(x=x) or x)(rows()[0])


def test_an_old_pytorch_is_refused(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.3.1+cu121")
    with pytest.raises(ImportError, match=r"needs torch 2\.\d+ or later, and found 2\.3\.1"):
        gpulog._versions.require("torch")
