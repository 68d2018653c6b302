"""Findings as JSON."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from qctl.cli import settings
from qctl.health.finding import Finding


def records(found: Iterable[Finding]) -> list[dict[str, Any]]:
    return [asdict(finding) | {"fix": settings.aimed(finding.fix)} for finding in found]
