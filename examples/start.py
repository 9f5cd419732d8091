"""Starts a run from Python, and prints how it ended.

usage: start.py TASK_QUEUE JOB [NAME=VALUE...]
"""

import asyncio
import json
import sys
import uuid

from temporalio.client import Client
from temporalio.envconfig import ClientConfig


async def main(task_queue: str, job: str, *params: str) -> None:
    client = await Client.connect(**ClientConfig.load_client_connect_config())
    run = {"job": job, "params": dict(param.split("=", 1) for param in params)}
    progress = await client.execute_workflow(
        "drumlin.run", run, id=f"clean-up/{uuid.uuid4()}", task_queue=task_queue
    )
    print(json.dumps(progress))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
