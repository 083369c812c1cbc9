"""Takes every variant of the NPU kernels through Ascend's compiler, for all four targets.

The launches come from the real planner and launcher, on meta tensors. bishengir-compile lowers
each as far as it can without CANN: through buffer placement and pipe synchronisation. Needs
triton-ascend and ascendnpu-ir.
"""

from __future__ import annotations

import argparse
import dataclasses
import functools
import importlib.util
import itertools
import math
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch

import pypto_ext
from pypto_ext.dtypes import INDEX_DTYPES, VALUE_DTYPES
from pypto_ext.npu import kernels, launcher

TARGETS = {
    "a2": "Ascend910B1",
    "a3": "Ascend910_9382",
    "950pr": "Ascend950PR_9589",
    "950dt": "Ascend950DT_9582",
}
_POINTERS = {
    torch.int8: "*i8",
    torch.int16: "*i16",
    torch.int32: "*i32",
    torch.int64: "*i64",
    torch.float16: "*fp16",
    torch.float32: "*fp32",
}


class CompileError(Exception):
    pass


@dataclasses.dataclass(frozen=True)
class Variant:
    """Everything that Triton compiles a kernel for."""

    target: str
    kernel: str
    signature: tuple[tuple[str, str], ...]
    constants: tuple[tuple[str, Any], ...]

    def __str__(self) -> str:
        types = dict(self.signature)
        pointers = [types[name] for name in ("input", "index", "index0") if name in types]
        constants = [f"{name}={value}" for name, value in self.constants]
        return " ".join([self.target, self.kernel, *pointers, *constants])


def variants_of(target: str, *call: Any, **options: Any) -> dict[Variant, int]:
    """The kernels that a call launches, each with the planner's figure for its buffers."""
    input, indices, values, accumulate = call
    plan = pypto_ext.plan(input, indices, values, accumulate, target, **options)
    assert plan.launch and plan.launch["kernel_bytes"] <= plan.buffer_bytes <= plan.buffer_capacity
    figure = plan.launch["kernel_bytes"]
    found = {}

    def record(kernel: Any, programs: int, arguments: dict[str, Any]) -> None:
        signature, constants = [], []
        for parameter in kernel.params:
            name, value = parameter.name, arguments[parameter.name]
            if parameter.is_constexpr:
                constants.append((name, value))
            else:
                assert parameter.do_not_specialize
                signature.append((name, parameter.annotation_type or _POINTERS[value.dtype]))
        found[Variant(target, kernel.__name__, tuple(signature), tuple(constants))] = figure

    # Skipping launches the same kernels, and needs no data to read back.
    launcher.launch(record, input, indices, values, {**plan.launch, "outside": "skip"})
    return found


def _largest_tile(target: str, dtype: torch.dtype) -> int:
    """The widest row that the unified buffer's rule admits, beside one block of indices."""
    one = torch.empty(1, device="meta")
    capacity = pypto_ext.plan(one, one.long(), one, target=target).buffer_capacity
    return (capacity - 32) // dtype.itemsize


def _calls(target: str) -> Iterator[dict[Variant, int]]:
    def call(dtype: torch.dtype, index: torch.dtype, width: int, add: bool, **options: Any) -> Any:
        empty = functools.partial(torch.empty, device="meta")
        table, values = empty(100, width, dtype=dtype), empty(500, width, dtype=dtype)
        return variants_of(target, table, [empty(500, dtype=index)], values, add, **options)

    for index in INDEX_DTYPES:
        yield call(torch.float32, index, 768, False)
    for dtype, add in itertools.product(VALUE_DTYPES, (False, True)):
        largest = _largest_tile(target, dtype)
        # The smallest block, an ordinary row, and the largest legal tile.
        for width, tile in ((1, None), (768, None), (largest, [1, largest])):
            each = functools.partial(call, dtype, width=width, add=add, tile_shape=tile)
            yield each(torch.long)
            yield each(torch.long, unique_indices=True)
            yield each(torch.int, unique_indices=True, skip_out_of_bounds=True)
            if add and dtype in (torch.float16, torch.bfloat16):
                yield each(torch.long, accumulate_dtype=torch.float32)


def all_variants(targets: list[str]) -> dict[Variant, int]:
    found: dict[Variant, int] = {}
    for target in targets:
        for variants in _calls(target):
            for variant, figure in variants.items():
                found[variant] = min(figure, found.get(variant, figure))
    return found


def _without_target(variant: Variant) -> Variant:
    return dataclasses.replace(variant, target="")


@functools.lru_cache(1)
def _to_linalg(variant: Variant) -> str:
    from triton._C.libtriton import ir
    from triton.backends.ascend import compiler
    from triton.compiler import ASTSource

    options = compiler.NPUOptions()
    context = ir.context()
    ir.load_dialects(context)
    kernel = getattr(kernels, variant.kernel)
    source = ASTSource(kernel, dict(variant.signature), dict(variant.constants))
    metadata = dataclasses.asdict(options)
    module = compiler.make_ttir(source.make_ir(options, {}, {}, context), metadata, options)
    try:
        return compiler.ttir_to_linalg(module, metadata, options, named_ops=True)
    except subprocess.CalledProcessError as error:
        raise CompileError(error.stderr.decode()) from None


def lower(variant: Variant) -> str:
    """Returns the module after buffer placement."""
    package = importlib.util.find_spec("ascendnpuir")
    assert package and package.origin, "pip install ascendnpu-ir"
    programs = Path(package.origin).parent / "bin"
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder) / "kernel.mlir"
        source.write_text(_to_linalg(_without_target(variant)))
        # A 950's compiler takes the missing last stage for a reason to run four more times. Tuning
        # mode stops that, but says nothing of a failure, so the usual mode then has its turn.
        for mode in (["--enable-tuning-mode=true"], []):
            done = subprocess.run(
                [
                    programs / "bishengir-compile",
                    source,
                    f"--target={TARGETS[variant.target]}",
                    "--enable-hfusion-compile=true",
                    "--enable-triton-kernel-compile=true",
                    "--enable-auto-multi-buffer=true",
                    f"--save-temps={folder}",
                    *mode,
                ],
                cwd=folder,
                env={**os.environ, "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"},
                capture_output=True,
                text=True,
                check=False,
            )
            # It always exits with 1, for want of hivmc, the last stage, which ships only in CANN.
            if modules := list(Path(folder).rglob("module.hivm.opt.mlir")):
                return modules[0].read_text()
        raise CompileError(done.stderr)


def buffer_bytes(module: str) -> int:
    """The end of the highest buffer that the compiler placed in the unified buffer."""
    constant = r"(%\w+) = (?:arith.constant |llvm.mlir.constant\()(\d+) : i64"
    placed = r"pointer_cast\(([^)]*)\) : memref<((?:\d+x)*)[a-z]+(\d+)[^\n]*address_space<ub>"
    ends = []
    for function in module.split("func.func "):
        constants = dict(re.findall(constant, function))
        for addresses, shape, bits in re.findall(placed, function):
            size = math.prod(map(int, shape.split("x")[:-1])) * int(bits)
            ends += [int(constants[name]) + -(-size // 8) for name in addresses.split(", ")]
    if not ends:
        raise CompileError("the module places no buffer")
    return max(ends)


def examine(item: tuple[Variant, int]) -> tuple[int, str | None]:
    """Returns the compiler's buffer figure, and what is wrong with the variant, if anything."""
    variant, figure = item
    try:
        module = lower(variant)
        used = buffer_bytes(module)
    except CompileError as error:
        return 0, f"does not compile: {error}"
    if used > figure:
        return used, f"takes {used} bytes of unified buffer, but the planner says {figure}"
    if re.search(r"memref\.store [^\n]*address_space<gm>", module):
        return used, "makes a scalar store to memory"
    # Only places and offsets, which are i32 or i64 and never floats or bytes, are read singly.
    if re.search(r"memref\.load [^\n]*x(f\d+|i8|i16)\b[^\n]*address_space<gm>", module):
        return used, "reads a row one element at a time"
    if not all(re.search(rf"hivm\.hir\.{op} |@{op}_(gm|ubuf)", module) for op in ("load", "store")):
        return used, "moves no block"
    return used, None


def oversize_fails(target: str) -> bool:
    """Shows that the check can fail: a block larger than the buffer must not compile."""
    variant = next(v for v in next(_calls(target)) if v.kernel == "write_runs")
    constants = {**dict(variant.constants), "BLOCK": 1 << 17}
    try:
        lower(dataclasses.replace(variant, constants=tuple(constants.items())))
    except CompileError as error:
        return "ub overflow" in str(error)
    return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--targets", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--only", default="", metavar="REGEX", help="variants to compile")
    parser.add_argument("--verbose", action="store_true", help="print every variant")
    arguments = parser.parse_args()
    items = [
        item
        for item in all_variants(arguments.targets).items()
        if re.search(arguments.only, str(item[0]))
    ]
    # The targets share the first stages of one variant, if one worker takes them in a row.
    items.sort(key=lambda item: str(_without_target(item[0])))
    faults = [
        f"{t}: an oversize block compiles" for t in arguments.targets if not oversize_fails(t)
    ]
    highest = 0.0
    # A forked worker would wait for MLIR's threads, which it does not inherit.
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        results = pool.map(examine, items, chunksize=len(arguments.targets))
        for (variant, figure), (used, fault) in zip(items, results, strict=True):
            highest = max(highest, used / figure)
            if arguments.verbose:
                print(f"{variant}: compiler {used} B, planner {figure} B", flush=True)
            if fault:
                faults.append(f"{variant}: {fault}")
    print(*faults, sep="\n", end="\n" if faults else "")
    print(
        f"{len(items)} variants lowered for {', '.join(arguments.targets)}, with {len(faults)} "
        f"faults. The compiler took at most {highest:.0%} of the planner's buffer figure."
    )
    sys.exit(1 if faults or not items else 0)


if __name__ == "__main__":
    main()
