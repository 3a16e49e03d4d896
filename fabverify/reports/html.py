"""report.html: the summary in full, in one file with no scripts."""

from collections.abc import Iterator

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from fabverify import __version__
from fabverify.model.record import RunRecord
from fabverify.model.resources import TEMPLATES
from fabverify.reports.digest import digest


def html(record: RunRecord) -> Iterator[str]:
    environment = Environment(
        loader=FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    template = environment.get_template("report.html.j2")
    return template.generate(record=record, digest=digest(record), version=__version__)
