"""The Ascend backend on the simulator's memory: with Triton-Ascend's own launch code and a stub for
the driver, or with the interpreter in the place of what that compiles."""

import pytest
from support import python

pytestmark = pytest.mark.sim

# A process that has interpreted a kernel cannot compile one.
START = """
import sys, warnings, torch, triton.language as tl, pypto_ext as pypto
sys.path.insert(0, "tools")
from bench.stub_card import stub_card
warnings.filterwarnings("error", "pypto_ext")
launches = []
card = stub_card(lambda *arguments: launches.append(arguments))
"""

WITHOUT_THE_KEYWORD = """
theirs = tl.load
@tl.core.builtin
def load(pointer, mask=None, other=None, _builder=None):
    return theirs(pointer, mask, other, _builder=_builder)
tl.load = load
with card as device:
    table = torch.zeros(9, 40).to(device)
    pypto.index_put_(table, torch.arange(300) % 9, table[0].clone(), True, skip_out_of_bounds=True)
print(len(launches))
"""


@pytest.mark.slow
def test_the_kernels_compile_where_a_load_has_no_care_padding():
    assert python("-c", START + WITHOUT_THE_KEYWORD).stdout == "2\n"
