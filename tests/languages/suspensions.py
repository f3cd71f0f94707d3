"""Spans whose work is suspended, for python.sh. Other work goes on meanwhile, and must be no part of them."""

import asyncio
import contextlib
import functools
import importlib
import inspect
import sys
import types
import typing
import unittest
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator, Iterator
from typing import Any

import pmud
from cases import Case, fault, work


def passes_on(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def wrapper(*arguments: Any) -> Any:
        fault(100)
        return function(*arguments)

    return wrapper


def run_beside_other_work(*coroutines: Any) -> Any:
    async def main() -> Any:
        return await asyncio.gather(*coroutines, work(200))

    return asyncio.run(main())[0]


class Results(Case):
    def test_a_coroutine(self) -> None:
        class Handler:
            async def __call__(self, pages: int) -> int:
                return await work(pages)

        function: Any
        for region, function, faults in (("wrapped", passes_on(work), 400),
                                         ("partial", functools.partial(Handler()), 300)):
            coroutine = pmud.scope(region)(function)(100)
            self.assertTrue(inspect.iscoroutine(coroutine))
            fault(200)
            self.assertEqual(run_beside_other_work(coroutine), 100)
            self.recorded(region, 1, faults)

    def test_other_awaitables(self) -> None:
        class Request:
            def __await__(self) -> Generator[Any, None, int]:
                return work(100).__await__()

            async def __aenter__(self) -> int:
                return await work(100)

            async def __aexit__(self, *exception: object) -> None:
                pass

        async def main() -> None:
            request: Any = pmud.scope("awaitable")(lambda: Request())
            self.assertEqual(await request(), 100)
            async with request() as pages:
                fault(pages)
            future = asyncio.get_running_loop().create_future()
            submit: Any = pmud.scope("future")(lambda: future)
            self.assertIs(submit(), future)
            self.recorded("future", 0, 0)
            future.set_result(None)
            await asyncio.sleep(0)

        run_beside_other_work(main())
        self.recorded("awaitable", 2, 600)
        self.recorded("future", 1, 0)

    def test_a_generator_that_is_finished_closed_or_dropped(self) -> None:
        def inner() -> Iterator[int]:
            with pmud.scope("delegated"):
                yield 1
                fault(100)

        @pmud.scope("generator")
        @passes_on
        def produce() -> Iterator[int]:
            fault(100)
            yield from inner()

        for _ in produce():
            fault(200)
        self.recorded("generator", 1, 300)
        self.recorded("delegated", 1, 100)
        closed = produce()
        self.assertTrue(inspect.isgenerator(closed))
        next(closed)
        closed.close()
        produce()
        self.recorded("generator", 3, 600)

    def test_an_async_generator(self) -> None:
        async def echo() -> AsyncGenerator[object, object]:
            value: object = None
            while True:
                await work(50)
                try:
                    value = yield value
                except KeyError:
                    value = "thrown"

        async def consume(stream: AsyncGenerator[object, object]) -> None:
            await anext(stream)
            await work(100)
            self.assertEqual((await stream.asend(1), await stream.athrow(KeyError())), (1, "thrown"))
            await stream.aclose()

        self.assertTrue(inspect.isasyncgenfunction(pmud.scope("stream")(echo)))
        function: Any
        for region, function, faults in (("stream", echo, 450), ("wrapped-stream", passes_on(echo), 550)):
            run_beside_other_work(consume(pmud.scope(region)(function)()))
            self.recorded(region, 1, faults)

    def test_context_managers_do_not_count_their_blocks(self) -> None:
        @pmud.scope("manager")
        @contextlib.contextmanager
        def manager() -> Iterator[None]:
            fault(100)
            with contextlib.suppress(KeyError):
                yield
            fault(100)

        @pmud.scope("async-manager")
        @contextlib.asynccontextmanager
        async def async_manager() -> AsyncIterator[int]:
            yield await work(50)
            await work(50)

        async def main() -> None:
            async with async_manager() as pages:
                with manager():
                    await work(pages)
                    raise KeyError

        run_beside_other_work(main())
        self.recorded("manager", 1, 200)
        self.recorded("async-manager", 1, 300)
        decorated = manager()(fault)
        decorated(100)
        decorated(100)
        del decorated
        self.recorded("manager", 3, 600)

    def test_frameworks_see_the_signature_and_its_names(self) -> None:
        async def handle(case: "Case", limit: int = 3) -> None:
            pass

        decorated = pmud.scope("handle")(handle)
        self.assertEqual(inspect.signature(decorated), inspect.signature(handle))
        self.assertIs(typing.get_type_hints(decorated, decorated.__globals__)["case"], Case)


async def request(region: str, number: int, sleep: Callable[[float], Any], pages: int = 50) -> None:
    pmud.tag(number)
    with pmud.scope(region):
        for _ in range(3):
            fault(pages)
            await sleep(0)


async def requests(region: str) -> None:
    """The first scope that awaits starts the following of the loop."""
    await request(f"first-{region}", 0, asyncio.sleep)
    with pmud.scope(f"creator-{region}"):
        await asyncio.gather(request(region, 1, asyncio.sleep), request(region, 2, asyncio.sleep), work(200))


class Loops(Case):
    def requests_count_their_own_work(self, region: str) -> None:
        if region == "uvloop":
            self.only_ticks(f"first-{region}", 1)
        else:
            self.recorded(f"first-{region}", 1, 150)
        self.recorded(region, 2, 300)
        self.recorded(f"creator-{region}", 1, 0)


class Blocks(Loops):
    def test_an_await(self) -> None:
        asyncio.run(requests("await"))
        self.requests_count_their_own_work("await")

    def test_tasks_that_were_scheduled_before_the_first_scope(self) -> None:
        run_beside_other_work(request("queued", 0, asyncio.sleep), request("queued", 1, asyncio.sleep))
        self.recorded("queued", 2, 300)

    def test_a_block_without_an_await_needs_no_follower(self) -> None:
        async def main() -> None:
            await asyncio.sleep(0)
            with pmud.scope("no-await"):
                fault(100)
            await asyncio.sleep(0)

        run_beside_other_work(main())
        self.recorded("no-await", 1, 100)

    def test_a_scope_that_is_entered_for_the_caller(self) -> None:
        @contextlib.contextmanager
        def timed() -> Iterator[None]:
            with pmud.scope("timed"):
                yield

        async def handle() -> None:
            with timed(), contextlib.ExitStack() as stack:
                stack.enter_context(pmud.scope("stacked"))
                await work(100)

        with timed():
            fault(100)
        run_beside_other_work(handle())
        self.recorded("timed", 2, 400)
        self.recorded("stacked", 1, 300)

    def test_what_nothing_can_follow_has_only_its_length(self) -> None:
        def produce() -> Iterator[None]:
            with pmud.scope("yields"):
                try:
                    fault(100)
                    raise KeyError
                except KeyError:
                    yield

        async def stream() -> AsyncIterator[None]:
            with pmud.scope("yields"):
                yield

        @pmud.scope("consumer")
        async def consume() -> None:
            for _ in produce():
                fault(100)
            async for _ in stream():
                fault(100)

        asyncio.run(consume())
        self.only_ticks("yields", 2)
        self.recorded("consumer", 1, 300)
        for _ in request("by-hand", 0, types.coroutine(lambda _: (yield))).__await__():
            fault(100)
        self.only_ticks("by-hand", 1)

    def test_a_task_keeps_its_tag(self) -> None:
        async def main() -> None:
            done = asyncio.Event()
            slow = asyncio.create_task(request("own-tag", 1000, lambda _: done.wait()))
            await asyncio.sleep(0.02)
            await asyncio.gather(*(request("own-tag", number, asyncio.sleep, 0) for number in range(100)))
            done.set()
            await slow

        asyncio.run(main())
        self.assertEqual(self.slow_tags("own-tag")[0], 1000)


class Schedulers(Loops):
    def test_uvloop(self) -> None:
        with contextlib.closing(importlib.import_module("uvloop").new_event_loop()) as loop:
            loop.run_until_complete(requests("uvloop"))
        self.requests_count_their_own_work("uvloop")

    def test_trio(self) -> None:
        trio = importlib.import_module("trio")

        async def main() -> None:
            async with trio.open_nursery() as nursery:
                for region, pages in (("trio", 50), ("trio", 50), ("other", 200)):
                    nursery.start_soon(request, region, 1, trio.sleep, pages)

        trio.run(main)
        self.recorded("trio", 2, 300)

    def run_eagerly(self, coroutine: Callable[[], Any]) -> None:
        async def main() -> None:
            asyncio.get_running_loop().set_task_factory(getattr(asyncio, "eager_task_factory"))
            await coroutine()

        self.assertGreaterEqual(sys.version_info, (3, 12))
        asyncio.run(main())

    def test_eager_tasks(self) -> None:
        self.run_eagerly(lambda: requests("eager"))
        self.requests_count_their_own_work("eager")

    def test_an_eager_step_that_no_loop_has_seen_has_only_its_length(self) -> None:
        async def main() -> None:
            options: Any = {"loop": asyncio.get_running_loop(), "eager_start": True}
            await asyncio.gather(asyncio.Task(request("unseen", 0, asyncio.sleep), **options), work(200))

        asyncio.run(main())
        self.only_ticks("unseen", 1)

    def test_anyio_sees_that_the_factory_is_eager(self) -> None:
        anyio = importlib.import_module("anyio")

        async def child() -> None:
            with anyio.move_on_after(0.01), pmud.scope("anyio"):
                fault(100)
                await anyio.sleep_forever()

        async def main() -> None:
            pmud.follow_tasks()
            async with anyio.create_task_group() as group:
                group.start_soon(child)
                await work(200)

        self.run_eagerly(main)
        self.recorded("anyio", 1, 100)


class Greenlets(Case):
    def test_each_has_its_own_work_and_tag(self) -> None:
        gevent = importlib.import_module("gevent")
        done = importlib.import_module("gevent.event").Event()

        @pmud.scope("greenlet")
        def handle(number: int, pages: int, wait: Callable[[], object]) -> None:
            pmud.tag(number)
            with pmud.scope(f"within-{pages}"):
                fault(pages)
                wait()
                fault(pages)

        slow = gevent.spawn(handle, 1000, 100, done.wait)
        gevent.sleep(0.02)
        gevent.spawn(fault, 300).get()
        for number in range(100):
            gevent.spawn(handle, number, 0, lambda: None).get()
        done.set()
        slow.get()
        self.recorded("within-100", 1, 200)
        self.assertEqual(self.slow_tags("greenlet")[0], 1000)

    def test_one_that_shares_a_tasks_context_does_its_work(self) -> None:
        greenlet = importlib.import_module("greenlet")

        @pmud.scope("query")
        async def query() -> None:
            child = greenlet.greenlet(fault)
            child.gr_context = greenlet.getcurrent().gr_context
            child.switch(100)

        run_beside_other_work(query())
        self.recorded("query", 1, 100)


if __name__ == "__main__":
    unittest.main()
