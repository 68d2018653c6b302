"""Drives `top` in this process."""

import asyncio
import shlex
import time

from qctl.cli.top import pages
from qctl.cli.top.app import TopApp


class Driver:
    """Presses keys in `top` and reads its screen, through Textual's test pilot."""

    def __init__(self, app, pilot):
        self.app, self.pilot = app, pilot

    @property
    def lines(self):
        """The text of each line on the screen."""
        return [strip.text for strip in self.app.screen._compositor.render_strips()]

    async def see(self, *texts, absent="\0"):
        """Wait until the screen shows all of `texts`, and does not show `absent`."""
        deadline = time.monotonic() + 60
        while absent in (screen := "\n".join(self.lines)) or not all(t in screen for t in texts):
            assert time.monotonic() < deadline and not self.app.unexpected_error, screen
            await self.pilot.pause(0.02)

    async def press(self, keys, *expected_texts):
        """Press the space-separated `keys`, and wait until the screen shows `expected_texts`."""
        await self.pilot.press(*keys.split())
        await self.see(*expected_texts)

    def command(self):
        """Return the arguments of the qctl command that the screen shows in a box."""
        (line,) = (line for line in self.lines if "│ qctl " in line)
        return shlex.split(line.strip(" │"))[1:]


def drive(client, steps, write=False, first=None):
    """Run `top` on an 80 by 24 screen, and await `steps(driver)`. `first` is the opening page."""

    async def main():
        app = TopApp([first or pages.QueuesPage(client, None)], client, write, 0.3)
        async with app.run_test(size=(80, 24)) as pilot:
            await steps(Driver(app, pilot))

    asyncio.run(main())
