import re

import pytest
from pytest import approx

import hlosim
from support.ideal import GB, Program, tier, topology
from support.reported import dot_then_reduce, names_of, random_run, simulate, source_of


def times_s(rows, key):
    return {row[key]: row["time_s"] for row in rows}


def test_hidden_work_is_not_on_the_path():
    # The all-reduce takes 150 ms and hides the first dot.
    program = Program(4)
    done = program.collective("all-reduce", GB, start=True)
    program.dot()
    done()
    last = program.dot(2)
    path = simulate(program).explanation["critical_path"]
    (reduce,) = names_of(program, "all-reduce-start")
    assert times_s(path["by_op_class"], "op_class") == approx({"all-reduce": 0.15, "matmul": 0.04})
    assert times_s(path["by_source"], "source") == approx(
        {source_of(reduce): 0.15, source_of(last): 0.04}
    )
    assert [line["comm_s"] for line in path["by_source"]] == approx([0.15, 0])


def test_the_path_runs_through_the_slow_device():
    path = simulate(dot_then_reduce(), slow_devices={2: 3}).explanation["critical_path"]
    assert times_s(path["by_op_class"], "op_class") == approx({"all-reduce": 0.15, "matmul": 0.06})
    assert times_s(path["by_device"], "device") == approx({2: 0.21})


def test_the_path_follows_a_message_from_device_to_device():
    # Each device receives, computes for 20 ms and sends for 100 ms; the last sends nothing.
    program, chain = Program(3), [[0, 1], [1, 2]]
    program.message("recv", GB, chain)()
    program.dot()
    program.message("send", GB, chain)()
    path = simulate(program).explanation["critical_path"]
    assert times_s(path["by_op_class"], "op_class") == approx({"send/recv": 0.2, "matmul": 0.06})
    assert times_s(path["by_device"], "device") == approx({0: 0.12, 1: 0.12, 2: 0.02})


@pytest.mark.parametrize("seed", range(12))
def test_each_view_of_the_path_is_as_long_as_the_step(seed):
    result = random_run(seed, jitter={"sigma": "10%", "repeats": 3} if seed % 4 == 0 else None)
    path = result.explanation["critical_path"]
    assert path["length_s"] == approx(result.step_time_s, rel=1e-9)
    for view in ("by_op_class", "by_source", "by_device"):
        assert sum(row["time_s"] for row in path[view]) == approx(result.step_time_s, rel=1e-9)


def test_a_collective_without_metadata_takes_the_line_of_what_it_sends():
    text = """HloModule m, replica_count=4
    body {
      x = f32[1000] parameter(0)
      ROOT y = f32[1000] negate(x), metadata={source_file="layers.py" source_line=7}
    }
    ENTRY e {
      p = f32[1000] parameter(0)
      f = f32[1000] fusion(p), kind=kLoop, calls=body
      ROOT g = f32[4000] all-gather(f), replica_groups={}, dimensions={0}
    }"""
    for program, source in ((text, "layers.py:7"), (re.sub(", metadata.*", "", text), None)):
        explanation = hlosim.simulate(program, topology(tier("switch", 4))).explanation
        assert explanation["exposed_collectives"][0]["source"] == source
        assert explanation["critical_path"]["by_source"][0]["source"] == source
