import pytest

from benchmarks.figures import excess, medians, ratio
from benchmarks.rig import open_rig
from benchmarks.rows.steps import request_size
from fakes.provider import APIS


def test_samplers_take_turns_and_the_warm_up_is_left_out():
    samples = iter([100, 200, 1, 10, 2, 20, 9, 90])
    assert medians(3, samples.__next__, samples.__next__) == [2, 20]


def test_a_missed_target_is_marked():
    assert str(ratio("Step", 0.005, 0.002, 2)) == "| Step | 5.00 ms | 2.00 ms | 2.50× | ≤ 2× | **no** |"
    assert (
        str(excess("Memory", 70e6, 60e6, 25e6, "MB")) == "| Memory | 70.0 MB | 60.0 MB | +10.0 MB | ≤ +25.0 MB | yes |"
    )


@pytest.mark.parametrize("api", APIS)
def test_the_first_request_with_every_built_in_tool_fits_its_budget(api):
    with open_rig([api]) as rig:
        (figure,) = request_size(rig)
    assert figure.holds, figure
