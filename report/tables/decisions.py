"""The recommendation and the panel, as sentences and tables."""

from ...scoring.summary import Candidate, Recommendation, Summary
from .. import wording as w
from .grids import Grid


def workload(advice: Recommendation) -> str:
    load = advice.workload
    limits = [
        load.max_latency is not None and f"19 searches in 20 within {w.seconds(load.max_latency)}",
        load.max_monthly is not None and f"at most {w.money(load.max_monthly)} a month",
    ]
    volume = f"{w.plural(load.conversations, 'conversation')} a month"
    each = f"{load.questions:g} question{'s' * (load.questions != 1)} each"
    return f"For {volume} with {each}{''.join(f', {limit}' for limit in limits if limit)}."


def choice(summary: Summary, advice: Recommendation) -> str:
    chosen = next(each for each in advice.candidates if each.key == (advice.choice, advice.budget))
    return w.full_name(summary, chosen)


def candidates(summary: Summary, advice: Recommendation) -> Grid:
    def outcome(each: Candidate) -> str:
        if each.key == (advice.choice, advice.budget):
            return "chosen"
        return each.excluded or "not shown to be worse"

    rows = [
        [
            *(each.system, w.budget_name(summary, each), outcome(each), w.share(each.score)),
            w.signed_interval(each.ci_low, each.ci_high),
            *(w.seconds(each.retrieve_p95), w.money(each.monthly_dollars)),
        ]
        for each in sorted(advice.candidates, key=lambda each: -each.score)
    ]
    header = ["system", "budget", "finding", summary.headline.metric.rpartition("_")[2]]
    header += ["against the best", "search p95", "a month"]
    note = (
        f"Against the best is the {summary.level_name} interval of the difference from the best "
        "entry within your limits. A finding allows for the number of comparisons, so it can be "
        "more cautious than its interval. 19 searches in 20 took no longer than p95."
    )
    return Grid("Candidates", header, rows, keys=3, notes=[note], tones={"chosen": "chosen"})


def agreement(summary: Summary) -> list[str]:
    """How far the judges agree with each other, and with the user."""
    if (panel := summary.panel) is None:
        return []
    lines = [
        f"{each.judge} agrees with your own verdicts on {each.user_agreement:.1%} of "
        f"{w.plural(each.user_rows, 'row')} (Cohen's kappa {_kappa(each.user_kappa)})."
        for each in panel.judges
        if each.user_agreement is not None
    ]
    if (judges := len(panel.judges)) > 1:
        rule, name = "majority" if judges % 2 else "mean", "Cohen" if judges == 2 else "Fleiss"
        lines.insert(
            0,
            f"A score is the {rule} of {judges} judges. They split on {panel.split:,} of "
            f"{w.plural(panel.rows, 'row')} ({name}'s kappa {_kappa(panel.kappa)}).",
        )
    return lines


def judges_alone(summary: Summary) -> Grid:
    judges = [each for each in summary.panel.judges if each.leaderboard] if summary.panel else []
    boards = [summary.model_copy(update={"leaderboard": each.leaderboard}) for each in judges]
    cells = [
        {s.key: f"{w.share(s.mean)} ({w.rank_name(board, s)})" for s in board.leaderboard}
        for board in boards
    ]
    rows = [
        [s.system, w.budget_name(summary, s), *(each.get(s.key, w.NOTHING) for each in cells)]
        for s in (summary.leaderboard if judges else ())
    ]
    header = ["system", "budget", *(each.judge for each in judges)]
    notes = [
        "The table gives the score and, in brackets, the rank under each judge alone.",
        "Kappa is 1 if the judges always agree, and 0 if they agree no more than by chance.",
    ]
    return Grid("Score and rank under each judge alone", header, rows, notes=notes)


def _kappa(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.2f}"
