"""Drives `top` in this process."""

import asyncio
import shlex
import time

from qctl.cli.top import pages
from qctl.cli.top.app import TopApp


class Driver:
    """top at 80 by 24, under Textual's pilot."""

    def __init__(self, app, pilot):
        self.app, self.pilot = app, pilot

    @property
    def lines(self):
        return [strip.text for strip in self.app.screen._compositor.render_strips()]

    async def see(self, *texts, absent="\0"):
        give_up = time.monotonic() + 60
        while absent in (screen := "\n".join(self.lines)) or not all(t in screen for t in texts):
            assert time.monotonic() < give_up and not self.app.unexpected_error, screen
            await self.pilot.pause(0.02)

    async def press(self, keys, *then):
        await self.pilot.press(*keys.split())
        await self.see(*then)

    def command(self):
        (line,) = (line for line in self.lines if "│ qctl " in line)
        return shlex.split(line.strip(" │"))[1:]


def drive(client, steps, write=False, first=None):
    async def main():
        app = TopApp([first or pages.QueuesPage(client, None)], client, write, 0.3)
        async with app.run_test(size=(80, 24)) as pilot:
            await steps(Driver(app, pilot))

    asyncio.run(main())
