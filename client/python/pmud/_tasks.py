"""Follows the tasks of asyncio and trio, and greenlets, so that their scopes pause while others run.

Each gets a native Follower, which is told when its steps begin and end. That starts with the first scope that
needs it. The followers of decorated calls have an "owner": the id() of their frame, and of their task.
"""

from __future__ import annotations

import functools
import sys
import weakref
from types import FrameType
from typing import TYPE_CHECKING, Any

from ._blocks import suspensions, yields_through
from ._native import Follower, Scope, current_owner, follow_task, is_in_step, scope, switch_chain

if TYPE_CHECKING:
    import asyncio

_HAS_EAGER_TASKS = sys.version_info >= (3, 12)
# The followers of tasks that are being made, by the id() of their coroutines.
_starting: dict[int, Follower] = {}


def _running_loop() -> Any:
    get = getattr(sys.modules.get("asyncio"), "_get_running_loop", None)
    return get and get()


def task_id() -> int:
    """Tells an eager task from the one inside whose step it starts."""
    loop = _HAS_EAGER_TASKS and _running_loop()
    return id(sys.modules["asyncio"].current_task(loop) if loop else None)


def follow_tasks(loop: asyncio.AbstractEventLoop | None = None) -> None:
    """Follows the tasks of the loop, by default the running one, from the next step that each schedules.

    The first scope around an await does this too. With uvloop, that is too late for that scope itself.
    """
    import asyncio  # It takes longer to load than all of this package.

    target: Any = loop or asyncio.get_running_loop()
    if hasattr(target, "_pmud_follows") or not hasattr(target, "__dict__"):
        return
    call_soon, create_task = target.call_soon, target.create_task
    tasks = (asyncio.Task, getattr(asyncio.tasks, "_PyTask"))

    def step_of(callback: Any) -> Any:
        """A loop runs each step as a callback, which is a method of the task."""
        task: Any = getattr(callback, "__self__", None)
        if not isinstance(task, tasks):
            return None
        follower = getattr(task, "_pmud_follower", None)
        if not follower:
            follower = follow_task()
            setattr(task, "_pmud_follower", follower)
        return follower.step

    def call_soon_followed(callback: Any, *arguments: Any, context: Any = None) -> Any:
        step = step_of(callback) if len(arguments) < 2 else None
        if not step:
            return call_soon(callback, *arguments, context=context)
        # These two are much quicker than one call with *arguments, and every step of every task takes one.
        if arguments:
            return call_soon(step, callback, arguments[0], context=context)
        return call_soon(step, callback, context=context)

    def create_task_followed(coro: Any, **options: Any) -> Any:
        """A factory may take the task's first step at once, and without a callback."""
        if not _HAS_EAGER_TASKS or not (target.get_task_factory() or options.get("eager_start")):
            return create_task(coro, **options)
        follower = _starting[id(coro)] = follow_task()
        try:
            return follower.step(functools.partial(create_task, coro, **options))
        finally:
            del _starting[id(coro)]

    target.call_soon, target.create_task = call_soon_followed, create_task_followed
    target._pmud_follows = True
    # asyncio's own loop shows the steps that are scheduled already.
    for handle in list(getattr(target, "_ready", ())):
        step = step_of(handle._callback)
        if step and len(handle._args) < 2:
            handle._callback, handle._args = step, (handle._callback, *handle._args)


def _follow_this_step(loop: Any, task: Any) -> bool:
    """For a step that began unfollowed. With asyncio's own loop, the next callback can tell of its end."""
    handle = sys.modules["asyncio"].Handle
    frame = getattr(task.get_coro(), "cr_frame", None)
    # An eager step has another caller, and a loop that stops would not get to the callback.
    if frame and frame.f_back and frame.f_back.f_code is handle._run.__code__ and \
            hasattr(loop, "_ready") and not loop._stopping and not is_in_step(None):
        task._pmud_follower = getattr(task, "_pmud_follower", None) or follow_task()
        task._pmud_follower.enter()
        loop._ready.appendleft(handle(task._pmud_follower.leave, (), loop))
        return True
    return False


def _follow_asyncio(loop: Any) -> bool:
    if not hasattr(loop, "_pmud_follows"):
        follow_tasks(loop)
    task = sys.modules["asyncio"].current_task(loop)
    if not task:
        return False
    if _starting and id(task.get_coro()) in _starting:
        task._pmud_follower = _starting[id(task.get_coro())]
    follower = getattr(task, "_pmud_follower", None)
    return bool(follower and is_in_step(follower)) or _follow_this_step(loop, task)


class _TrioInstrument:
    """Trio calls its methods. Only the tasks that have had a scope around an await have followers."""

    def __init__(self) -> None:
        self.followers: weakref.WeakKeyDictionary[Any, Follower] = weakref.WeakKeyDictionary()

    def before_task_step(self, task: Any) -> None:
        if task in self.followers:
            self.followers[task].enter()

    def after_task_step(self, task: Any) -> None:
        if task in self.followers:
            self.followers[task].leave()


_instrument = _TrioInstrument()


def _follow_trio(lowlevel: Any) -> bool:
    try:
        task = lowlevel.current_task()
    except RuntimeError:
        return False
    if task not in _instrument.followers:
        lowlevel.add_instrument(_instrument)
        _instrument.followers[task] = follow_task()
        _instrument.before_task_step(task)
    return is_in_step(_instrument.followers[task])


def follow_awaits() -> bool:
    """Whether the current follower sees each await of the running task."""
    owner = current_owner()
    if owner and owner[1] == task_id():
        return True
    if "trio.lowlevel" in sys.modules and _follow_trio(sys.modules["trio.lowlevel"]):
        return True
    loop = _running_loop()
    return loop is not None and _follow_asyncio(loop)


def follow_block(frame: FrameType) -> bool:
    """Whether the current follower sees each suspension of the scope that the frame enters."""
    awaits, yielding = suspensions(frame)
    owner = current_owner()
    if yielding and not (owner and yields_through(yielding, owner[0])):
        return False
    return not awaits or follow_awaits()


def trace_greenlets() -> bool:
    """Follows the greenlets of this thread. False while their module is still being loaded."""
    greenlet: Any = sys.modules.get("greenlet")
    if not hasattr(greenlet, "settrace"):
        return False

    def trace(event: str, pair: Any) -> None:
        origin, target = pair
        # A greenlet that shares a task's context does that task's work, as in SQLAlchemy.
        if not is_in_step(None) or origin.gr_context is None or origin.gr_context is not target.gr_context:
            origin._pmud_chain = switch_chain(vars(target).pop("_pmud_chain", None))
        if earlier:
            earlier(event, pair)

    earlier = greenlet.settrace(trace)
    return True


class span:
    """`async with pmud.span("name")` is the same as `with pmud.scope("name")`."""

    __slots__ = ("_scope",)

    def __init__(self, name: str) -> None:
        self._scope = scope(name)

    async def __aenter__(self) -> Scope:
        return self._scope.__enter__()

    async def __aexit__(self, *exception: object) -> None:
        self._scope.__exit__()
