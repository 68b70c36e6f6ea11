"""The watcher's one error line names the right place."""

import copy
import dataclasses
import random

import pytest

from support.in_process import (
    BACKEND,
    DEVICE,
    INF,
    NAN,
    Block,
    Poison,
    blocks,
    gpulog,
    llama,
    nn,
    rows,
    tokens,
    torch,
    train,
)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    ("direction", "value"), [("forward", NAN), ("forward", INF), ("backward", NAN), ("backward", INF)]
)
def test_a_fault_in_a_llama_gets_one_line_whatever_follows(log, direction, value, compiled):
    model = llama()
    model.model.layers[2].mlp.act_fn = poison = Poison()
    watcher = gpulog.torch.watch(model)
    run = torch.compile(model, backend=BACKEND, fullgraph=True) if compiled else model
    optimizer = torch.optim.AdamW(model.parameters())
    for step in range(1, 7):
        gpulog.step()
        if step == 3:
            assert not watcher.first_bad(wait=True)
            getattr(poison, direction + "s").fill_(value)
        with torch.autocast(DEVICE, torch.bfloat16):
            loss = run(input_ids=(x := tokens()), labels=x).loss
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    ((step, module, told_direction, told_value),) = log.faults()
    assert (step, module, told_direction) == (3, "model.layers.2.mlp" + ("" if compiled else ".act_fn"), direction)
    # Inf times a gradient of zero, or within a compiled block, is NaN before it is seen.
    assert compiled or direction == "backward" or told_value == ("NaN" if value is NAN else "Inf")
    bad = watcher.first_bad(wait=True)
    assert (bad.step, bad.last_step) == (log.steps_before + 3, log.steps_before + 6)
    assert (bad.module, bad.direction, bad.value, bad.is_bad_now) == (module, direction, told_value, True)
    assert [line["step"] for line in log.lines(kernel="tripwire") if line["fields"]["nan"]][-3:] == [4, 5, 6]


@pytest.mark.parametrize(
    ("part", "blamed"), [("mlp.down_proj", "model.layers.1.mlp"), ("post_attention_layernorm", "model.layers.1")]
)
def test_a_larger_compiled_model_names_the_block_around_the_fault(log, part, blamed):
    model = llama(2)
    model.model.layers[1].get_submodule(part).weight.data[0] = NAN
    gpulog.torch.watch(model)
    gpulog.step()
    torch.compile(model, backend=BACKEND, fullgraph=True)(input_ids=tokens(300))
    assert log.faults() == [(1, blamed, "forward", "NaN")]


@pytest.mark.parametrize("kind", ["llama", "sequential"])
def test_a_model_that_has_run_compiled_already_is_watched_within(log, kind):
    model, arguments = (llama(2), {"input_ids": tokens()}) if kind == "llama" else (blocks(), {"input": rows()})
    run = torch.compile(model, backend=BACKEND)
    run(**arguments)
    gpulog.torch.watch(model)
    block = "model.layers.1" if kind == "llama" else "1"
    next(model.get_submodule(block).parameters()).data[0] = NAN
    gpulog.step()
    run(**arguments)
    ((_, module, _, _),) = log.faults()
    assert module.startswith(block)


@pytest.mark.parametrize("include", ["*", "*.mlp"])
def test_the_graph_of_an_unwatched_copy_does_not_serve_the_model(log, include):
    model = llama(2)
    gpulog.torch.watch(model, include=include)
    torch.compile(copy.deepcopy(model), backend=BACKEND)(input_ids=tokens())
    model.model.layers[1].mlp.up_proj.weight.data[0] = NAN
    gpulog.step()
    torch.compile(model, backend=BACKEND)(input_ids=tokens())
    ((_, module, _, _),) = log.faults()
    assert module.startswith("model.layers.1.mlp")


def test_the_loss_is_not_blamed_for_what_nobody_checked(log):
    model = blocks()
    gpulog.torch.watch(model, activations=False)
    model[1].poison.forwards.fill_(NAN)
    train(model)
    assert log.faults() == [(1, "Sequential", "forward", "NaN")]


def test_an_expert_that_got_no_token_does_not_draw_the_blame(log):
    class Experts(nn.Module):
        def __init__(self):
            super().__init__()
            self.busy, self.idle = nn.Linear(8, 8), nn.Linear(8, 8)

        def forward(self, x):
            return torch.cat([self.busy(x), self.idle(x[:0])])

    model = nn.Sequential(Experts(), nn.Linear(8, 8)).to(DEVICE)
    gpulog.torch.watch(model)
    gpulog.step()
    (model(rows()) * 0).sqrt().sum().backward()
    assert log.faults() == [(1, "Sequential", "backward", "NaN")]


def test_a_module_that_blocks_share_does_not_lead_to_the_first_of_them(log):
    class Twice(nn.Module):
        def __init__(self, act, factor):
            super().__init__()
            self.a, self.act, self.factor = nn.Linear(8, 8), act, factor

        def forward(self, x):
            return self.act(self.act(self.a(x)) * self.factor)

    act = nn.Tanh()
    model = nn.Sequential(*(Twice(act, factor) for factor in (1, 1, NAN))).to(DEVICE)
    gpulog.torch.watch(model)
    train(model)
    assert log.faults() == [(1, "Sequential", "forward", "NaN")]


def test_the_line_has_the_magnitudes_before_it_and_the_metrics_count_it(log):
    model, x = blocks(), rows()
    gpulog.torch.watch(model, name="net")
    first = model[0](x).detach()
    model[1].poison.forwards.fill_(INF)
    train(model, x)
    (line,) = log.lines(level="error")
    assert line["message"].startswith("first Inf in net.1.poison (forward): seen in the output of net.1.poison; ")
    before = [(line["fields"][f"before_{i}"], line["fields"][f"magnitude_{i}"]) for i in (1, 2)]
    assert before == [("net.1.a", model[1].a(first).abs().max().item()), ("net.0", first.abs().max().item())]
    assert log.scrape().one("gpulog_first_nonfinite_step", record="net", field="inf") == log.steps_before + 1


# The large outputs within a block are read only when needed, and a block of middling size is checked as a whole.
@pytest.mark.parametrize(
    ("count", "layers", "suffix"), [(4, False, ".poison"), (70_000, True, ".poison"), (70_000, False, "")]
)
def test_a_random_fault_is_found_at_any_size(log, count, layers, suffix):
    generator, model, x = random.Random(count), blocks(6), rows(count)
    gpulog.torch.watch(model, every=6, layers=layers)
    expected = []
    for step in range(2, 22, 2):
        train(model, x)
        block, direction = generator.randrange(6), generator.choice(["forward", "backward"])
        factor = getattr(model[block].poison, direction + "s").fill_(NAN)
        train(model, x)
        factor.fill_(1)
        expected.append((step, f"{block}{suffix}", direction, "NaN"))
    assert log.faults() == expected
    assert [line["step"] for line in log.lines(function="tripwire", level="info")] == list(range(3, 21, 2))


def test_a_lasting_fault_gets_no_second_line_from_a_pass_that_looks_closer(log):
    model, x = blocks(), rows(70_000)
    gpulog.torch.watch(model, every=4)
    for step in range(1, 8):
        model[1].poison.forwards.fill_(NAN if step > 2 else 1)
        train(model, x)
    assert log.faults() == [(3, "1", "forward", "NaN")]
    assert [line["step"] for line in log.lines(record="0.a")] == [1, 5]


def test_a_fault_that_keeps_coming_back_does_not_use_up_the_line_of_another(log):
    model = blocks()
    gpulog.torch.watch(model)
    for step in range(1, 41):
        model[0].poison.forwards.fill_(NAN if step % 2 == 0 else 1)
        train(model)
    model[0].poison.forwards.fill_(1)
    model[2].poison.forwards.fill_(INF)
    train(model)
    assert [fault[:2] for fault in log.faults()] == [(step, "0.poison") for step in (2, 4, 6, 8, 10, 16, 32)] + [
        (41, "2.poison")
    ]


class Between(Block):
    def forward(self, x):
        return self.b(self.a(x) * self.poison.forwards)


class InPlace(Block):
    def forward(self, x):
        y = self.a(x)
        self.b(x)
        return y.mul_(self.poison.forwards)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("kind", [Between, InPlace])
def test_a_fault_in_code_between_layers_is_not_blamed_on_a_layer(log, kind, mode):
    model = nn.Sequential(Block(), kind(), Block()).to(DEVICE)
    gpulog.torch.watch(model, every=0)
    model[1].poison.forwards.fill_(NAN)
    gpulog.step()
    with mode():
        model(rows())
    assert log.faults() == [(1, "1", "forward", "NaN")]


def test_a_bad_batch_and_a_bad_loss_are_not_blamed_on_the_model(log):
    model = blocks()
    gpulog.torch.watch(model)
    train(model, rows() * NAN)
    train(model)
    gpulog.step()
    (model(rows()).sum() * 0).log().backward()
    assert log.faults() == [(1, "Sequential", "forward", "NaN"), (3, "loss", "forward", "Inf")]
    assert "seen in the input of Sequential" in log.lines(level="error")[0]["message"]


def test_attention_that_does_not_call_its_children_is_watched(log):
    model = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).to(DEVICE)
    gpulog.torch.watch(model)
    model.self_attn.in_proj_bias.data[0] = NAN
    train(model, rows()[None])
    assert log.faults() == [(1, "self_attn", "forward", "NaN")]


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.o = nn.Linear(8, 8), nn.Linear(8, 8)

    def forward(self, x, bias):
        return self.o(self.q(x) + bias)


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention, self.rest = Attention(), Block()

    def forward(self, x, bias):
        return self.rest(self.attention(x, bias))


class Biased(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.layers = nn.Linear(8, 8), nn.ModuleList([Layer(), Layer()])
        self.register_buffer("factor", torch.tensor(NAN))

    def forward(self, x):
        x, bias = self.first(x), x * self.factor
        for layer in self.layers:
            x = layer(x, bias)
        return x


@pytest.mark.parametrize(("way", "count"), [("figures", 4), ("eager", 4), ("compiled", 4), ("compiled", 10_000)])
def test_a_bad_value_that_is_handed_down_is_blamed_on_the_module_that_made_it(log, way, count):
    model = nn.Sequential(nn.Identity(), Biased()).to(DEVICE)
    gpulog.torch.watch(model, every=int(way == "figures"))
    train(torch.compile(model, backend=BACKEND, fullgraph=True) if way == "compiled" else model, rows(count))
    assert log.faults() == [(1, "1", "forward", "NaN")]


@pytest.mark.parametrize("compiled", [False, True])
def test_each_output_of_the_model_is_checked(log, compiled):
    @dataclasses.dataclass
    class Result:
        hidden: torch.Tensor
        logs: torch.Tensor

    class Model(nn.Linear):
        def forward(self, x):
            return Result(hidden := super().forward(x), hidden.log())

    model = Model(8, 8, device=DEVICE)
    gpulog.torch.watch(model, every=0)
    gpulog.step()
    with torch.no_grad():
        (torch.compile(model, backend=BACKEND) if compiled else model)(rows(70_000))
    assert log.faults() == [(1, "Model", "forward", "NaN")]


@pytest.mark.parametrize(("block", "direction"), [(0, "forward"), (2, "forward"), (2, "backward")])
def test_a_nan_that_the_model_masks_gets_one_line_and_hides_no_fault(log, block, direction):
    class Masking(nn.Module):
        def __init__(self):
            super().__init__()
            self.softmax = nn.Softmax(-1)

        def forward(self, x):
            return x + self.softmax(torch.full_like(x, -INF)).nan_to_num()

    model = blocks()
    model[1] = Masking()
    watcher = gpulog.torch.watch(model)
    for _ in range(9):
        train(model)
    assert not watcher.first_bad(wait=True).is_bad_now
    getattr(model[block].poison, direction + "s").fill_(NAN)
    train(model)
    assert log.faults() == [(1, "1.softmax", "forward", "NaN"), (10, f"{block}.poison", direction, "NaN")]
    assert [line["fields"] for line in log.lines(function="tripwire", level="info")] == [{"tensor": "1.softmax"}]


def test_waiting_finds_a_parameter_that_the_last_update_has_ruined(log):
    model = blocks()
    watcher = gpulog.torch.watch(model)
    train(model)
    model[1].b.weight.data[0, 0] = INF
    assert not watcher.first_bad()
    assert watcher.first_bad(wait=True).tensor == "1.b.weight"
    for _ in range(3):
        train(model)
    assert log.faults() == [(1, "1.b", "update", "Inf")]


def test_the_loss_is_checked_though_the_optimizer_runs_within_the_backward_pass(log):
    model = blocks()
    for parameter in model.parameters():
        parameter.register_post_accumulate_grad_hook(lambda each: setattr(each, "grad", None))
    gpulog.torch.watch(model)
    gpulog.step()
    (model(rows()).sum() * NAN).backward()
    assert log.faults() == [(1, "loss", "forward", "NaN")]


def test_a_loss_that_overflows_when_it_is_scaled_is_no_fault(log):
    model = blocks()
    watcher = gpulog.torch.watch(model)
    torch.amp.GradScaler(DEVICE).scale((model(rows()).square().mean()[None] + 5).half()).backward()
    assert not watcher.first_bad(wait=True)


def test_compiling_one_model_leaves_another_as_exact_as_it_was(log):
    eager, compiled = blocks(), blocks()
    gpulog.torch.watch(eager)
    gpulog.torch.watch(compiled)
    for _ in range(2):
        torch.no_grad()(eager.eval())(rows())
    train(torch.compile(compiled, backend=BACKEND, fullgraph=True))
    eager.train()[1].poison.forwards.fill_(NAN)
    train(eager)
    assert log.faults() == [(2, "1.poison", "forward", "NaN")]


def test_every_layer_can_be_named_in_inference_mode(log):
    model = blocks().eval()
    gpulog.torch.watch(model, every=0, layers=True)
    model[1].poison.forwards.fill_(NAN)
    gpulog.step()
    torch.inference_mode()(model)(rows())
    assert log.faults() == [(1, "1.poison", "forward", "NaN")]


class Mask(nn.Module):
    def forward(self, x):
        return x.masked_fill(x < self.floor, -INF)


def test_a_mask_is_no_fault_until_a_nan_follows(log):
    model = nn.Sequential(nn.Linear(8, 8), Mask(), nn.Softmax(-1)).to(DEVICE)
    gpulog.torch.watch(model, name="masked")
    model[1].floor = -0.5
    train(model)
    assert log.faults() == [] and log.figures("tripwire")["masked"]["minus_inf"] == 1
    assert sum(n for labels, n in log.scrape().samples("gpulog_nonfinite_total") if "masked" in labels["record"]) == 0
    model[1].floor = 100
    train(model)
    assert log.faults() == [(2, "masked.2", "forward", "NaN")]
    assert log.lines(level="error")[0]["message"].endswith("; it follows -Inf in masked.1")


def test_overflows_that_a_scaler_expects_are_counted_apart_and_gradients_are_unscaled(log):
    model, x = blocks(), rows()
    scaler, optimizer = torch.amp.GradScaler(DEVICE, 2.0**24), torch.optim.SGD(model.parameters(), 0)
    gpulog.torch.watch(model, name="scaled")
    for step in range(1, 16):
        gpulog.step()
        optimizer.zero_grad()
        with torch.autocast(DEVICE, torch.float16):
            loss = model(x * (NAN if step == 15 else 1)).square().mean()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        if step == 14:
            norm = model[0].a.weight.grad.norm().item()
            assert log.scrape().total("gpulog_nonfinite_total", record="scaled") == 0
            assert log.scrape().one("gpulog_values_sum", record="scaled", field="overflows") > 0
    assert log.faults() == [(15, "scaled", "forward", "NaN")]
    assert log.figures("gradient")["scaled.0.a.weight"]["l2"] == pytest.approx(norm, rel=0.01)


def test_a_gradient_that_no_scale_mends_is_a_fault(log):
    model = blocks()
    scaler, optimizer = torch.amp.GradScaler(DEVICE, 2.0**-12), torch.optim.SGD(model.parameters(), 0)
    gpulog.torch.watch(model)
    model[1].poison.backwards.fill_(NAN)
    for _ in range(5):
        gpulog.step()
        optimizer.zero_grad()
        scaler.scale(model(rows()).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
    assert log.faults() == [(3, "1.poison", "backward", "NaN")]
