"""Whether the files that a table's log lists are really in the store."""

from trace_platform.checks.model import Verdict, Violation, skipped
from trace_platform.maintenance.tasks.repair import damaged_files
from trace_platform.runtime import Platform


def check_files(platform: Platform, name: str) -> Verdict:
    """Judges every live file by one listing of the table's folder."""
    if not (count := platform.lake.catalog.snapshot(name).file_count):
        return skipped("the table has no files")
    damaged = damaged_files(platform.lake, name)
    figures = {"sample_size": count, "offending_files": len(damaged)}
    if not damaged:
        detail = f"All {count:,} files exist, at the sizes that the log gives."
        return Verdict(passed=True, detail=detail, figures=figures)
    violations = [Violation(file.path, f"cannot be read: {file.cause}") for file in damaged]
    repair = f"`trace-platform repair --table {name}`"
    if damaged[0].rows_lost:
        advice = f"Restore them from a backup, or give up their rows with {repair}."
    else:
        advice = f"No data is lost: {repair} derives their rows again."
    detail = f"{len(damaged):,} of {count:,} files are lost or damaged: {violations[0]}. {advice}"
    return Verdict(passed=False, detail=detail, figures=figures, violations=violations)
