"""A one-op program from a row of a TPU profile, which has an op's text but not its module.

A row lists the instructions of a fusion and of the fusions in it, unordered and without their
parameters. Instructions that use one another belong to one computation.
"""

import re
from dataclasses import dataclass

_OPERAND = re.compile(r"(\((?:[^()%]|\([^()]*\))*\)|\w+\[[\d,]*\]\S*) %([\w.\-]+)")
_CALLEE = re.compile(r"\b(to_apply|calls)=%[\w.\-]+")
_PARAMETER = re.compile(r"param_(\d+)")


@dataclass(eq=False)
class _Op:
    name: str
    shape: str
    opcode: str
    operands: list[tuple[str, str]]  # shape and name
    literal: str
    attributes: str

    def text(self) -> str:
        attributes = _CALLEE.sub(rf"\1=body.{self.name}", self.attributes)
        inside = ", ".join(name for _, name in self.operands) or self.literal
        return f"{self.name} = {self.shape} {self.opcode}({inside}){attributes}"


def _reducer(op: _Op) -> str:
    """No row lists one. This stands in, with one operation for each result."""
    count = len(op.operands)
    pairs = {"sort": count, "reduce": count // 2, "scatter": count // 2}.get(op.opcode, 1)
    types = [shape.partition("[")[0] for shape, _ in op.operands[:pairs]]
    order = sorted(2 * [*range(pairs)]) if op.opcode == "sort" else 2 * [*range(pairs)]
    lines = [f"a{n} = {types[index]}[] parameter({n})" for n, index in enumerate(order)]
    if op.opcode == "sort":
        lines.append("less = pred[] compare(a0, a1), direction=LT")
    else:
        lines += [f"r{n} = {types[n]}[] add(a{n}, a{pairs + n})" for n in range(pairs)]
        if pairs > 1:
            shapes = ", ".join(f"{dtype}[]" for dtype in types)
            lines.append(f"all = ({shapes}) tuple({', '.join(f'r{n}' for n in range(pairs))})")
    return f"body.{op.name} {{\n" + "\n".join(lines) + "\n}\n"


def _parse(line: str) -> _Op:
    name, rest = line.strip().removeprefix("%").split(" = ", 1)
    call = re.search(r" ([a-z][\w-]*)\(", rest)
    depth, end = 1, call.end()
    while depth:
        depth += {"(": 1, ")": -1}.get(rest[end], 0)
        end += 1
    inside = rest[call.end() : end - 1]
    return _Op(name, rest[: call.start()], call[1], _OPERAND.findall(inside), inside, rest[end:])


def _dims(shape: str) -> list[str]:
    return re.findall(r"\w+\[[\d,]*\]", shape)


def _reached(roots: list[_Op], ops: dict[str, _Op]) -> list[_Op]:
    """What `roots` are computed from, in an order that can run."""
    order: list[_Op] = []

    def visit(op: _Op) -> None:
        if op not in order:
            for _, name in op.operands:
                if name in ops:
                    visit(ops[name])
            order.append(op)

    for root in roots:
        visit(root)
    return order


def _inputs(body: list[_Op]) -> dict[str, str]:
    own = {op.name for op in body}
    return {name: shape for op in body for shape, name in op.operands if name not in own}


def _number(name: str) -> int:
    found = _PARAMETER.match(name)
    return int(found[1]) if found else 0


def _fits(body: list[_Op], fusion: _Op) -> bool:
    given = dict(enumerate(_dims(shape) for shape, _ in fusion.operands))
    wanted = {_number(name): _dims(shape) for name, shape in _inputs(body).items()}
    return fusion not in body and _dims(body[-1].shape) == _dims(fusion.shape) and wanted == given


def _definition(fusion: _Op, body: list[_Op]) -> str:
    names = {_number(name): name for name in _inputs(body)}
    values = [(shape, names.get(n, f"unused.{n}")) for n, (shape, _) in enumerate(fusion.operands)]
    lines = [f"{name} = {shape} parameter({n})" for n, (shape, name) in enumerate(values)]
    lines += [op.text() for op in body]
    if fusion.shape.startswith("("):  # its tuple is not listed either
        used = {name for op in body for _, name in op.operands}
        values = [(op.shape, op.name) for op in body if op.name not in used] + values
        values += [(op.shape, op.name) for op in reversed(body)]
        results = []
        for dims in _dims(fusion.shape):
            value = next((v for v in values if _dims(v[0]) == [dims]), None)
            if value is None:
                raise ValueError(f"no result of shape {dims}")
            values.append(values.pop(values.index(value)))
            results.append(value[1])
        lines.append(f"results = {fusion.shape} tuple({', '.join(results)})")
    return f"body.{fusion.name} {{\n" + "\n".join(lines[:-1]) + f"\nROOT {lines[-1]}\n}}\n"


def _definitions(outer: _Op, listed: list[_Op]) -> str:
    ops = {op.name: op for op in listed}
    used = {name for op in listed for _, name in op.operands}
    roots = [op for op in listed if op.name not in used]
    bodies: dict[_Op, list[_Op]] = {}
    for fusion in (op for op in listed if op.opcode == "fusion"):
        fitting = [body for root in roots if _fits(body := _reached([root], ops), fusion)]
        bodies[fusion] = min(fitting, key=len)
        roots.remove(bodies[fusion][-1])
    bodies[outer] = _reached(roots, ops)

    def text(fusion: _Op) -> str:
        inner = [text(op) for op in bodies[fusion] if op.opcode == "fusion"]
        return "".join(inner) + _definition(fusion, bodies[fusion])

    if not roots:
        raise ValueError("no instructions")
    return text(outer)


def program_of(hlo_text: str, fused_instructions: str = "") -> str:
    """Raises `ValueError` if the row does not hold all of a fusion."""
    op = _parse(hlo_text)
    listed = [_parse(line) for line in fused_instructions.splitlines()]
    callees = "".join(_reducer(part) for part in (op, *listed) if "to_apply=" in part.attributes)
    callees += _definitions(op, listed) if op.opcode == "fusion" else ""
    inputs = {name: shape for shape, name in op.operands}
    lines = [f"{name} = {inputs[name]} parameter({n})" for n, name in enumerate(inputs)]
    entry = "\n".join([*lines, "ROOT " + op.text()])
    return f"HloModule op, is_scheduled=true\n{callees}ENTRY main {{\n{entry}\n}}\n"
