"""Running a download's steps from asyncio, with the disk kept off the event loop."""

import asyncio
from collections.abc import Awaitable, Callable

from mhs.client.download.job import Job
from mhs.result import Result


async def run_job(job: Job, proceed_and_wait: Callable[[], Awaitable[object]]) -> Result:
    try:
        while True:
            if job.writes_to_callers_object:
                job.work()  # which may be no more thread-safe than asyncio's own objects
            else:
                await asyncio.to_thread(job.work)
            job.report()
            if job.result:
                return job.result
            await proceed_and_wait()
    finally:
        if job.writes_to_callers_object:
            job.close()
        else:
            await asyncio.shield(asyncio.to_thread(job.close))
