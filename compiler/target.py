"""What passes may ask about the cluster. The simulator answers."""

from typing import Protocol

from .ir import Instruction, Module


class Timings(Protocol):
    """The simulator's prices for the instructions of one module, as it stood when asked."""

    def compute_s(self, instruction: Instruction) -> float:
        """Time on the compute stream. For control flow, the estimated time of all that it runs."""

    def transfer_s(self, instruction: Instruction) -> float:
        """Time of a collective, its start, a send or a recv, with the network to itself.

        It also prices an instruction that is not in the module yet.
        """

    def stream(self, instruction: Instruction) -> str | None:
        """The queue that a start waits in: work in one queue runs in order, one at a time.

        None if it waits in none.
        """


class Costs(Protocol):
    """The target cluster, as far as passes may know it."""

    @property
    def memory_capacity_bytes(self) -> float: ...

    def timings(self, module: Module) -> Timings: ...

    def step_time_s(self, module: Module) -> float:
        """By simulating a per-device module. Infinite if it deadlocks."""

    def peak_memory_bytes(self, module: Module) -> int: ...

    def live_bytes(self, module: Module) -> dict[Instruction, int]:
        """The most memory that is in use while each instruction runs."""
