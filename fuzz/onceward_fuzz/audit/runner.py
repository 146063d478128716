"""Reads the files of an audit, and checks every job and issue in them."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from operator import attrgetter
from pathlib import Path

from onceward_fuzz.audit.paperclip.export import PaperclipExport, is_paperclip_export
from onceward_fuzz.audit.paperclip.issue_checker import check_issue
from onceward_fuzz.audit.reading.batch import UnknownFormatError
from onceward_fuzz.audit.reading.files import InputFile, list_input_files, read_batches
from onceward_fuzz.audit.report import AuditReport, Diagnostic
from onceward_fuzz.audit.schedules.job_checker import check_jobs
from onceward_fuzz.audit.schedules.run_log import RunLog
from onceward_fuzz.audit.settings import AuditSettings


def run_audit(
    paths: Sequence[Path],
    settings: AuditSettings,
    report_progress: Callable[[str, float], None] | None = None,
) -> AuditReport:
    """Audit the files and directories in `paths`, of which `-` means standard input.

    `report_progress` receives a description and the fraction that is done. Raise
    UnreadableLogError if a file cannot be read.
    """
    report = AuditReport()
    run_log, export = RunLog(settings, report), PaperclipExport(settings, report)
    files = list_input_files(paths)

    def read_file(file: InputFile, file_index: int) -> None:
        collector: RunLog | PaperclipExport | None = None
        for batch, fraction_read in read_batches(file, settings, report):
            collector = collector or (export if is_paperclip_export(batch, settings) else run_log)
            collector.add_batch(batch, file_index)
            report.row_count += batch.row_count
            if report_progress:
                report_progress("reading", (file_index + fraction_read) / len(files))
        if collector is None:
            report.notes.append(Diagnostic(file.name, "", "this file holds no runs"))

    with _disable_garbage_collection():
        for file_index, file in enumerate(files):
            try:
                read_file(file, file_index)
            except UnknownFormatError as error:
                if not file.is_from_directory:
                    raise
                message = f"this file was not checked. If it is no run log, leave it out: {error}"
                report.inconclusive_findings.append(Diagnostic(file.name, "", message))
        check_jobs(run_log.take_jobs(), settings, report)
        runs_by_subject = export.take_runs_by_subject()
        report.issue_count = len(runs_by_subject)
        while runs_by_subject:  # Freeing each subject's runs makes room for the diagnostics.
            check_issue(*runs_by_subject.popitem(), settings, report)
    for entries in (report.violations, report.inconclusive_findings, report.notes):
        entries.sort(key=attrgetter("subject"))
    report.inferred_schedules.sort(key=attrgetter("subject"))
    return report


@contextmanager
def _disable_garbage_collection() -> Iterator[None]:
    """Rows form no cycles, and searching a million of them costs more than reading them."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
