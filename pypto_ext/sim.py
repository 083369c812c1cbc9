"""A simulated NPU, for trying the NPU kernel with no card. It shows results, not speed."""

from __future__ import annotations

import types

import torch

from ._runtime import native
from ._runtime.unstable import privateuse1_name, register_device_module
from .npu import captured, devices
from .planning import NPU_TARGETS

_NAME = "npusim"


def _device_module() -> types.ModuleType:
    """What PyTorch expects of torch.<device>."""
    module = types.ModuleType(f"torch.{_NAME}")
    vars(module).update(
        is_available=lambda: True,
        is_initialized=lambda: True,
        device_count=lambda: 1,
        current_device=lambda: 0,
        synchronize=lambda device=None: None,
        get_amp_supported_dtype=lambda: [torch.float16, torch.bfloat16],
        # Random numbers come from the CPU's generator.
        manual_seed_all=lambda seed: None,
        get_rng_state=lambda device=None: torch.get_rng_state(),
        set_rng_state=lambda state, device=None: torch.set_rng_state(state),
        _is_in_bad_fork=lambda: False,
    )
    return module


def enable(target: str = "a2") -> torch.device:
    """Registers a simulated Ascend NPU for the rest of the process, and returns its device.

    It runs the NPU's kernel in Triton's interpreter, so it shows results and not speed. It needs
    the `sim` extra. Calling it again changes the target.

    Args:
        target: the NPU to simulate: "a2", "a3", "950pr" or "950dt".

    Example:
        >>> device = pypto.sim.enable("a2")
        >>> pypto.index_put_(torch.zeros(3, device=device), [2, 0], 5.0).cpu()
        tensor([5., 0., 5.])

    In plain PyTorch with torch_npu and a card, the device is `torch.device("npu")`.
    """
    if target not in NPU_TARGETS:
        raise ValueError(f"target is {target!r}; expected one of {', '.join(NPU_TARGETS)}")
    owner = privateuse1_name()
    taken = RuntimeError(
        f"a process has one PrivateUse1 device, and '{owner}' has taken it. To simulate beside "
        "an installed torch_npu, start Python with TORCH_DEVICE_BACKEND_AUTOLOAD=0."
    )
    if owner not in (_NAME, "privateuseone"):
        raise taken
    try:
        from .npu.interpreter import Interpreter
    except ImportError as error:
        raise ImportError(
            f"the simulator needs Triton's interpreter ({error}); install pypto_ext's sim extra"
        ) from error
    native.load_simulator()
    if owner != _NAME and not torch.ops.pypto._sim_slot_is_free():
        raise taken
    devices.install(Interpreter(target))
    if owner != _NAME:
        torch.utils.rename_privateuse1_backend(_NAME)
        register_device_module(_NAME, _device_module())
        torch.ops.pypto._sim_install()
        # Autograd makes its device threads at the first backward pass, which may be over.
        torch.autograd.set_multithreading_enabled(False)
    device = torch.device(_NAME, 0)
    # On a card, the small write that tests it does this.
    captured.ledger_of(device, is_capturing=False)
    return device
