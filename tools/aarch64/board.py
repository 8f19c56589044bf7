"""The time of several threads on a Raspberry Pi 5, from what board.c counts. docs/performance.md has the method."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

CORES = 4
CYCLES_A_MILLISECOND = 2.4e6
MEMORY_BYTES_A_CYCLE = 11.5e6 / CYCLES_A_MILLISECOND  # 11.5 GB/s, for all the cores together.
_CACHED_BYTES_A_CYCLE = 8  # From L3 or another core's L2, as for one thread's misses.
_BARRIER_CYCLES = 2400  # Assumed: a microsecond, among threads that spin.
# A thread that runs for less than this between barriers has only looked whether its wait is over.
_WAITING_CYCLES = 300


class Work(NamedTuple):
    """What one thread does between two barriers: its core cycles, and the bytes that pass its L2's edge."""

    cycles: float
    from_l3: int
    from_core: int
    from_memory: int
    to_memory: int


Phase = Sequence[Work]  # By thread.


class Costs(NamedTuple):
    """Fitted by benchmarks/arm/calibration.py."""

    unhidden_share: float = 0.8  # Of whichever takes less time, the busiest core or the memory.
    write_cost: float = 2.0  # A byte that goes to memory takes as long as this many that come from it.


def _workers(phase: Phase) -> int:
    return sum(work.cycles >= _WAITING_CYCLES for work in phase)


def memory_bytes(phase: Phase) -> int:
    return sum(work.from_memory + work.to_memory for work in phase)


def phase_cycles(phase: Phase, costs: Costs = Costs()) -> float:  # noqa: B008
    cores = max(work.cycles + (work.from_l3 + work.from_core) / _CACHED_BYTES_A_CYCLE for work in phase)
    memory = sum(work.from_memory + costs.write_cost * work.to_memory for work in phase) / MEMORY_BYTES_A_CYCLE
    barrier = _BARRIER_CYCLES if _workers(phase) > 1 else 0
    return max(cores, memory) + costs.unhidden_share * min(cores, memory) + barrier


def _is_serial(phase: Phase) -> bool:
    return _workers(phase[1:]) == 0


def read_phases(records: Iterable[Any], cycles_of_block: Sequence[float]) -> list[Phase]:
    """The plugin ends a phase at each atomic store of a thread that runs alone, so those phases are joined again."""
    phases: list[Phase] = []
    for record in records:
        phase = [
            Work(sum(runs * cycles_of_block[block] for block, runs in blocks), *traffic) for traffic, blocks in record
        ]
        if phases and _is_serial(phases[-1]) and _is_serial(phase):
            pairs = zip(phases.pop(), phase, strict=True)
            phase = [Work._make(map(sum, zip(*pair, strict=True))) for pair in pairs]
        phases.append(phase)
    return phases


def figures(phases: Sequence[Phase]) -> dict[str, int]:
    """`elapsed_cycles` is the modelled time, and the rest say where it goes."""
    return {
        "elapsed_cycles": round(sum(map(phase_cycles, phases))),
        "cycles": round(sum(work.cycles for phase in phases for work in phase)),
        "busiest_cycles": round(sum(max(work.cycles for work in phase) for phase in phases)),
        "cached_bytes": sum(work.from_l3 + work.from_core for phase in phases for work in phase),
        "memory_bytes": sum(map(memory_bytes, phases)),
        "barriers": sum(_workers(phase) > 1 for phase in phases),
    }
