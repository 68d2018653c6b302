"""`qctl doctor`: report every finding, and audit the server's setup."""

import typer

from qctl.cli import exit_codes, global_options, output
from qctl.cli.render import findings as render_findings


def doctor() -> None:
    """Diagnose every queue, and check that Redis is set up safely for queues.

    Exits 8 if anything needs attention.

    Example: qctl doctor
    """
    findings = global_options.client().doctor()
    if output.as_json:
        output.print_json_lines(render_findings.finding_records(findings))
    else:
        from qctl.cli.render import table

        table.draw(*table.render_findings(findings))
    if any(finding.is_problem for finding in findings):
        raise typer.Exit(exit_codes.NEEDS_ATTENTION)
