import pytest

from hlosim.compiler.hlo.printer import print_hlo
from hlosim.compiler.hlo.reader import read_hlo
from support.shared import read, shared_files
from support.xla import xla_parse

SMALL = """HloModule m, num_partitions=2

add {
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT sum = f32[] add(a, b)
}

ENTRY main {
  x = f32[4]{0} parameter(0)
  ROOT y = f32[4]{0} all-reduce(x), channel_id=1, replica_groups=[1,2]<=[2],
    use_global_device_ids=true, to_apply=add
}
"""


def check_round_trip(text):
    printed = print_hlo(read_hlo(text))
    assert print_hlo(read_hlo(printed)) == printed
    ours, theirs = xla_parse(printed), xla_parse(text)
    assert instruction_count(ours) == instruction_count(theirs)


def instruction_count(module):
    return sum(len(computation.instructions()) for computation in module.computations())


def test_printing_is_a_fixed_point_that_xla_accepts():
    check_round_trip(SMALL)


@pytest.mark.parametrize(
    "path",
    shared_files(
        "corpus/*/*.hlo",
        "corpus/*/passes-*/*.hlo",
        "cases/*.hlo",
        "upstream/models/*.hlo",
        "measurements/profiles/*/*.hlo",
    ),
)
def test_real_files(path):
    check_round_trip(read(path))
