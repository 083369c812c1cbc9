"""Models and gradients to export."""

import torch
from torch.fx.experimental.proxy_tensor import make_fx

import pypto_ext as pypto

REDUCTIONS = [None, "sum", "prod", "amax", "amin", "mean"]


class Model(torch.nn.Module):
    def __init__(self, reduce, **options):
        super().__init__()
        self.options = {"reduce": reduce, **options}

    def forward(self, x, index, values, rows):
        derived = {"values_index": rows, "values_scale": values[:1]}
        x = pypto.index_put(x, index, values, **self.options, **derived)
        pypto.index_put_(x[1:], [None, index[:, None] % 2], values[:, :1], **self.options)
        return pypto.index_put(x, x[:, 0] > 0, 2, **self.options)


# With no upper bound, torch 2.7 cannot export a slice.
COUNT = {0: torch.export.Dim("count", max=2**31)}
DYNAMIC = ({0: torch.export.Dim("rows", min=3, max=2**31)}, COUNT, COUNT, COUNT)


def example(rows, positions, dtype=torch.float32, lowest=0):
    x, values = ((torch.randn(n, 3) * 2).to(dtype) for n in (rows, positions))
    index, chosen = torch.randint(lowest, rows, [positions]), torch.randint(positions, [positions])
    return x, index, values, chosen


def exported_gradients(function, arguments, dynamic=None):
    """A program that gives the gradients of the function's floating-point arguments."""

    def gradients(*arguments):
        arguments = [t.detach().requires_grad_(t.is_floating_point()) for t in arguments]
        leaves = [each for each in arguments if each.requires_grad]
        return torch.autograd.grad(function(*arguments).square().sum(), leaves)

    traced = make_fx(gradients, tracing_mode="symbolic" if dynamic else "fake")(*arguments)
    shapes = dynamic and torch.export.ShapesCollection()
    for tensor, sizes in zip(arguments, dynamic or (), strict=False):
        shapes[tensor] = sizes
    return gradients, torch.export.export(traced, arguments, dynamic_shapes=shapes, strict=False)


def through_onnx(model, arguments, dynamic):
    import onnxruntime

    exported = torch.onnx.export(model, arguments, dynamo=True, dynamic_shapes=dynamic)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 4
    session = onnxruntime.InferenceSession(
        exported.model_proto.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )

    def run(*tensors):
        pairs = zip(session.get_inputs(), tensors, strict=True)
        return torch.from_numpy(session.run(None, {i.name: t.numpy() for i, t in pairs})[0])

    run.nodes = exported.model_proto.graph.node
    return run
