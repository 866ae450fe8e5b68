"""Each small case runs as expected: values, messages between devices, or who waits where."""

import re
from collections import Counter

import pytest

from hlosim.common.errors import DeadlockError
from hlosim.compiler.interpreter import evaluate
from hlosim.compiler.interpreter.network import Network
from support.p2p import case, cases_with, simulate
from support.passes import apply

DEADLOCKS = cases_with("conflicting_edge")
FINISHING = [number for number in cases_with("run") if number not in DEADLOCKS]


@pytest.fixture
def messages(monkeypatch):
    counts, send = Counter(), Network.send

    def counting(network, source, target, *rest):
        counts[f"{source}->{target}"] += 1
        send(network, source, target, *rest)

    monkeypatch.setattr(Network, "send", counting)
    return counts


@pytest.mark.parametrize("passes", [[], "p2p-schedule-preparation", "overlap", "pipeline-p2p"])
@pytest.mark.parametrize("number", FINISHING)
def test_values_and_messages(number, passes, messages):
    module, expected = case(number)
    module = apply(module, passes)[0] if passes else module
    assert [output.tolist() for output in evaluate(module, [])] == expected["run"]["outputs"]
    assert messages == expected["run"]["messages"]
    for preset in ("h100", "tpu-v5p"):
        simulate(module, preset)


@pytest.mark.parametrize("number", DEADLOCKS)
def test_a_deadlock_says_where_each_device_waits(number):
    module, expected = case(number)
    with pytest.raises(DeadlockError) as raised:
        evaluate(module, [])
    waits = dict(re.findall(r"device (\d) waits at (\w+)", str(raised.value)))
    assert waits == expected["run"]["deadlock"]
    with pytest.raises(DeadlockError):
        simulate(module, "tpu-v5p")
