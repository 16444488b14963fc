"""Rehearsal fixtures and the score of one recovery, in the terminal."""

from typing import TextIO

from fairtrial.core.rehearsal import WEIGHTS, RehearsalManifest, RehearsalScore
from fairtrial.render.screen import Cell, Screen

TIER_STYLES = {"pass": "bold green", "partial": "bold yellow", "fail": "bold red"}


def print_catalog(manifests: list[RehearsalManifest], file: TextIO) -> None:
    header: list[Cell] = [(title, "dim") for title in ("id", "fault", "level", "check", "title")]
    rows: list[list[Cell]] = [
        [(each.id, "bold"), each.failure_mode, each.difficulty, each.expected_check, each.title]
        for each in manifests
    ]
    Screen(file).rows([header, *rows], indent=0)


def print_manifest(manifest: RehearsalManifest, file: TextIO) -> None:
    screen = Screen(file)
    screen.line((manifest.id, "bold"), manifest.title)
    screen.line()
    screen.facts(
        [
            ("summary", manifest.summary),
            ("fault", manifest.failure_mode),
            ("level", manifest.difficulty),
            ("planted in", manifest.planted_file),
            ("planted", manifest.planted_description),
            ("check", manifest.expected_check),
            ("fix", manifest.expected_fix),
            ("may change", ", ".join(manifest.may_change)),
        ]
    )
    rubric = manifest.rubric.to_dict()
    screen.table(
        ("dimension", "weight", "credited when"),
        [[name, str(weight), rubric[name]] for name, weight in WEIGHTS.items()],
    )


def print_score(result: RehearsalScore, file: TextIO) -> None:
    screen = Screen(file)
    figure = f"{result.score}/100" + " · self-reported" * result.self_reported
    screen.line((result.fixture_id, "bold"), (result.tier, TIER_STYLES[result.tier]), figure)
    screen.rows(
        [
            [
                (f"✓ {each.name}", "green") if each.credited else (f"✗ {each.name}", "red"),
                f"{each.weight * each.credited:>2}/{each.weight}",
                each.reason,
            ]
            for each in result.dimensions
        ]
    )
