"""Keeping the reads of a tensor ahead of a write that replaces what they read."""

from __future__ import annotations

from collections.abc import Iterable

import torch
from torch.fx import Node

from ..views import aten, is_input, is_view, operand

_METADATA = {
    aten.sym_numel.default,
    aten.sym_size.int,
    aten.sym_storage_offset.default,
    aten.sym_stride.int,
}

# A node that names some memory, and a node that reads it.
Read = tuple[Node, Node]


def _is_write_back(node: Node) -> bool:
    return node.target is aten.copy_.default and is_input(operand(node))


def reads_after(write: Node, aliases: Iterable[Node]) -> list[Read]:
    return [
        (alias, user)
        for alias in aliases
        for user in alias.users
        if user > write and not is_view(user) and user.target not in _METADATA
        if not _is_write_back(user) or user.args[1] is alias
    ]


def needs(node: Node, since: Node) -> set[Node]:
    """The node and all that it is computed from, as far as they do not come before `since`."""
    found: set[Node] = set()
    pending = [node]
    while pending:
        each = pending.pop()
        if each not in found and not each < since:
            found.add(each)
            pending += each.all_input_nodes
    return found


def _is_pinned(node: Node) -> bool:
    """Whether its place in the order matters for more than its operands."""
    if node.op != "call_function":
        return node.op != "get_attr"
    return (
        node.is_impure()
        or torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        or getattr(node.target, "namespace", "aten") not in ("aten", "prims", "pypto")
    )


def can_precede(node: Node, write: Node) -> bool:
    moved = needs(node, write)
    if write in moved or any(map(_is_pinned, moved)):
        return False
    # An earlier pass may have brought in writes of its own, which a read must not pass.
    copies = write.graph.find_nodes(op="call_function", target=aten.copy_.default)
    return all(_is_write_back(each) or not write < each < node for each in copies)


def move_before(node: Node, write: Node) -> None:
    for each in sorted(needs(node, write)):
        write.prepend(each)


def copy(alias: Node, write: Node) -> Node:
    """A copy that is made before the write."""
    move_before(alias, write)
    with write.graph.inserting_before(write):
        result = write.graph.call_function(aten.clone.default, (alias,))
    result.meta["val"] = alias.meta["val"].clone()
    return result


def keep_ahead(reads: Iterable[Read], write: Node) -> None:
    """Moves each reader before the write, or else gives it a copy from before the write."""
    copies: dict[Node, Node] = {}
    for alias, reader in reads:
        if can_precede(reader, write):
            move_before(reader, write)
            continue
        if alias not in copies:
            copies[alias] = copy(alias, write)
        reader.replace_input_with(alias, copies[alias])
