"""The figures of arrays and of models."""

import pytest

from support.in_process import DEVICE, NAN, blocks, figures_of, gpulog, nn, rows, torch, train

TYPES = "float8_e4m3fn float8_e5m2 float16 bfloat16 float32 float64 complex64 int8 uint8 int16 int32 int64 bool"


@pytest.mark.parametrize("dtype", TYPES.split())
def test_the_figures_match_pytorchs_own_in_any_layout(log, dtype):
    shape = (13, 61, 304)
    x = torch.randn(shape, device=DEVICE) * 2.0 ** torch.randint(-30, 6, shape, device=DEVICE)
    x = (x.abs() if dtype == "uint8" else x * (x > -1) if dtype == "bool" else x).to(getattr(torch, dtype))
    if x.is_complex():
        x = (x + 1j * x.flip(0)).conj()
    views = {
        "dense": x,
        "permuted": x.permute(2, 0, 1),
        "offset": x.flatten()[3:-5],
        "rows": x[:, :, :256],
        "ragged rows": x.flatten()[: 300 * 777].view(300, 777)[:, 1:700],
        "planes": x[::2, 5:, 3:290],
        "sliced": x[::2, 5:, ::3],
        "expanded": x[0, 0].expand(50, 304),
        "one": x[1, 2, 3],
    }
    gpulog.watch(views)
    real = {name: torch.view_as_real(view.resolve_conj()) if x.is_complex() else view for name, view in views.items()}
    assert log.figures("watch") == {name: figures_of(view) for name, view in real.items()}


def test_fp8_has_its_own_nan_and_can_be_logged(log):
    x = torch.tensor([448, NAN, -1.5], device=DEVICE).to(torch.float8_e4m3fn)
    gpulog.watch("x", x)
    gpulog.log(last=x[2])
    assert {"nan": 1, "inf": 0, "max": 448, "min": -1.5}.items() <= log.figures("watch")["x"].items()
    assert log.figures("python") == {"log": {"last": -1.5}}


def test_a_model_has_figures_of_outputs_gradients_and_weights_in_its_first_step_and_each_hundredth(log):
    model, x = blocks(1), rows()
    gpulog.torch.watch(model, weights=True)
    for _ in range(202):
        train(model, x)
    assert {line["step"] for line in log.lines() if line.get("kernel") != "tripwire"} == {1, 101, 201}
    assert log.figures("gradient") == {name: figures_of(each.grad) for name, each in model.named_parameters()}
    assert log.figures("weight") == {name: figures_of(each) for name, each in model.named_parameters()}
    outputs = log.figures("activation")
    assert list(outputs) == ["0.a", "0.poison", "0.b", "0", "Sequential"]
    assert outputs["0.a"] == figures_of(model[0].a(x))


def test_a_layer_that_is_called_thrice_or_written_over_has_true_figures(log):
    class Loop(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.clip, self.outputs = nn.Linear(8, 8), nn.ReLU(inplace=True), []

        def forward(self, x):
            for _ in range(3):
                self.outputs.append((x := self.layer(x)).clone())
                x = self.clip(x)
            return x

    model = nn.Sequential(Loop()).to(DEVICE)
    gpulog.torch.watch(model)
    train(model)
    (line,) = log.lines(record="0.layer")
    assert line["fields"] == figures_of(torch.cat(model[0].outputs))


def test_evaluation_is_kept_apart_and_does_not_flood(log):
    model = blocks(1)
    gpulog.torch.watch(model)
    train(model)
    with torch.no_grad():
        for _ in range(50):
            model.eval()(rows())
    assert [line["kernel"] for line in log.lines(record="0.a")] == ["activation", "eval"]


def test_options_choose_what_is_watched(log):
    model = blocks()
    gpulog.torch.watch(model, every=2, include=["1", "2.*"], exclude=["*.poison", "*.bias"])
    for _ in range(4):
        train(model)
    assert set(log.figures("activation")) == {"1.a", "1.b", "1", "2.a", "2.b"}
    assert set(log.figures("gradient")) == {f"{block}.{layer}.weight" for block in "12" for layer in "ab"}
    assert [line["step"] for line in log.lines(record="1")] == [1, 3]


@pytest.mark.parametrize(
    ("options", "error"), [({"include": "layer*"}, "matches no name"), ({"every": -1}, "expected a number of steps")]
)
def test_a_bad_option_says_why(log, options, error):
    with pytest.raises(ValueError, match=error):
        gpulog.torch.watch(blocks(), **options)


def test_two_models_keep_their_figures_apart(log):
    first, second = blocks(1), blocks(1)
    gpulog.torch.watch(first)
    gpulog.torch.watch(second)
    train(first)
    second(rows()).sum().backward()
    names = [line["record"] for line in log.lines(kernel="gradient") if line["record"].endswith("a.bias")]
    assert names == ["0.a.bias", "Sequential2.0.a.bias"]


def test_a_mixture_of_experts_is_checked_whole_and_has_few_series(log):
    class Mixture(nn.Module):
        def __init__(self):
            super().__init__()
            self.experts = blocks(400, 2)

        def forward(self, x):
            return sum(expert(x) for expert in self.experts) / 400

    model, x = nn.Sequential(Mixture(), Mixture(), Mixture()), rows(2, 2)
    gpulog.torch.watch(model, include="*.experts.*")
    train(model, x)
    gradients = torch.cat([each.grad.flatten() for each in model[1].parameters()])
    assert log.figures("gradient")["1.experts"] == figures_of(gradients)
    assert len(log.lines()) < 20
    model[1].experts[333].b.bias.data[0] = NAN
    train(model, x)
    assert log.faults() == [(2, "1.experts.333.b", "forward", "NaN")]


@pytest.mark.parametrize(("every", "is_thinned"), [(None, True), (100, False)])
def test_short_steps_skip_figures_unless_they_were_asked_for(log, every, is_thinned):
    model = nn.Sequential(*(nn.LayerNorm(8, bias=False) for _ in range(500))).to(DEVICE)
    gpulog.torch.watch(model, every=every)
    for step in range(600):
        train(model) if step % 100 == 0 else gpulog.step()
    sets = len(log.lines(record="0"))
    assert 2 <= sets < 6 if is_thinned else sets == 6
