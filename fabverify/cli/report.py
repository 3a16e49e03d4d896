"""fabverify report"""

import os
from collections.abc import Iterable
from enum import Enum
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option, echo

from fabverify.cli.options import Verbose
from fabverify.model.record import RunRecord


class Format(str, Enum):
    CONSOLE = "console"
    JUNIT = "junit"
    HTML = "html"
    MARKDOWN = "markdown"
    PROMETHEUS = "prometheus"
    JSON = "json"
    DRAIN = "drain"


_BY_SUFFIX = {
    ".xml": Format.JUNIT,
    ".html": Format.HTML,
    ".md": Format.MARKDOWN,
    ".prom": Format.PROMETHEUS,
    ".json": Format.JSON,
    ".sh": Format.DRAIN,
}


def report(
    run: Annotated[
        Path | None,
        Argument(metavar="RUN", readable=False, help="A run's folder, or its report.json."),
    ] = None,
    form: Annotated[
        Format | None,
        Option(
            "--format",
            case_sensitive=False,
            help="[default: by the suffix of --output, else console]",
        ),
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Write it here, atomically.")
    ] = None,
    schema: Annotated[
        bool, Option("--schema", help="Print the JSON Schema of report.json instead.")
    ] = False,
    verbose: Verbose = 0,
) -> None:
    """Render a saved run again. Exits 0 whatever the run's verdict was."""
    if schema:
        from fabverify.reports.schema import json_schema

        _deliver([json_schema()], output)
        return
    if run is None:
        raise BadParameter("name a run's folder, or its report.json", param_hint="RUN")
    from fabverify.cli.terminal import Screen
    from fabverify.reports.console import summary
    from fabverify.reports.saved import read_saved_run

    source = run / "report.json" if run.is_dir() else run
    if output and output.resolve() == source.resolve():
        raise BadParameter("it would replace the run itself", param_hint="--output")
    record = read_saved_run(source)
    form = form or _BY_SUFFIX.get(output.suffix.lower() if output else "", Format.CONSOLE)
    if form is not Format.CONSOLE:
        way_back = os.path.relpath(source.parent, output.parent) if output else "."
        _deliver(_rendered(record, form, way_back), output)
        return
    screen = Screen()
    lines = summary(record, screen.width, everything=verbose > 0)
    if output:
        _deliver((f"{line.plain}\n" for line in lines), output)
    else:
        screen.show(lines)


def _rendered(record: RunRecord, form: Format, run_folder: str) -> Iterable[str]:
    from fabverify.reports.drain import drain_script
    from fabverify.reports.html import html
    from fabverify.reports.json_report import json_report
    from fabverify.reports.junit import junit
    from fabverify.reports.markdown import markdown
    from fabverify.reports.prometheus import prometheus

    if form is Format.HTML:
        return html(record, run_folder)
    renderers = {
        Format.JUNIT: junit,
        Format.MARKDOWN: markdown,
        Format.PROMETHEUS: prometheus,
        Format.JSON: json_report,
        Format.DRAIN: drain_script,
    }
    return renderers[form](record)


def _deliver(pieces: Iterable[str], output: Path | None) -> None:
    from fabverify.reports.files import replace_file

    if output:
        replace_file(output, pieces)
    else:
        for piece in pieces:
            echo(piece.encode(errors="replace"), nl=False)  # UTF-8, whatever the locale
