"""The watcher's part in a graph of torch.compile: one operator, at outputs that the compiler would store anyway.

Which module it checks is told by the address of a tensor, so that equal blocks share one graph. It is declared to write
another tensor, which keeps the checks in order where PyTorch's effects cannot, as inside a checkpoint.
"""

from __future__ import annotations

import weakref
from typing import Any

import torch
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch.fx.experimental.symbolic_shapes import statically_known_true

from gpulog.torch._places import Role, Watched
from gpulog.torch._tensors import CODES, members, stay_uncompiled

AT_ONCE = 8  # As in native/watch.hpp.
_SMALL = 1 << 16  # Elements. Where layers are this small, a check of each costs microseconds.

# It adds no guard, but older compilers cannot trace it.
_is_certain = statically_known_true if torch.__version__ >= "2.9" else bool

_checks: weakref.WeakSet[Check] = weakref.WeakSet()
_by_address: weakref.WeakValueDictionary[int, Check] = weakref.WeakValueDictionary()
_orders: dict[str, Any] = {}


@stay_uncompiled
def _run(outputs: Any, inputs: Any, tag: Any, _order: Any, flags: int) -> None:
    check = _by_address.get(tag.data_ptr())
    if check is not None:
        check.native.leave(check.place, check.role, flags | AT_ONCE, inputs, outputs)


_library = torch.library.Library("gpulog", "FRAGMENT")
_library.define(
    "check(Tensor[] outputs, Tensor[] inputs, Tensor tag, Tensor(a!) order, int flags) -> ()",
    tags=(torch.Tag.flexible_layout,),
)
_library.impl("check", _run, "CompositeExplicitAutograd")
torch.library.register_fake("gpulog::check", lambda *_: None, lib=_library)


def _static_tensor(device: str) -> Any:
    with torch.inference_mode(False):
        tensor = torch.empty(1, device=device)
    torch._dynamo.mark_static_address(tensor, guard=False)
    return tensor


@torch.compiler.assume_constant_result
def _prepare(key: int, device: str) -> bool:
    """Runs while a graph is traced. Returns whether that may have checks: an exported one or a branch may not."""
    output = InstructionTranslator.current_tx().output
    tracer = output.current_tracer
    while tracer.source_target is torch.ops.higher_order.tag_activation_checkpoint:
        tracer = tracer.parent
    if output.export or tracer.parent is not None or torch._C._are_functorch_transforms_active():
        return False
    if device not in _orders:
        _orders[device] = _static_tensor(device)
    for check in _checks:
        if check.key == key and device not in check.tags:
            check.tags[device] = _static_tensor(device)
            _by_address[check.tags[device].data_ptr()] = check
    return True


def _floats_in(value: Any, depth: int = 3) -> list[Any]:
    if isinstance(value, torch.Tensor):
        value = value.to_local() if hasattr(value, "to_local") else value
        is_plain = type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout == torch.strided
        return [value] if is_plain and value.dtype in CODES and value.device.type in ("cpu", "cuda") else []
    if not isinstance(value, dict) and depth == 3 and hasattr(value, "__dataclass_fields__"):
        value = members(value)
    items = value.values() if isinstance(value, dict) else value if isinstance(value, (tuple, list)) else ()
    return [tensor for item in items for tensor in _floats_in(item, depth - 1)] if depth else []


def is_small(tensor: Any) -> bool:
    return bool(torch.is_grad_enabled() and _is_certain(tensor.numel() <= _SMALL))


def _stand_in(tensor: Any, is_first: bool) -> Any:
    """For an input or a further output: the greatest value of each row, which fuses with what makes the row.

    Were the tensor itself stored for the check, it would be kept for the backward pass too. And Inductor would lay a
    table of positions out as it liked, and within a checkpoint hand that layout to attention kernels that refuse it.
    An image is stored anyway.
    """
    if tensor.dim() == 0 or (is_first and tensor.dim() > 3) or tensor.is_complex() or tensor.element_size() == 1:
        return tensor
    return tensor.amax(-1) if _is_certain(tensor.shape[-1] > 0) else tensor


def _is_stored(module: Any) -> bool:
    """Whether a compiler is likely to write the module's output to memory. Of leaves, that goes for matrix products."""
    if type(module) is torch.nn.Sequential and len(module):
        return _is_stored(module[-1])
    parameters = [each for each in module._parameters.values() if each is not None]
    return bool(module._modules) or any(torch.nn.parameter.is_lazy(each) or each.dim() > 1 for each in parameters)


class Check:
    def __init__(self, native: Any, watched: Watched, key: int, layers: bool) -> None:
        self.native, self.place, self.key = native, watched.place, key
        self.role = int(Role.PARENT if watched.role == Role.BLOCK else watched.role)
        is_wanted = layers or watched.role in (Role.BLOCK, Role.ROOT) or _is_stored(watched.module)
        # PyTorch saves what is computed from a checked tensor, and does not compute it again for the backward pass. For
        # logits, and for the sum at the end of a block whose parts are checked, that takes too much memory.
        parts = sum(bool(child._modules) and _is_stored(child) for child in watched.module.children())
        is_costly = watched.role in (Role.LEAF, Role.INNER_LEAF) or (watched.role == Role.BLOCK and parts > 1)
        has_parameters = next(watched.module.parameters(), None) is not None
        self.plan = (bool(is_wanted), is_costly and not layers, has_parameters)
        self.tags: dict[str, Any] = {}
        if is_wanted:
            _checks.add(self)


def trace(key: int, plan: Any, tags: dict[str, Any], flags: int, inputs: Any, output: Any) -> None:
    is_wanted, only_if_small, has_parameters = plan
    outputs = _floats_in(output) if is_wanted else []
    if not outputs or (not has_parameters and torch.is_grad_enabled() and not outputs[0].requires_grad):
        return  # See _stand_in.
    device = outputs[0].device
    if _prepare(key, str(device)) and str(device) in tags and (not only_if_small or is_small(outputs[0])):
        given = [each.detach() for each in _floats_in(inputs, 4) if each.device == device]
        stand_ins = [_stand_in(each, i == 0) for i, each in enumerate(given)]
        # A loss tells of the logits beside it.
        own = [each.detach() for each in (outputs if outputs[0].dim() else outputs[:1]) if each.device == device]
        own = own[:1] + [_stand_in(each, False) for each in own[1:]]
        torch.ops.gpulog.check(own, stand_ins, tags[str(device)], _orders[str(device)], flags)


def make_graphs_see_hooks(model: Any) -> None:
    """By default a graph that was made without hooks, earlier or of a copy, would serve a module that has them."""
    torch._dynamo.config.skip_nnmodule_hook_guards = False
    codes = {torch._dynamo.external_utils.wrap_inline(len).__code__}  # The frame of PyTorch's own modules.
    for forward in {
        type(module).forward for module in model.modules() if not isinstance(module, torch.jit.ScriptModule)
    }:
        while hasattr(forward, "__code__"):
            codes.add(forward.__code__)
            forward = getattr(forward, "__wrapped__", None)
    if any(map(torch._dynamo.eval_frame._debug_get_cache_entry_list, codes)):
        torch._dynamo.reset_code_caches()
