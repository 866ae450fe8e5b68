import os

import pytest

from hlosim.compiler.hlo.printer import print_hlo
from hlosim.compiler.hlo.reader import read_hlo
from support.hlo_samples import SAMPLES
from support.shared import read, shared_files
from support.xla import xla_parse


def check_round_trip(text):
    printed = print_hlo(read_hlo(text))
    assert print_hlo(read_hlo(printed)) == printed
    ours, theirs = xla_parse(printed), xla_parse(text)
    assert instruction_count(ours) == instruction_count(theirs)


def instruction_count(module):
    return sum(len(computation.instructions()) for computation in module.computations())


@pytest.mark.parametrize("name", SAMPLES)
def test_printing_is_a_fixed_point_that_xla_accepts(name):
    check_round_trip(SAMPLES[name])


EVERY_FILE = ("corpus/*/*.hlo", "corpus/*/passes-*/*.hlo", "upstream/models/*.hlo")
EVERY_FORM = ("corpus/*_tiny/[st]*.hlo", "corpus/jax060_*_tiny/*.hlo", "corpus/gpipe_f*/*.hlo")


@pytest.mark.parametrize(
    "path",
    shared_files(
        *(EVERY_FILE if os.environ.get("HLOSIM_LARGE") else EVERY_FORM),
        "cases/*.hlo",
        "measurements/profiles/*/*.hlo",
    ),
)
def test_real_files(path):
    check_round_trip(read(path))
