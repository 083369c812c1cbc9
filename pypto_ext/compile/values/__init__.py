"""Generates the loop that computes a write's values on their way into it.

expressions  what one position computes, as vectors of lanes
rows         a tensor's row as an array of those, and arithmetic on such arrays
capture      from a graph's nodes to rows
linear       moves a linear layer from the gathered rows onto their table
schedule     which results share a loop, and in which pass
code         a loop's C++, over lanes.h
kernels      the operator that runs it, and its lowering in Inductor
rewrite      puts all of that into the graph
"""
