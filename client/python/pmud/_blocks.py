"""Finds out from the bytecode whether the block of a scope can be suspended, by an await or by a yield."""

from __future__ import annotations

import dis
import functools
from types import CodeType, FrameType
from typing import NamedTuple

# The flags of code objects that `inspect` has, which takes long to load.
_GENERATOR, _COROUTINE, _GENERATOR_AS_COROUTINE, _ASYNC_GENERATOR = 0x20, 0x80, 0x100, 0x200
_AWAITS = _COROUTINE | _GENERATOR_AS_COROUTINE | _ASYNC_GENERATOR
_ENTERS = ("__enter__", "__aenter__")
_PLAIN, _ONLY_AWAITS, _OTHER = range(3)  # enum block, in ../native/scopes.c


class _Site(NamedTuple):
    """An instruction. For a `with`, `awaits` and `yields` are about its block, else about all of its code."""

    is_with: bool
    is_yield_from: bool
    awaits: bool
    yields: bool


def _block(code: CodeType, instructions: list[dis.Instruction], at: int) -> set[int] | None:
    """The offsets in the block of the `with` whose instruction has this index. None for any other."""
    this, before = instructions[at], instructions[at - 1]
    if this.opname == "SETUP_WITH":  # Python 3.10
        return set(range(this.offset, this.argval))
    if this.opname != "BEFORE_WITH" and (before.opname, before.argrepr) != ("LOAD_SPECIAL", "__enter__"):
        return None

    # An instruction is in the block if its exceptions get to the block's handler, perhaps through others.
    handlers = {offset: entry.target for entry in getattr(dis.Bytecode(code), "exception_entries")
                for offset in range(entry.start, entry.end, 2)}
    wanted = handlers.get(instructions[at + 1].offset)

    def is_inside(offset: int) -> bool:
        seen = set()
        while offset in handlers and offset not in seen:
            seen.add(offset)
            offset = handlers[offset]
            if offset == wanted:
                return True
        return False

    return None if wanted is None else set(filter(is_inside, handlers))


@functools.lru_cache(4096)
def _site(code: CodeType, offset: int) -> _Site:
    instructions = list(dis.get_instructions(code))
    at = max(0, sum(each.offset <= offset for each in instructions) - 1)
    block = _block(code, instructions, at)
    can_await = bool(code.co_flags & _AWAITS)
    awaits, yields = can_await and block is None, False
    for before, this in zip(instructions, instructions[1:]):
        if this.opname in ("YIELD_VALUE", "YIELD_FROM") and (block is None or this.offset in block):
            is_own_yield = this.opname == "YIELD_VALUE" and before.opname != "SEND"
            if can_await and not (is_own_yield and code.co_flags & _ASYNC_GENERATOR):
                awaits = True
            else:
                yields = True
    return _Site(block is not None, instructions[at].opname in ("SEND", "YIELD_FROM"), awaits, yields)


def kind_of_block(code: CodeType, offset: int) -> int:
    """What can suspend a scope that is entered there. The offset -1 stands for all of the code."""
    if offset < 0:
        return _OTHER if code.co_flags & (_GENERATOR | _AWAITS) or "__enter__" in code.co_names else _PLAIN
    site = _site(code, offset)
    if not site.is_with or site.yields:
        return _OTHER
    if not site.awaits:
        return _PLAIN
    return _OTHER if code.co_name in _ENTERS else _ONLY_AWAITS


def suspensions(start: FrameType) -> tuple[bool, FrameType | None]:
    """For a scope that this frame enters: whether its block may await, and the frame that may yield in it.

    A context manager or an ExitStack enters scopes for its caller, so the block may be further up the stack.
    """
    frame: FrameType | None = start
    awaits = False
    while frame:
        site, caller = _site(frame.f_code, frame.f_lasti), frame.f_back
        awaits |= site.awaits
        if site.yields:
            # The yield of a generator under @contextmanager stands for the block of its caller's `with`.
            if not caller or caller.f_code.co_name not in _ENTERS:
                return awaits, frame
        elif (site.is_with or site.awaits) and frame.f_code.co_name not in _ENTERS:
            break
        frame = caller
    return awaits, None


def yields_through(frame: FrameType, outermost: int) -> bool:
    """Whether each yield of the frame is one of the frame with that id(): it is the same, or `yield from`."""
    while id(frame) != outermost:
        caller = frame.f_back
        if not caller or not _site(caller.f_code, caller.f_lasti).is_yield_from:
            return False
        frame = caller
    return True
