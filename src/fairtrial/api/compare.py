"""`fairtrial compare`: the same statistics on results that another tool produced."""

from collections import Counter
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from fairtrial.api.boundary import boundary
from fairtrial.core.errors import Refusal, suggest
from fairtrial.core.metrics import Metric
from fairtrial.core.pack import Pack
from fairtrial.core.scores import ArmScores
from fairtrial.core.verdict import Verdict
from fairtrial.core.wording import count, some
from fairtrial.decide.contest import Contest, Entry
from fairtrial.decide.verdict import decide
from fairtrial.load.files import shown
from fairtrial.load.results import METRIC, Columns, ResultSet
from fairtrial.render.masking import masked

MISSING_LISTED = 50


def compare(
    *files: str | PathLike[str],
    id: str = "id",
    score: str = "score",
    family: str | None = None,
    arm: str | None = None,
    control: str | None = None,
) -> Verdict:
    """Compare files of scores, the control's first. Writes nothing.

    `id`, `score` and `family` name columns. For one file that holds every arm, `arm` names the
    column that tells them apart and `control` the control's value in it.
    """
    with boundary():
        paths = [Path(file) for file in files]
        _check_arguments(paths, arm, control)
        results = ResultSet(Columns(id, score, family, arm))
        for index, path in enumerate(paths):
            results.read(path, str(index))
        arms = results.scores()
        if control is None:
            sources = dict(zip(arms, map(shown, paths), strict=True))
            for scores, name in zip(arms.values(), ["control", *_names(paths[1:])], strict=True):
                scores.name = name
        else:
            sources = {name: f"{name} in {shown(paths[0])}" for name in arms}
            _check_control(paths[0], control, list(arms))
        baseline = arms.pop(control or "0")
        contest = Contest(
            pack=Pack(primary=METRIC, metrics=(_metric(results),)),
            control=Entry(baseline, sources[control or "0"]),
            variants=tuple(
                Entry(scores, sources[key], confounders=_unshared(baseline, scores))
                for key, scores in arms.items()
            ),
            repeats=int(max(baseline.tally(METRIC).repeats)),
        )
        return masked(decide(contest))


def _check_arguments(paths: Sequence[Path], arm: str | None, control: str | None) -> None:
    if (arm is None) != (control is None):
        raise Refusal("--arm and --control go together: the column of arms, and the control in it.")
    if arm is not None and len(paths) != 1:
        raise Refusal("--arm reads one file that holds every arm. Give just that file.")
    if arm is None and len(paths) < 2:
        raise Refusal(
            "Give the control's file and at least one variant's, "
            "or one file with --arm COLUMN --control NAME."
        )


def _check_control(path: Path, control: str, arms: list[str]) -> None:
    if control not in arms:
        raise Refusal(f'{shown(path)} has no arm named "{control}". {suggest(control, arms)}')
    if len(arms) == 1:
        raise Refusal(f'{shown(path)} has only the arm "{control}". Add a variant\'s rows.')


def _names(paths: Sequence[Path]) -> list[str]:
    """Each file's stem, or its whole path where stems repeat."""
    stems = Counter(path.stem for path in paths)
    names = [path.stem if stems[path.stem] == 1 else shown(path) for path in paths]
    if len(set(names)) < len(names):
        raise Refusal(f"{max(names, key=names.count)} is given twice as a variant. Give it once.")
    return names


def _metric(results: ResultSet) -> Metric:
    undefined = "the arms share no case"
    if results.lowest >= 0 and results.highest <= 1:
        return Metric(METRIC, undefined=undefined)
    return Metric(METRIC, unit="score", bounds=None, undefined=undefined)


def _unshared(control: ArmScores, variant: ArmScores) -> tuple[str, ...]:
    return tuple(
        f"{who} lacks {count(len(cases), 'case')} of the other's: {some(cases, MISSING_LISTED)}"
        for who, arm, other in (
            ("the variant", variant, control),
            ("the control", control, variant),
        )
        if (cases := [case for case in arm.missing if case not in other.missing])
    )
