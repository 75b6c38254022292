"""What the tests of repair share."""

from lean_bridge.repair import Repair, repair
from lean_bridge.response import fenced
from lean_bridge.settings import LeanSettings


def repair_with(lean, problem, response, tactics=("omega",), runs=None) -> Repair:
    """Repair with other tactics on a pool that is warm already. `runs` gains each text run."""

    def judge(code, seconds):
        if runs is not None:
            runs.append(code)
        return lean.verify(problem, fenced(code))

    return repair(problem, response, judge=judge, tactics=tactics, settings=LeanSettings(), seed=0)
