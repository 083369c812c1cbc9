"""What the docstrings of each family of functions say about its arguments."""

from .._runtime.docstrings import with_arguments

_SHARED = {
    "src": "the values.",
    "out": "what it holds is reduced too, and it gets the result.",
    "dim_size": "the number of groups, if there is no `out`. By default the greatest index tells.",
    "reduce": '"sum" or "add", "mean", "min" or "max".',
}
_SORTED = "sorted along its last dimension. Its dimensions are the leading ones of "
_POINTERS = (
    "pointers that never fall, along its last dimension. Segment `i` has the positions from "
    "`indptr[i]` up to `indptr[i + 1]`. Its other dimensions are the leading ones of `src`, with a "
    "size of 1 where it is to be broadcast."
)

for_scatter = with_arguments(
    {
        **_SHARED,
        "index": "the group of each value. A vector lies along `dim`. Any other index has the "
        "leading dimensions of `src`, with a size of 1 where it is to be broadcast.",
        "dim": "the dimension along which values are grouped.",
        "reduce": '"sum" or "add", "mul", "mean", "min" or "max".',
        "eps": "is added to each group's sum of exponentials.",
        "unbiased": "divide by one less than the count.",
    }
)
for_segment_coo = with_arguments(
    {**_SHARED, "index": f"the segment of each value, {_SORTED}`src`."}
)
for_segment_csr = with_arguments(
    {**_SHARED, "indptr": _POINTERS, "out": "is overwritten with the result."}
)
for_gather = with_arguments(
    {
        "src": "a row for each segment.",
        "index": f"the segment of each position, {_SORTED}the result.",
        "indptr": _POINTERS,
        "out": "gets the result.",
    }
)
