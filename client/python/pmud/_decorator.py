"""`@pmud.scope`. If a call only returns its work, as a coroutine or a generator, its span goes on with that.

The caller then gets a proxy, which runs each step through a native Follower. That pauses the span in between,
and ends it with the last step, or when the proxy is freed.
"""

from __future__ import annotations

import contextlib
import functools
import types
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from typing import Any, TypeVar

from ._native import Follower, Scope, call, follow_call
from ._tasks import task_id

_T = TypeVar("_T")
_Carrier = Callable[[Scope, Any], Any]


class _Proxy:
    """It has the attributes of its object, and passes for it with isinstance() and so with `inspect`."""

    __slots__ = ("_inner", "_follower", "__weakref__")

    def __init__(self, inner: Any, follower: Follower) -> None:
        self._inner = inner
        self._follower = follower

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_inner"), name)

    def __repr__(self) -> str:
        return repr(self._inner)

    @property  # type: ignore
    def __class__(self) -> Any:
        return self._inner.__class__


class _Generator(_Proxy):
    __slots__ = ()

    def __iter__(self) -> Any:
        return self

    def __next__(self) -> Any:
        return self._follower.step(self._inner.send, None)

    def send(self, value: Any) -> Any:
        return self._follower.step(self._inner.send, value)

    def throw(self, *exception: Any) -> Any:
        return self._follower.step(self._inner.throw, *exception)

    def close(self) -> Any:
        result = self._follower.step(self._inner.close)
        self._follower.end()
        return result


class _Coroutine(_Generator):
    __slots__ = ()

    def __await__(self) -> Any:
        return self


class _AsyncGenerator(_Proxy):
    __slots__ = ()

    def __aiter__(self) -> Any:
        return self

    def __anext__(self) -> Any:
        return self.asend(None)

    def asend(self, value: Any) -> Any:
        return _Coroutine(self._inner.asend(value), self._follower)

    def athrow(self, *exception: Any) -> Any:
        return _Coroutine(self._inner.athrow(*exception), self._follower)

    async def aclose(self) -> None:
        await _Coroutine(self._inner.aclose(), self._follower)
        self._follower.end()


async def _await(awaitable: Awaitable[_T]) -> _T:
    return await awaitable


class _Awaitable(_Proxy):
    __slots__ = ()

    def __setattr__(self, name: str, value: object) -> None:
        if name in _Proxy.__slots__:
            super().__setattr__(name, value)
        else:
            setattr(self._inner, name, value)

    def __await__(self) -> Any:
        return _Coroutine(_await(self._inner), self._follower)


class _AwaitableOrManager(_Awaitable):
    """As the requests of aiohttp are."""

    __slots__ = ()

    def __aenter__(self) -> Any:
        return _Coroutine(_await(self._inner.__aenter__()), self._follower)

    def __aexit__(self, *exception: object) -> Any:
        return self._inner.__aexit__(*exception)


def _carry_coroutine(block: Scope, coroutine: Any) -> Any:
    return _Coroutine(coroutine, follow_call(block, (0, task_id()), False))


def _carry_generator(block: Scope, generator: Any) -> Any:
    if generator.gi_code.co_flags & 0x100:  # under @types.coroutine
        return _carry_coroutine(block, generator)
    return _Generator(generator, follow_call(block, (id(generator.gi_frame), 0), False))


def _carry_async_generator(block: Scope, generator: Any) -> Any:
    return _AsyncGenerator(generator, follow_call(block, (id(generator.ag_frame), task_id()), True))


def _carry_awaitable(block: Scope, awaitable: Any) -> Any:
    proxy = _AwaitableOrManager if hasattr(awaitable, "__aenter__") else _Awaitable
    return proxy(awaitable, follow_call(block, (0, task_id()), False))


def _carry_future(block: Scope, future: Any) -> Any:
    """Its work is another task's or thread's, so the span only lasts until it is done."""
    if not future.done():
        future.add_done_callback(follow_call(block, (0, 0), False).end)
    return future


def _carry_manager(block: Scope, manager: Any) -> Any:
    """It may serve as a decorator instead. Then it is never entered, but calls `func` anew each time."""
    proxy = manager.gen = _carry(block, manager.gen)
    if not isinstance(proxy, _Proxy) or not hasattr(manager, "func"):
        return manager
    function, follower = manager.func, proxy._follower

    def make_again(*arguments: Any, **keywords: Any) -> Any:
        follower.cancel()
        return block(function)(*arguments, **keywords)

    manager.func = make_again
    return manager


# The special methods that would tell an object from its proxy.
_NOT_PASSED_ON = {"__aiter__", "__bool__", "__call__", "__contains__", "__enter__", "__getitem__", "__len__"}


@functools.lru_cache(256)
def _carrier(kind: type) -> _Carrier | None:
    """What carries a span on with a result of this type. None if the call has done its work."""
    if kind in (types.CoroutineType, _Coroutine):
        return _carry_coroutine
    if issubclass(kind, Generator) and hasattr(kind, "gi_code") or kind is _Generator:
        return _carry_generator
    if issubclass(kind, AsyncGenerator) and hasattr(kind, "ag_frame") or kind is _AsyncGenerator:
        return _carry_async_generator
    if issubclass(kind, getattr(contextlib, "_GeneratorContextManagerBase")):
        return _carry_manager
    if not issubclass(kind, Awaitable):
        return None
    if hasattr(kind, "add_done_callback"):
        return _carry_future
    if _NOT_PASSED_ON.intersection(dir(kind)):
        return None
    return _carry_coroutine if hasattr(kind, "send") and not hasattr(kind, "__aenter__") else _carry_awaitable


def _carry(block: Scope, result: Any) -> Any:
    kind: Any = type(result)
    carry = _carrier(kind)
    return carry(block, result) if carry else result


async def measure(name: str, awaitable: Awaitable[_T]) -> _T:
    """Awaits a coroutine as one span, which counts only while that coroutine runs."""
    result: _T = await call(name, _carry_coroutine, _await, (awaitable,), {})
    return result


def decorate(name: str, function: Any) -> Any:
    """What `@scope(name)` does. The result is the same kind of function, since frameworks look at that."""
    import inspect

    if isinstance(function, (staticmethod, classmethod)):
        return type(function)(decorate(name, function.__func__))
    if not callable(function) or inspect.isclass(function):
        raise TypeError(f"{function!r} is no function; put @pmud.scope(NAME) right above a def")

    # The wrappers get the function's globals, where FastAPI looks up annotations, so they use none of ours.
    measured, carry = call, _carry

    def plain(*arguments: Any, **keywords: Any) -> Any:
        return measured(name, carry, function, arguments, keywords)

    async def await_(*arguments: Any, **keywords: Any) -> Any:
        return await measured(name, carry, function, arguments, keywords)

    def iterate(*arguments: Any, **keywords: Any) -> Generator[Any, Any, Any]:
        return (yield from measured(name, carry, function, arguments, keywords))

    async def iterate_async(*arguments: Any, **keywords: Any) -> AsyncGenerator[Any, Any]:
        generator = measured(name, carry, function, arguments, keywords)
        step = generator.asend(None)
        while True:
            try:
                value = await step
            except StopAsyncIteration:
                return
            try:
                step = generator.asend((yield value))
            except GeneratorExit:
                await generator.aclose()
                raise
            except BaseException as exception:
                step = generator.athrow(exception)

    wrapper: Any = plain
    if inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__):
        wrapper = await_
    elif inspect.isgeneratorfunction(function):
        wrapper = iterate
    elif inspect.isasyncgenfunction(function):
        wrapper = iterate_async
    names = getattr(inspect.unwrap(function), "__globals__", globals())
    return functools.wraps(function)(types.FunctionType(wrapper.__code__, names, closure=wrapper.__closure__))
