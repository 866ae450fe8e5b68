"""What a pass is, and what it is given to work with."""

from dataclasses import dataclass, field
from typing import Annotated, ClassVar, Literal, Protocol

from ...common.units import BYTES
from ..ir import Instruction, Module

# An option of this type is written with a unit: `threshold=4 MiB`.
Bytes = Annotated[int, BYTES]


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


@dataclass(frozen=True)
class Remark:
    kind: Literal["changed", "skipped", "assumed", "note"]
    subject: str  # an instruction's or a computation's name; empty for the whole module
    message: str

    def __str__(self) -> str:
        return f"{self.subject}: {self.message}" if self.subject else self.message


@dataclass
class Context:
    """One run of one pass."""

    costs: Costs
    remarks: list[Remark] = field(default_factory=list)

    def changed(self, subject: str, message: str) -> None:
        """A pass counts as having changed the module exactly when it calls this."""
        self.remarks.append(Remark("changed", subject, message))

    def skipped(self, subject: str, reason: str) -> None:
        """Why a candidate was left alone."""
        self.remarks.append(Remark("skipped", subject, reason))

    def assumed(self, subject: str, message: str) -> None:
        """Something unproven that the rewrite rests on. It reaches the result's `assumptions`."""
        self.remarks.append(Remark("assumed", subject, message))

    def note(self, subject: str, message: str) -> None:
        """Anything else that the user should see, such as a limit that could not be held."""
        self.remarks.append(Remark("note", subject, message))


class Pass(Protocol):
    """A frozen dataclass whose fields are its options: bool, int, `Bytes` or a `Literal`.

    The manager hands it a private copy of the module, which it may change and return, and
    verifies what it returns. To refuse a program, it raises `InputError`.
    """

    name: ClassVar[str]

    def run(self, module: Module, context: Context) -> Module: ...
