"""The protocols: which questions count, the prompts, and the grader for each category."""

from pathlib import Path
from string import ascii_uppercase

import yaml
from pydantic import BaseModel


class Sampling(BaseModel, frozen=True, extra="forbid"):
    """A reader's or judge's token cap, and the model that upstream used. All use temperature 0."""

    max_tokens: int | None = None
    model: str | None = None


class Definition(BaseModel, frozen=True, extra="forbid"):
    """`prompts` maps a prompt's name to a file in prompts/, or to a published prompt.

    The names are reader, judge, refusal_judge, and `judge.CATEGORY` for a category's own judge.
    A grader may ask for others.
    """

    summary: str
    prompts: dict[str, str]
    # The name of the grader, and of those for single categories.
    metric: str = "judge"
    metrics: dict[str, str] = {}
    # The graders that the judge's prompts are written for.
    prompted: tuple[str, ...] = ("judge",)
    # What a question's choices are lettered with.
    letters: str = ascii_uppercase
    counts_unanswerable: bool = True
    # The judges reply with those words, and not with CORRECT or REFUSAL.
    says_yes_or_no: bool = False
    reader: Sampling = Sampling()
    judge: Sampling = Sampling()
    # The judge's token cap leaves room for the verdict, and is meant to cut what follows.
    verdict_comes_first: bool = False
    # The reader's answer is what follows the last occurrence of this.
    answer_marker: str | None = None
    # F1 and BLEU-1 are LoCoMo's, whatever the benchmark.
    has_locomo_formulas: bool = False
    # Each is a sentence, or a list of them.
    departures: tuple[str | tuple[str, ...], ...] = ()
    # Choices are read by PersonaMem's own rule, which takes the article "a" for a choice.
    has_letter_rule: bool = False
    # The published protocol whose scorer this one corrects.
    corrects: str | None = None
    # Definitions that take this one's place on a dataset format.
    variants: dict[str, "Definition"] = {}


TABLE = yaml.safe_load(Path(__file__).with_name("protocols.yaml").read_bytes())
PROTOCOLS = {name: Definition(**fields) for name, fields in TABLE["protocols"].items()}
