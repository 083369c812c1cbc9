"""Compiles a model that Dynamo cannot trace, by running it on tensors that have only sizes.

    model, arguments -> trace -> a graph of ATen's operators and what it assumes -> the backend

trace      runs the model. TorchScript goes through `script`, and `history` keeps gradients true
arguments  what the model has read of its arguments, and how its results are put together
state      the model's own attributes, which must not have changed
slices     the part of a graph that computes a value which Python reads
rewrites   drops the zeros of `sparse` buffers, and makes the graph shorter by `tidy` and `pieces`
compiled   picks a compilation whose assumptions hold, or makes one
package    the same graph for AOTInductor
"""
