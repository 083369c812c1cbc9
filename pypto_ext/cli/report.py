"""What `run --report` prints."""

from __future__ import annotations

from ..drop_in import Count


def render(counts: list[Count], seconds: float) -> str:
    """`seconds` is how long the program ran. Operators that took longest come first."""
    counts = [count for count in counts if count.calls]
    served = sum(count.calls for count in counts if count.verdict == "served")
    passed_on = sum(count.calls for count in counts) - served
    lines = [f"pypto_ext: served {served} calls, passed on {passed_on} to PyTorch"]

    def total(operator: str) -> float:
        return sum(count.seconds for count in counts if count.operator == operator)

    for count in sorted(counts, key=lambda count: (-total(count.operator), count.operator)):
        what = "served" if count.verdict == "served" else f"passed on, {count.verdict}"
        lines.append(f"  {count.operator:19}{count.seconds * 1e3:10.1f} ms  {what}: {count.calls}")
    taken = sum(count.seconds for count in counts)
    lines.append(f"These took {taken:.3f} s in all processes; the program ran {seconds:.1f} s.")
    return "\n".join(lines)
