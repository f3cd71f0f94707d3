#!/usr/bin/env python3
"""Requests as overlapping tasks, of which a few wait long: pmuctl explain -- python3 serve.py"""

import asyncio

import pmud


@pmud.scope("request")
async def handle(number: int) -> None:
    pmud.tag(number)
    with pmud.scope("parse"):
        sorted(i * 7919 % 1000 for i in range(200))
    await asyncio.sleep(0.05 if number % 200 == 199 else 0)


async def serve() -> None:
    for first in range(0, 1000, 4):
        await asyncio.gather(*(handle(first + i) for i in range(4)))


with pmud.Lease("page-faults") as lease:
    before = lease.read()
    asyncio.run(serve())
    print("page faults:", (lease.read() - before)["page-faults"])
