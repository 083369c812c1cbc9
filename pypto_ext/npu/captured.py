"""Bad indices in calls that a graph has captured.

Such a call cannot wait for its verdict. Its kernel writes nothing, and leaves a record in memory
that outlives every graph. The host reads that whenever it may wait anyway.
"""

from __future__ import annotations

import atexit
import dataclasses

import torch
from torch import Tensor

from .protocol import RECORD

# The arguments that may hold a bad index. Each has a record of its own.
_ARGUMENTS = ("indices",) * 4 + ("values_index",)


@dataclasses.dataclass
class Ledger:
    records: Tensor
    # Records for the calls that raise at once. They are all marked as taken, so no kernel spends
    # time on filling them.
    spare: Tensor
    # Whether a graph holds a call that could fill the records.
    is_in_use: bool = False


_ledgers: dict[torch.device, Ledger] = {}


def forget() -> None:
    _ledgers.clear()


def ledger_of(device: torch.device, is_capturing: bool) -> Ledger | None:
    """The device's records.

    They are None if they would have to be made during a capture, since every replay would then
    clear them.
    """
    if device not in _ledgers and not is_capturing:
        with torch.inference_mode(False):
            shape = (len(_ARGUMENTS), RECORD)
            records = torch.zeros(shape, dtype=torch.int64, device=device)
            _ledgers.setdefault(device, Ledger(records, torch.ones_like(records)))
    return _ledgers.get(device)


def _message(argument: str, record: list[int]) -> str:
    """A label is 16 times the index's dimension, plus its bytes if it is unsigned; or else -1."""
    number, entry, size, label = record[:4]
    if label < 0:
        what = "an index is out of bounds"
    else:
        dim, unsigned_bytes = divmod(label, 16)
        value = entry % 256**unsigned_bytes if unsigned_bytes else entry
        what = f"index {value} is out of bounds for dimension {dim} with size {size}"
        what += f" ({argument}, position {number - 1})"
    return f"{what}, in an earlier call that a graph replayed; that call wrote nothing"


def raise_for(ledger: Ledger) -> None:
    """Waits for the current stream, if a graph may have found a bad index."""
    if not ledger.is_in_use:
        return
    records = zip(ledger.records.tolist(), _ARGUMENTS, strict=True)
    if taken := [(record, argument) for record, argument in records if record[0]]:
        ledger.records.zero_()
        record, argument = min(taken, key=lambda each: each[0][0])
        raise IndexError(_message(argument, record))


def raise_on(device: torch.device) -> None:
    if ledger := _ledgers.get(device):
        raise_for(ledger)


@atexit.register
def check_captured() -> None:
    """Raises an IndexError if a call that an NPU graph replayed has met a bad index.

    Such a call writes nothing, but cannot raise. Its error comes from this function, or else from
    the next call on that device that checks its indices outside a graph, or else is printed when
    Python exits. It comes once, and tells of the first bad index since the last error.

    This waits for every device on which such a call has been captured, and otherwise does nothing.

    Example:
        >>> graph.replay()  # doctest: +SKIP
        >>> pypto.check_captured()

    PyTorch has nothing like it.
    """
    for device, ledger in list(_ledgers.items()):
        if ledger.is_in_use:
            torch.get_device_module(device).synchronize(device)
            raise_for(ledger)
