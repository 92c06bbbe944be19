"""The rank flow: ingest - visibility - rank for each store, one at a time, and then aggregate."""

from ..core.spec.options import RANK
from .beginning import begin_rank
from .trial_flow import trial_flow

ABOUT = "Store facts, check that none is lost, and see where the right one ranks."
rank = trial_flow("rank", RANK, begin_rank, ABOUT)
