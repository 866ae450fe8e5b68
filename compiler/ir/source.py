"""The line of the user's model that an instruction came from."""

from dataclasses import dataclass

from .attributes import parse_fields, quote, unquote
from .graph import Instruction, Module


@dataclass(frozen=True)
class Source:
    op_name: str = ""  # JAX's name stack, such as jit(step)/attention/dot_general
    file: str = ""
    line: int = 0

    @property
    def location(self) -> str:
        return f"{self.file}:{self.line}" if self.file else ""

    @property
    def metadata_text(self) -> str:
        fields = [f"op_name={quote(self.op_name)}"] if self.op_name else []
        if self.file:
            fields += [f"source_file={quote(self.file)}", f"source_line={self.line}"]
        return "{" + " ".join(fields) + "}"


def source_of(instruction: Instruction, module: Module) -> Source:
    """From the metadata itself (jax 0.6 and earlier) or through the header's frame tables."""
    metadata = parse_fields(instruction.attrs.get("metadata", ""))
    file, line = metadata.get("source_file", ""), metadata.get("source_line", "")

    def row(table: str, number: str) -> str:
        return module.frame_tables.get(table, {}).get(_number(number), "")

    if not file:
        frame = parse_fields(row("StackFrames", metadata.get("stack_frame_id", "")))
        location = parse_fields(row("FileLocations", frame.get("file_location_id", "")))
        file = unquote(row("FileNames", location.get("file_name_id", "")))
        line = location.get("line", "")
    return Source(metadata.get("op_name", ""), file, _number(line))


def _number(text: str) -> int:
    return int(text) if text.isdecimal() and len(text) < 19 else 0


def inherit_location(instruction: Instruction, call: Instruction) -> None:
    """JAX shares the body of a function such as `jnp.where`, so only its calls have a line."""
    if _has_location(call) and not _has_location(instruction):
        instruction.attrs = {**instruction.attrs, "metadata": call.attrs["metadata"]}


def _has_location(instruction: Instruction) -> bool:
    metadata = instruction.attrs.get("metadata", "")
    return "source_file=" in metadata or "stack_frame_id=" in metadata
