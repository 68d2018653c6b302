"""Reads the manual, and runs its examples."""

import re
import textwrap

from tests.support.processes import ROOT, run

PAGES = [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")]


def text_of(page):
    """The text of the page with this file name, in whichever folder of the manual it is."""
    (path,) = [path for path in PAGES if path.name == page]
    return path.read_text()


def section(page, heading):
    text = text_of(page)
    return re.search(rf"^#+ (?:\w+, )*{heading}\b.*?(?=^##|\Z)", text, re.M | re.S)[0]


def code(text, language="sh"):
    return re.findall(rf"```{language}\n(.*?)```", text, re.S)


def examples():
    """Each block of code by "PAGE: HEADING", with a number added from a heading's second on."""
    found, parts = {}, re.compile(r"^ *```(\w+)\n(.*?)^ *```|^#+ ([^\n]*)", re.M | re.S)
    for page in (page for page in PAGES if page.name != "CHANGELOG.md"):
        for language, block, heading in parts.findall(page.read_text()):
            if heading:
                name, count = f"{page.name}: {heading}", 0
            elif language != "text":
                count += 1
                found[name if count == 1 else f"{name} {count}"] = textwrap.dedent(block)
    return found


def shell(rig, page, heading, tmp_path, variables=None, **options):
    script = "".join(code(section(page, heading)))
    return run(["sh", "-ec", script], rig.env | (variables or {}), cwd=tmp_path, **options)


def acl_rules(page):
    """The commands that create its users."""
    text = text_of(page).replace("\\\n", "").replace("'", "")
    return [rule.split() for rule in re.findall(r"^ *redis-cli (ACL SETUSER .*)", text, re.M)]
