"""Reads the manual, and runs its examples."""

import re
import textwrap

from tests.support.processes import ROOT, run

PAGES = [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")]


def text_of(page):
    """Return the text of the page with this file name, from any folder of the manual."""
    (path,) = [path for path in PAGES if path.name == page]
    return path.read_text()


def section(page, heading):
    """Return the section whose heading begins with `heading`, up to the next heading.

    `heading` is a regular expression. It may also match a later word in a heading that lists words
    with commas.
    """
    text = text_of(page)
    return re.search(rf"^#+ (?:\w+, )*{heading}\b.*?(?=^##|\Z)", text, re.M | re.S)[0]


def code(text, language="sh"):
    """Return the contents of each fenced block in this language."""
    return re.findall(rf"```{language}\n(.*?)```", text, re.S)


def examples():
    """Return every block of code in the manual, by the name "PAGE: HEADING".

    The second block under a heading is named "PAGE: HEADING 2", and so on. Blocks in the language
    `text` and the changelog are left out.
    """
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
    """Run the `sh` blocks of a section as one script, in `tmp_path`, against the rig's server."""
    script = "".join(code(section(page, heading)))
    return run(["sh", "-ec", script], rig.env | (variables or {}), cwd=tmp_path, **options)


def acl_rules(page):
    """Return each ACL SETUSER command of the page, as a list of words."""
    text = text_of(page).replace("\\\n", "").replace("'", "")
    return [rule.split() for rule in re.findall(r"^ *redis-cli (ACL SETUSER .*)", text, re.M)]
