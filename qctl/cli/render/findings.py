"""Findings as JSON."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from qctl.cli import global_options
from qctl.health.finding import Finding


def records(found: Iterable[Finding]) -> list[dict[str, Any]]:
    return [asdict(finding) | {"fix": global_options.aimed(finding.fix)} for finding in found]
