"""Running a download's steps from asyncio, with the disk kept off the event loop."""

import asyncio
from collections.abc import Awaitable, Callable

from mhs.client.download.job import Job
from mhs.result import Result


async def run_job(job: Job, proceed_and_wait: Callable[[], Awaitable[object]]) -> Result:
    try:
        while True:
            if job.needs_callers_thread:
                job.work()
            else:
                await asyncio.to_thread(job.work)
            job.report()
            if job.result:
                return job.result
            await proceed_and_wait()
    finally:
        if job.needs_callers_thread:
            job.close()
        else:
            await asyncio.shield(asyncio.to_thread(job.close))
