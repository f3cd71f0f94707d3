"""Spans that follow a task, and the decorator.

A coroutine is "followed" if each of its steps runs through a native Follower, which pauses the scopes that
the coroutine has open while it is suspended, and keeps its tag. No event loop is patched, so any will do.
"""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable, Coroutine, Generator
from typing import TYPE_CHECKING, Any, TypeVar

from ._native import Scope, is_followed, new_follower, scope

if TYPE_CHECKING:
    import asyncio

_T = TypeVar("_T")


class _Followed(Coroutine[Any, Any, _T], Generator[Any, Any, _T]):
    """Stands in for a coroutine or a generator."""

    __slots__ = ("_inner", "_step")

    def __init__(self, inner: Coroutine[Any, Any, _T] | Generator[Any, Any, _T]) -> None:
        self._inner = inner
        self._step = new_follower().step

    def send(self, value: Any) -> Any:
        return self._step(self._inner.send, value)

    def __next__(self) -> Any:
        return self._step(self._inner.send, None)

    def throw(self, *exception: Any) -> Any:
        return self._step(self._inner.throw, *exception)

    def close(self) -> None:
        self._step(self._inner.close)

    def __await__(self) -> Generator[Any, None, _T]:
        return self

    def __getattr__(self, name: str) -> Any:
        """Tasks and debuggers look at `cr_frame`, `__qualname__` and the like."""
        return getattr(object.__getattribute__(self, "_inner"), name)


async def _await_in(block: Scope, awaitable: Awaitable[_T]) -> _T:
    with block:
        return await awaitable


def _iterate_in(block: Scope, generator: Generator[Any, Any, _T]) -> Generator[Any, Any, _T]:
    with block:
        return (yield from generator)


async def measure(name: str, awaitable: Awaitable[_T]) -> _T:
    """Awaits a coroutine as one span, which counts only while that coroutine runs."""
    return await _Followed(_await_in(scope(name), awaitable))


def follow_tasks(loop: asyncio.AbstractEventLoop | None = None) -> None:
    """Follows each task that the loop, by default the running one, makes from now on.

    It sets the loop's task factory, and passes the tasks on to any that was set before.
    """
    import asyncio  # It takes longer to load than all of this package.

    loop = loop or asyncio.get_running_loop()
    earlier: Any = loop.get_task_factory()
    if getattr(earlier, "follows_tasks", False):
        return

    def factory(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> Any:
        followed = _Followed(coroutine) if asyncio.iscoroutine(coroutine) else coroutine
        return earlier(loop, followed, **options) if earlier else asyncio.Task(followed, loop=loop, **options)

    setattr(factory, "follows_tasks", True)
    loop.set_task_factory(factory)


class span:
    """`async with pmud.span("name")`: a scope that refuses to count other tasks' work as its own."""

    __slots__ = ("_scope",)

    def __init__(self, name: str) -> None:
        self._scope = scope(name)

    async def __aenter__(self) -> Scope:
        if not is_followed():
            raise RuntimeError(
                "pmud does not follow this task, so the span would count other tasks' work; call "
                "pmud.follow_tasks() before the task is made, or decorate its function with @pmud.scope(NAME)"
            )
        return self._scope.__enter__()

    async def __aexit__(self, *exception: object) -> None:
        self._scope.__exit__()


def decorate(name: str, function: Any) -> Any:
    """What `@scope(name)` does. The result is the same kind of function, since frameworks look at that."""
    import inspect

    if isinstance(function, (staticmethod, classmethod)):
        return type(function)(decorate(name, function.__func__))
    if not callable(function) or inspect.isclass(function):
        raise TypeError(f"{function!r} is no function; put @pmud.scope(NAME) right above a def")
    if inspect.isasyncgenfunction(function):
        raise TypeError("an asynchronous generator cannot be one span; use pmud.span() between its yields")

    def call(*arguments: Any, **keywords: Any) -> Any:
        with scope(name):
            return function(*arguments, **keywords)

    async def await_(*arguments: Any, **keywords: Any) -> Any:
        return await _Followed(_await_in(scope(name), function(*arguments, **keywords)))

    def iterate(*arguments: Any, **keywords: Any) -> Generator[Any, Any, Any]:
        return (yield from _Followed(_iterate_in(scope(name), function(*arguments, **keywords))))

    wrapper: Callable[..., Any] = call
    if inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__):
        wrapper = await_
    elif inspect.isgeneratorfunction(function):
        wrapper = iterate
    return functools.wraps(function)(wrapper)
