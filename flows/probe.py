"""The probe flow: ingest - probe for each store, one at a time, and then aggregate."""

from ..core.spec.options import PROBE
from .beginning import begin_probe
from .trial_flow import trial_flow

ABOUT = "See whether a store invents statements, retracts them, leaks, or keeps dropped data."
probe = trial_flow("probe", PROBE, begin_probe, ABOUT)
