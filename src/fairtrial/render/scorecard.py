"""What `shadow` found, in the terminal."""

from typing import TextIO

from fairtrial.core.scorecard import Reading, Scorecard
from fairtrial.render import benchmark, figures, story
from fairtrial.render.screen import Cell, Screen

CASES_SHOWN = 5
SLICES_SHOWN = 40


def print_scorecard(card: Scorecard, file: TextIO) -> None:
    screen = Screen(file)
    screen.line(("shadow", "bold"), (story.scope(card.cases, card.repeats, card.source), "dim"))
    screen.line()
    screen.line(_outcome(card))
    screen.rows([[reason] for reason in card.reasons[: story.REASONS_SHOWN]])
    if card.stopped:
        screen.line((story.stopped(card.stopped), "bold"))
    screen.line()
    screen.rows(_metrics(card))
    primary = card.metrics.get(card.primary)
    if rows := benchmark.overview(primary.unit if primary else "score", card.overview):
        screen.line()
        screen.rows(rows)
    if card.slices:
        screen.line()
        screen.rows(_slices(card))
    pairs = card.confusion[: benchmark.PAIRS_SHOWN]
    screen.table(
        ("confusion: expected", "answered", "replies"),
        [(pair.expected, pair.answered, f"{pair.replies:,}") for pair in pairs],
    )
    screen.line()
    screen.facts(
        [
            *(
                story.Fact("threshold", f"{name}: {t.value:.4g} meets {t.bar:g}")
                for name, t in card.thresholds.items()
                if t.met
            ),
            *story.arm_facts(card, CASES_SHOWN),
            *story.not_computed(card.not_computed, card.rubrics),
            *story.judge_facts(card.judge),
            *story.holdout_facts(card.holdout),
        ]
    )
    if isolation := benchmark.isolation(card.isolation):
        screen.line((isolation, "dim"))


def _outcome(card: Scorecard) -> Cell:
    if card.passed:
        checked = "clears the floor" + (" and its thresholds" if card.thresholds else "")
        return f"✓ passed: the control {checked}", "bold green"
    return ("… incomplete", "bold yellow") if card.incomplete else ("✗ failed", "bold red")


def _metrics(card: Scorecard) -> list[list[Cell]]:
    rows: list[list[Cell]] = []
    dimensions = story.dimensions(card.rubrics)
    for name, reading in card.metrics.items():
        if reading:
            title = f"  {name}" if name in dimensions else name
            rows.append([(title, "bold" if name == card.primary else ""), *_cells(reading)])
        elif any(card.metrics[member] for member in card.rubrics.get(name, ())):
            rows.append([name, ("not scored", "dim"), ""])
    return rows


def _cells(reading: Reading) -> list[Cell]:
    unscored = f", {reading.unscored:,} unscored" if reading.unscored else ""
    # A rate shows its own denominator. A mean may rest on far fewer cases than n.
    is_partial = reading.unit == "score" and round(reading.total[1], 6) < reading.n
    graded = f" (on {reading.total[1]:,.0f})" if is_partial else ""
    return [
        _counted(reading) + graded,
        (f"{figures.between(reading.interval, reading.unit)} n={reading.n:,}{unscored}", "dim"),
    ]


def _counted(reading: Reading) -> str:
    return figures.counted(reading.value, reading.total, reading.unit, reading.weighted)


def _slices(card: Scorecard) -> list[list[Cell]]:
    columns = list(filter(None, (card.primary, card.beside)))
    rows: list[list[Cell]] = [[(title, "dim") for title in ("slice", *columns)]]
    for name, part in list(card.slices.items())[:SLICES_SHOWN]:
        readings = (part.metrics.get(column) for column in columns)
        cells = (_counted(r) if r else benchmark.NOT_CHECKED for r in readings)
        rows.append([name, *cells])
    if (rest := len(card.slices) - SLICES_SHOWN) > 0:
        rows.append([(f"and {rest:,} more in --json", "dim"), *[""] * len(columns)])
    return rows
