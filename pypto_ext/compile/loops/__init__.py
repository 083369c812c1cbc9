"""Generates the loop that computes a write's values on their way into it.

widths       how a row's width may be dynamic
expressions  what one position computes, as vectors of lanes
rows         a tensor's row as an array of those, and arithmetic on such arrays
capture      from a graph's nodes to rows
pointwise    the formulas of ATen's pointwise operators
linear       moves a linear layer from the gathered rows onto their table
sinks        what the loops must produce
schedule     which results share a loop, and in which pass
memory       where a loop finds its tensors
statements   the C++ for one position
code         a loop's C++, over lanes.h
kernels      the operator that runs it
lowering     that operator in Inductor
rewrite      puts all of that into the graph
"""
