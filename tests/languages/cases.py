"""The Python package against a real daemon, for python.sh. The work is page faults, whose number is known."""

import asyncio
import copy
import errno
import gc
import inspect
import json
import mmap
import os
import subprocess
import sys
import threading
import time
import unittest
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pmud

PATIENCE = 60
SLACK = 80  # the interpreter's own faults


def fault(pages: int) -> None:
    for _ in range(pages):
        with mmap.mmap(-1, 1) as page:
            page[0] = 1


async def work(pages: int) -> int:
    for _ in range(3):
        fault(pages)
        await asyncio.sleep(0)
    return pages


def pmuctl(*arguments: str) -> Any:
    return json.loads(subprocess.check_output(["pmuctl", "--json", *arguments]))


def holders() -> dict[int, Any]:
    return {row["id"]: row for row in pmuctl("list")}


def in_thread(function: Callable[[], object]) -> object:
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def new_lease() -> pmud.Lease:
    return pmud.Lease(["ticks", "page-faults"], timeout=PATIENCE)


class Case(unittest.TestCase):
    def near(self, found: int, wanted: int) -> None:
        self.assertTrue(wanted <= found < wanted + SLACK, f"{found} faults, not {wanted}")

    def recorded(self, region: str, count: int, faults: int, dropped: int = 0) -> None:
        rows = [row for row in pmuctl("regions", "--merge", "--pid", str(os.getpid()))
                if (row["region"], row["event"]) == (region, "page-faults")]
        self.assertEqual([(row["count"], row["dropped"]) for row in rows], [(count, dropped)])
        self.near(rows[0]["sum"] or 0, faults)

    def only_ticks(self, region: str, count: int) -> None:
        rows = [row for row in pmuctl("regions", "--merge", "--pid", str(os.getpid()))
                if row["region"] == region and row["count"]]
        self.assertEqual([(row["event"], row["count"]) for row in rows], [("ticks", count)])

    def slow_tags(self, region: str) -> list[int]:
        return [span["tag"] for span in pmuctl("explain", "--pid", str(os.getpid()), region)[0]["worst"]]

    def refused(self, reason: str, call: Callable[[], object]) -> pmud.Error:
        with self.assertRaises(pmud.Error) as caught:
            call()
        self.assertEqual(caught.exception.reason, reason)
        return caught.exception


class Leases(Case):
    def test_counts_by_name_and_by_number(self) -> None:
        with new_lease() as lease:
            before = lease.read()
            fault(200)
            counts = lease.read() - before
            self.near(counts["page-faults"], 200)
            self.assertEqual([counts[0], counts[-1]], list(counts))
            self.assertEqual((lease.counters[1].name, lease.counters[0].method), ("page-faults", "ticks"))
            self.assertRaisesRegex(KeyError, "choose from ticks, page-faults", lambda: counts["cycles"])
            self.assertRaises(IndexError, lease.write, 2, 0)

    def test_no_difference_spans_a_gap_or_two_leases(self) -> None:
        with new_lease() as lease, new_lease() as other:
            before = lease.read()
            self.assertRaises(ValueError, lambda: other.read() - before)
            lease.write("page-faults", 2**63)
            self.assertRaises(pmud.GapError, lambda: lease.read() - before)
            lease.stop()
            fault(200)
            lease.start()
            lease.recover()
            self.near(lease.read()[1], 2**63)
            self.assertRaises(OverflowError, lease.write, 1, -1)

    def test_options_reach_the_daemon_and_collection_gives_back(self) -> None:
        lease = pmud.Lease("page-faults", label="né", flags=pmud.Flag.NO_INLINE, timeout=PATIENCE)
        number = lease.id
        self.assertEqual((holders()[number]["label"], lease.is_inline), ("né", False))
        del lease
        self.assertNotIn(number, holders())

    def test_errors_have_pmuds_words(self) -> None:
        self.assertRaisesRegex(pmud.Error, r"^[^[].*page-faults", pmud.Lease, "page-fault", timeout=PATIENCE)
        self.assertRaises(ValueError, pmud.Lease, "ticks", timeout=-1)
        self.assertRaises(ValueError, pmud.Lease, "ticks\0")
        with new_lease() as lease:
            subprocess.check_output(["pmuctl", "revoke", str(lease.id)])
            self.assertEqual(copy.copy(self.refused("revoked", lease.read)).errno, errno.ECANCELED)


class Feeds(Case):
    def test_totals_and_domains(self) -> None:
        with pmud.Feed("msr/tsc/", cpus="0", timeout=PATIENCE) as feed:
            feed.refresh()
            before = feed.read()
            in_thread(feed.refresh)
            after, domain = feed.read(), feed.read_domains()[0]
            self.assertTrue(before.time_ns < after.time_ns <= time.monotonic_ns())
            self.assertGreater((after - before)["msr/tsc/"], 0)
            self.assertTrue(domain is not None and domain[0] >= after[0])
            self.assertEqual(feed.domains, (pmud.Domain("cpu", 0, feed.counters),))
            subprocess.check_output(["pmuctl", "revoke", str(feed.id)])
            self.refused("revoked", feed.read)
        self.assertRaisesRegex(ValueError, "feed is closed", feed.read)

    def test_a_close_waits_for_another_threads_refresh(self) -> None:
        for _ in range(10):
            feed, running = pmud.Feed("msr/tsc/", timeout=PATIENCE), threading.Event()

            def refresh() -> None:
                while True:
                    feed.refresh()
                    running.set()

            with ThreadPoolExecutor(1) as pool:
                refreshing = pool.submit(refresh)
                running.wait(PATIENCE)
                feed.close()
                self.assertRaisesRegex(ValueError, "feed is closed", refreshing.result)
        self.assertEqual(holders(), {})


class Scopes(Case):
    def test_blocks_nest_and_end_in_an_exception(self) -> None:
        with pmud.scope("inner") as first:
            first.cancel()
        with self.assertRaises(KeyError), pmud.scope("outer"):
            fault(100)
            with pmud.scope("inner"):
                fault(200)
                raise KeyError
        self.recorded("outer", 1, 300)
        self.recorded("inner", 1, 200)

    def test_a_decorated_function_recurses_and_keeps_its_name(self) -> None:
        @pmud.scope("descend")
        def descend(depth: int, *, pages: int) -> int:
            fault(pages)
            return 1 + descend(depth - 1, pages=pages) if depth else 0

        self.assertEqual((descend(2, pages=100), descend.__name__), (2, "descend"))
        self.recorded("descend", 3, 600)

    def test_a_generator_does_not_count_its_consumer(self) -> None:
        @pmud.scope("produce")
        def produce() -> Generator[int, None, None]:
            for number in range(3):
                fault(100)
                yield number

        self.assertEqual([(number, fault(200))[0] for number in produce()], [0, 1, 2])  # type: ignore
        self.recorded("produce", 1, 300)

    def test_a_slow_span_has_its_tag(self) -> None:
        for number in range(100):
            with pmud.scope("tagged"):
                pmud.tag(number)
                time.sleep(0.02 if number == 99 else 0)
        self.assertIn(99, self.slow_tags("tagged"))

    def test_an_end_on_another_thread_is_dropped(self) -> None:
        in_thread(pmud.scope("moved").__enter__().__exit__)
        self.recorded("moved", 0, 0, dropped=1)

    def test_bad_input_is_refused(self) -> None:
        for name in ("", "n" * 128, "é" * 64, "cut\0off"):
            self.assertRaisesRegex(ValueError, "rename it", pmud.scope, name)
        self.assertRaises(TypeError, pmud.scope, fault)
        self.assertRaises(TypeError, pmud.scope("class"), Case)
        self.assertRaises(OverflowError, pmud.tag, 2**64)
        with pmud.scope("n" * 127) as block:
            self.assertRaisesRegex(RuntimeError, "open already", block.__enter__)


class Tasks(Case):
    def test_overlapping_tasks_count_only_their_own_work(self) -> None:
        @pmud.scope("decorated")
        async def decorated() -> int:
            fault(100)
            with pmud.scope("within"):
                return await pmud.measure("nested", work(100))

        async def main() -> object:
            return list(await asyncio.gather(decorated(), pmud.measure("measured", work(200)), work(300)))

        self.assertTrue(inspect.iscoroutinefunction(decorated))
        self.assertEqual(asyncio.run(main()), [100, 200, 300])
        for region, faults in (("decorated", 400), ("within", 300), ("nested", 300), ("measured", 600)):
            self.recorded(region, 1, faults)

    def test_following_tasks_keeps_the_factory(self) -> None:
        made = []

        def factory(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> Any:
            made.append(coroutine)
            return asyncio.Task(coroutine, loop=loop, **options)

        async def handle(pages: int) -> None:
            async with pmud.span(f"span-{pages}"):
                await work(pages)

        async def main() -> None:
            asyncio.get_running_loop().set_task_factory(factory)
            pmud.follow_tasks()
            tasks = [asyncio.create_task(handle(pages)) for pages in (100, 200)]
            self.assertIn("handle", repr(tasks[0]))
            await asyncio.gather(*tasks)
            self.assertEqual(len(made), 2)

        asyncio.run(main())
        self.recorded("span-100", 1, 300)
        self.recorded("span-200", 1, 600)

    def test_a_cancelled_task_is_recorded(self) -> None:
        @pmud.scope("cancelled")
        async def wait() -> None:
            try:
                await asyncio.Event().wait()
            finally:
                fault(100)

        async def main() -> None:
            pmud.follow_tasks()
            task = asyncio.create_task(wait())
            await work(100)
            task.cancel()
            with self.assertRaises(asyncio.CancelledError):
                await task

        asyncio.run(main())
        self.recorded("cancelled", 1, 100)

    def test_a_task_keeps_its_tag(self) -> None:
        @pmud.scope("request")
        async def handle(number: int, until: asyncio.Event | None = None) -> None:
            pmud.tag(number)
            if until:
                await until.wait()

        async def main() -> None:
            done = asyncio.Event()
            slow = asyncio.create_task(handle(1000, done))
            await asyncio.sleep(0.02)
            await asyncio.gather(*(handle(number) for number in range(100)))
            done.set()
            await slow

        asyncio.run(main())
        self.assertEqual(self.slow_tags("request")[0], 1000)

    def test_a_scope_that_outlives_its_coroutine_is_the_callers(self) -> None:
        block = pmud.scope("outlives")

        @pmud.scope("opens")
        async def opens() -> None:
            block.__enter__()

        async def caller() -> None:
            await opens()
            await work(100)
            block.__exit__()

        async def main() -> None:
            await asyncio.gather(pmud.measure("caller", caller()), work(200))

        asyncio.run(main())
        self.recorded("outlives", 1, 300)


class Misuse(Case):
    def test_a_closed_lease(self) -> None:
        lease = new_lease()
        lease.close()
        lease.close()
        for call in (lease.read, lease.stop, lease.start, lease.recover, lambda: lease.write(0, 0)):
            self.assertRaisesRegex(ValueError, "lease is closed", call)
        self.assertRaises(TypeError, copy.copy, lease)

    def test_an_argument_that_closes_the_lease(self) -> None:
        lease = new_lease()

        class Closes:
            def __index__(self) -> int:
                lease.close()
                return 1

        self.assertRaisesRegex(ValueError, "lease is closed", lease.write, 1, Closes())

    def test_another_thread_and_one_that_has_ended(self) -> None:
        lease: Any = in_thread(new_lease)
        self.refused("not-owner", lease.read)
        self.refused("not-owner", lease.stop)
        lease.close()
        lease = new_lease()
        self.refused("not-owner", lambda: in_thread(lease.read))
        closer = threading.Thread(target=lease.close)
        closer.start()
        with self.assertRaisesRegex(ValueError, "lease is closed"):
            while True:
                lease.read()
        closer.join()

    def test_a_forked_child(self) -> None:
        with new_lease() as lease:
            with pmud.scope("forked"):
                child = os.fork()
            if child == 0:
                try:
                    self.refused("not-owner", lease.read)
                    lease.close()
                    os._exit(0)
                finally:
                    os._exit(1)
            self.assertEqual(os.waitpid(child, 0)[1], 0)
            lease.read()

    def test_garbage_with_open_scopes(self) -> None:
        @pmud.scope("garbage")
        async def abandoned() -> None:
            pmud.scope("never-ended").__enter__()
            kept = pmud.scope("kept").__enter__()
            await asyncio.sleep(0)
            await asyncio.sleep(0, kept)

        for _ in range(3):
            cycle: list[Any] = [abandoned(), new_lease()]
            cycle.append(cycle)
            cycle[0].send(None)
            in_thread(lambda: cycle[0].send(None))
            cycle = []
            in_thread(gc.collect)

    def test_the_native_types_cannot_be_made_empty(self) -> None:
        kinds: Any = (pmud.Scope, pmud._native.Handle, pmud._native.Follower)
        for kind in kinds:
            self.assertRaises(TypeError, kind)
            self.assertRaises(TypeError, object.__new__, kind)
        self.assertIsNone(pmud.scope("never-entered").__exit__())  # type: ignore

    def test_an_exit_with_everything_open(self) -> None:
        subprocess.run([sys.executable, "-X", "dev", "-c", """if True:
            import pmud, threading
            def spin():
                while True:
                    with pmud.scope("spin"), pmud.Lease("page-faults", timeout=60):
                        running.set()
            running, lease, block = threading.Event(), pmud.Lease("ticks", timeout=60), pmud.scope("open")
            block.__enter__()
            threading.Thread(target=spin, daemon=True).start()
            assert running.wait(60)"""], check=True)


class Versions(Case):
    def test_calls_that_return_none_leave_its_references_alone(self) -> None:
        before = sys.getrefcount(None)
        for number in range(2000):
            with pmud.scope("none") as block:
                pmud.tag(number)
                block.cancel()
        self.assertAlmostEqual(sys.getrefcount(None), before, delta=1000)


class NoDaemon(Case):
    def test_scopes_do_nothing_and_opens_say_why(self) -> None:
        with pmud.scope("nothing"):
            self.assertEqual(asyncio.run(pmud.measure("nothing", work(1))), 1)
        self.assertRaisesRegex(pmud.Error, "^pmud is not running", pmud.Lease, "ticks")
        self.assertRaisesRegex(OSError, "elsewhere", pmud.Feed, "mem-read", socket="elsewhere")


if __name__ == "__main__":
    unittest.main()
