"""The rescore flow."""

from ..core.spec.options import RESCORE
from .beginning import begin_rescore
from .trial_flow import trial_flow

ABOUT = """Ask only for the missing verdicts, or replay a trial with other models.

Args:
    output: A new folder to replay into. Another judge, panel, protocol or reader needs one.
    max_cost: Stop once the folder's calls have cost this many US dollars. If empty, the
        trial's own cap holds, also for a new folder.
"""
rescore = trial_flow("rescore", RESCORE, begin_rescore, ABOUT, flow_run_name="rescore {folder}")
