"""A step of training for each convolution and aggregation that PyTorch Geometric exports."""

import inspect

import pytest
import torch
from torch import nn

from tests.graphs import without_codegen

if not hasattr(torch.jit, "script"):
    pytest.skip("PyTorch Geometric needs TorchScript", allow_module_level=True)
geometric = pytest.importorskip("torch_geometric.nn")

pytestmark = [pytest.mark.long, pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
NODES, EDGES, WIDTH, KINDS = 20, 100, 8, 3
EDGE_TYPE = ("node", "to", "node")
# The layers that cannot run, even in eager mode, without another package.
NEEDS = {
    **dict.fromkeys(["CuGraphSAGEConv", "CuGraphGATConv", "CuGraphRGCNConv"], "pylibcugraphops"),
    **dict.fromkeys(["GravNetConv", "DynamicEdgeConv", "XConv", "SplineConv"], "pyg_lib"),
    "FusedGATConv": "dgNN",
    "PANConv": "torch_sparse",
}
OPTIONS = {
    "EquilibriumAggregation": {"num_layers": [WIDTH]},
    "GMMConv": {"separate_gaussians": True},
    "HypergraphConv": {"heads": 1},
    "MLPAggregation": {"num_layers": 1},
}
EXPORTED = {*geometric.conv.__all__, *geometric.aggr.__all__} - {"MessagePassing", "Aggregation"}


def linear(inputs, outputs=WIDTH):
    return nn.Sequential(nn.Linear(inputs, outputs), nn.Tanh())


def make_layer(name):
    """Each required argument gets the value of its name. Some layers take more."""
    widths = ["in_channels", "out_channels", "channels", "hidden_channels"]
    widths += ["edge_dim", "edge_type_emb_dim", "edge_attr_emb_dim"]
    counts = ["K", "k", "num_layers", "processing_steps", "dim", "kernel_size", "patch_size"]
    by_name = {
        **dict.fromkeys(widths, WIDTH),
        **dict.fromkeys(counts, 2),
        **dict.fromkeys(["num_relations", "num_node_types", "num_edge_types"], KINDS),
        **dict.fromkeys(["alpha", "q"], 0.3),
        **{key: ["mean", "max", "std"] for key in ("aggregators", "aggrs", "aggr")},
        **{key: ["identity", "amplification"] for key in ("scalers", "scaler")},
        "deg": torch.tensor([0, 2, 4, 6, 4, 2]),
        "first_aggr": True,
        "max_num_elements": EDGES,
        "metadata": (["node"], [EDGE_TYPE]),
        "nn": linear(WIDTH * {"EdgeConv": 2}.get(name, 1), WIDTH ** {"NNConv": 2}.get(name, 1)),
        "gate_nn": linear(WIDTH, 1),
        "conv": geometric.SAGEConv(WIDTH, WIDTH),
        "convs": {EDGE_TYPE: geometric.SAGEConv(WIDTH, WIDTH)},
        "mlp_h": linear(WIDTH, 3),
        "mlp_f": linear(WIDTH + 3),
        "mlp_g": linear(WIDTH),
    }
    parameters = inspect.signature((kind := getattr(geometric, name)).__init__).parameters
    required = (key for key, each in parameters.items() if each.default is each.empty)
    given = {key: by_name[key] for key in required if key in by_name}
    given.update({"heads": 2} if "heads" in parameters else {}, **OPTIONS.get(name, {}))
    return kind(**given)


def make_arguments(name):
    x, e = (torch.randn(rows, WIDTH, requires_grad=True) for rows in (NODES, EDGES))
    # No edge repeats. Layers assign by edge, and PyTorch gives an overwritten value a gradient.
    pairs, kinds = torch.randperm(NODES**2)[:EDGES], torch.randint(KINDS, [EDGES])
    edges = torch.stack([pairs // NODES, pairs % NODES])
    position, normal = torch.randn(2, NODES, 3)
    if name in geometric.aggr.__all__:
        options = {"max_num_elements": 12} if name == "PatchTransformerAggregation" else {}
        return (e, edges[0].sort().values), {"dim_size": NODES, **options}
    neighbours = torch.stack([edges[0, : 4 * NODES], torch.arange(NODES).repeat_interleave(4)])
    special = {
        **dict.fromkeys(["GINEConv", "NNConv", "PDNConv"], (x, edges, e)),
        **dict.fromkeys(["RGCNConv", "FastRGCNConv", "RGATConv"], (x, edges, kinds)),
        **dict.fromkeys(["PointNetConv", "PointTransformerConv"], (x, position, edges)),
        **dict.fromkeys(["GCN2Conv", "FAConv"], (x, x.detach().cos(), edges)),
        **dict.fromkeys(["HGTConv", "HANConv", "HeteroConv"], ({"node": x}, {EDGE_TYPE: edges})),
        "DNAConv": (torch.randn(NODES, 3, WIDTH, requires_grad=True), edges),
        "GMMConv": (x, edges, torch.rand(EDGES, 2)),
        "HEATConv": (x, edges, kinds[:NODES], kinds, e),
        "MeshCNNConv": (x, neighbours),
        "PPFConv": (x, position, normal, edges),
        "PointGNNConv": (x, position, edges),
        "SignedConv": (x, edges, edges.flip(0)),
        "SuperGATConv": (x, edges, edges.flip(0)),
        "WLConv": (kinds[:NODES], edges),
    }
    return special.get(name, (x, edges)), {}


def step(function, layer, args, keywords):
    torch.manual_seed(1)
    result = function(*args, **keywords)
    result = result["node"] if isinstance(result, dict) else result
    given = torch.utils._pytree.tree_leaves([args, [*layer.parameters()]])
    leaves = [each for each in given if each.requires_grad]
    # No compiled graph gives the second derivative that this layer trains by.
    if not result.requires_grad or isinstance(layer, geometric.EquilibriumAggregation):
        return [result]
    return [result, *torch.autograd.grad(result.sin().sum(), leaves, materialize_grads=True)]


@pytest.mark.parametrize("name", sorted(EXPORTED))
def test_a_step_is_eager_modes(name):
    if name in NEEDS:
        pytest.skip(f"needs {NEEDS[name]}")
    torch.compiler.reset()
    layer, arguments = make_layer(name), make_arguments(name)
    expected = step(layer, layer, *arguments)
    actual = step(torch.compile(layer, backend=without_codegen([])), layer, *arguments)
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-4)
