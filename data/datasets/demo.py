"""The bundled demo: memtrial's own format, with LoCoMo's categories and its rules for them."""

from dataclasses import replace
from pathlib import Path

from .benchmark import Source
from .locomo import LOCOMO
from .own.benchmark import OWN

_SUMMARY = "Bundled, model-written conversations with questions in LoCoMo's five categories"
DEMO = replace(
    OWN,
    marks=(),
    datasets={"demo": Source(_SUMMARY, Path(__file__).parents[1] / "demo")},
    for_formulas=LOCOMO.for_formulas,
)
