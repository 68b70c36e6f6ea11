"""Inside jax.jit a call would run once, at tracing."""

import pytest

from support.in_process import gpulog

jax = pytest.importorskip("jax")

CALLS = {
    "step": lambda x: gpulog.step(),
    "log": lambda x: gpulog.log(total=x.sum()),
    "watch": lambda x: gpulog.watch("x", x),
    "message": lambda x: gpulog.info("here"),
    "timer": lambda x: gpulog.timer("work"),
}


@pytest.mark.parametrize("call", CALLS)
def test_a_call_in_a_traced_function_says_what_to_do(log, call):
    with pytest.raises(RuntimeError, match=r"jax\.debug\.callback"):
        jax.jit(jax.grad(lambda x: (CALLS[call](x), x.sum())[1]))(jax.numpy.ones(3))


def test_what_the_error_advises_works_and_so_does_a_tree_of_arrays(log):
    run = jax.jit(lambda x: jax.debug.callback(lambda loss: gpulog.log(loss=loss), x.sum()))
    for i in range(3):
        run(jax.numpy.ones(2) * i)
    jax.effects_barrier()
    gpulog.watch({"layer": {"w": jax.numpy.ones(4, "float8_e4m3fn")}})
    assert [line["fields"]["loss"] for line in log.lines(record="log")] == [0, 2, 4]
    assert log.figures("watch")["layer.w"]["l2"] == 2
