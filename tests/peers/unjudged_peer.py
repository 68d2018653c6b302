"""Publishes one job with arq and one with Huey, for real_workers.py."""

import asyncio
import os

from arq.connections import RedisSettings, create_pool
from huey import RedisHuey

URL = os.environ["PEER_URL"]


async def publish_with_arq():
    pool = await create_pool(RedisSettings.from_dsn(URL))
    await pool.enqueue_job("step")


@RedisHuey("shop", url=URL).task()
def step():
    pass


if __name__ == "__main__":
    asyncio.run(publish_with_arq())
    step()
