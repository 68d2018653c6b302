"""Converts findings to JSON records."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from qctl.cli import global_options
from qctl.health.finding import Finding


def finding_records(findings: Iterable[Finding]) -> list[dict[str, Any]]:
    """A fix that is a qctl command gets the --url and --namespace of the running command."""
    return [
        asdict(finding) | {"fix": global_options.with_connection_flags(finding.fix)}
        for finding in findings
    ]
