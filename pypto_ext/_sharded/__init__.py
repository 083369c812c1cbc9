"""The operators on DTensors. Imported as soon as torch.distributed.tensor has been.

`dispatch` brings the operands to placements that suit the table's, where a compiler can see it.
All that depends on data is in `call`, behind operators of its own on the local tensors.
"""

from . import dispatch

dispatch.register()
