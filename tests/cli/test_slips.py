"""What new users type, and whether the answer puts them right."""

from pathlib import Path

import pytest

from support.cli import command
from support.ideal import GB, Program


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    program = Program(4)
    program.collective("all-reduce", GB)
    monkeypatch.chdir(tmp_path)
    Path("step.hlo").write_text(program.text)


def refusal(*arguments):
    ran = command(*arguments)
    assert ran.code == 2
    return ran.err


def test_a_script_or_a_result_in_the_place_of_the_program():
    Path("train.py").write_text("# My model.\nimport jax\n")
    assert "hlosim.simulate" in refusal("run", "train.py")
    Path("result.json").write_text(command("run", "step.hlo", "--json").out)
    assert "this is JSON" in refusal("compare", "result.json", "step.hlo")


def test_an_argument_that_does_not_fit_has_its_name_from_the_model():
    Path("big.hlo").write_text("""HloModule big
ENTRY main {
  ROOT arg0 = f32[1000000,1000000] parameter(0), metadata={op_name="weights['up']"}
}""")
    assert "weights['up']" in command("run", "big.hlo").out


@pytest.mark.parametrize(
    "dotted", ["topology.nic_bandwidth", "slow_devices.3", "slow_links.0.slowdown", "jitter.seed"]
)
def test_a_dotted_key_is_answered_with_a_form_that_works(dotted):
    example = refusal("run", "step.hlo", "--set", f"{dotted}=2").split("'")[-2]
    assert example.startswith(dotted.partition(".")[0])
    assert command("run", "step.hlo", "--set", example).code == 0
