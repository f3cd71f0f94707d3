"""An empty scope, the decorators, and a suspension in a span. See ./run beside this file."""

import asyncio
import timeit

import pmud


def function() -> None:
    pass


async def coroutine() -> None:
    pass


async def forever() -> None:
    while True:
        await asyncio.sleep(0)


def cost(statement: str, **names: object) -> float:
    return min(timeit.repeat(statement, globals=names, repeat=300, number=1000)) * 1e6


def report(what: str, statement: str, measured: object, plain: object) -> None:
    print(f"{cost(statement, it=measured) - cost(statement, it=plain):.1f} {what}")


decorate = pmud.scope("request")
print(f"{cost('with pmud.scope(name): pass', pmud=pmud, name='request') - cost('pass'):.1f} scope")
report("decorated function", "it()", decorate(function), function)
report("decorated async function", "next(it().__await__(), None)", decorate(coroutine), coroutine)
report("each suspension", "it.send(None)", decorate(forever)(), forever())
