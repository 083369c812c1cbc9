"""Generates the loop that computes a write's values on their way into it.

    FX graph -> capture -> expressions -> schedule -> loop IR -> render -> C++

fusion       runs all the steps on a graph, and `log` tells the user what came of them
legality     which operands may be read in the place of a result, and when
respelling   other indexed operators as plain `reads` and writes
capture      from a graph's nodes to rows, by `pointwise` formulas, `positions` and `row_sizes`
rows         a tensor's row as an array of expressions, and arithmetic on such arrays
expressions  what one position computes, with the `operators` of one table
linear       moves a linear layer from the gathered rows onto their table, by its input's `terms`
sparse       a product with a constant matrix of mostly zeros, and `sparse_kernel` for one by itself
totals       sums over all positions by way of a table
sinks        what the loops must produce, by the `choice` of writes and stored values
schedule     which results share a loop, and which values are stored. It goes by `costs`
lower        a loop as `ir`, through `memory`, `statements` and `rolling`. The `verifier` checks it
cpp          prints the IR, and has Inductor compile and call it
rewrite      puts the loops into the graph
"""
