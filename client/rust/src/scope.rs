//! Scopes, spans and tags. The library keeps no pointer to a scope or a span, so both may be moved or leaked.

// Clippy 1.63 takes a `const` thread-local for a constant.
#![allow(clippy::declare_interior_mutable_const)]

use std::cell::Cell;
use std::marker::PhantomData;
use std::mem::{self, MaybeUninit};
use std::os::raw::c_char;
use std::ptr;

use crate::sys;

/// A name that ends with a NUL. One that no region can have is empty, which the library notes for pmuctl.
pub(crate) struct Name(MaybeUninit<[u8; sys::MAX_NAME + 1]>);

impl Name {
    #[inline]
    pub(crate) fn new(name: &str) -> Self {
        let name = if name.len() > sys::MAX_NAME || name.bytes().any(|byte| byte == 0) { "" } else { name };
        let mut buffer = MaybeUninit::<[u8; sys::MAX_NAME + 1]>::uninit();
        let start = buffer.as_mut_ptr().cast::<u8>();

        // SAFETY: the buffer has room for the name and one more byte.
        unsafe {
            ptr::copy_nonoverlapping(name.as_ptr(), start, name.len());
            start.add(name.len()).write(0);
        }
        Self(buffer)
    }

    #[inline]
    fn as_ptr(&self) -> *const c_char {
        self.0.as_ptr().cast()
    }
}

/// The guard of [`scope`]. It stays on its thread, so a future that holds one across an `await` is not `Send`.
///
/// ```compile_fail,E0277
/// fn send(scope: pmud::Scope) { std::thread::spawn(move || drop(scope)); }
/// ```
#[must_use = "a scope ends when it is dropped; keep it with `let _scope = ...`"]
pub struct Scope {
    state: MaybeUninit<sys::Scope>,
    on_one_thread: PhantomData<*mut ()>,
}

/// Measures the calling thread until the guard is dropped.
///
/// A name has 1 to 127 bytes and no NUL. With any other nothing is recorded, and `pmuctl check --pid` says so.
#[inline]
pub fn scope(name: &str) -> Scope {
    let mut scope = Scope { state: MaybeUninit::uninit(), on_one_thread: PhantomData };
    // SAFETY: the call needs only room for a scope, and a string.
    unsafe { sys::pmud_scope_begin(scope.state.as_mut_ptr(), Name::new(name).as_ptr()) };
    scope
}

impl Scope {
    /// Forgets the span.
    #[inline]
    pub fn cancel(self) {
        mem::forget(self);
    }
}

impl Drop for Scope {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the scope has begun, and ends only here.
        unsafe { sys::pmud_scope_end(self.state.as_mut_ptr()) }
    }
}

/// An open span, for work that waits or changes threads. Dropping it records it.
///
/// Pause it before it goes to another thread, or it counts as dropped.
#[must_use = "a span ends when it is dropped; keep it with `let span = ...`"]
pub struct Span(MaybeUninit<sys::Span>);

// SAFETY, for each call below: `begin` has set the span up, and `&mut` gives it to one thread at a time.
impl Span {
    /// Begins to count on the calling thread. Names are as for [`scope`].
    pub fn begin(name: &str) -> Self {
        Self::begin_named(&Name::new(name))
    }

    #[inline]
    pub(crate) fn begin_named(name: &Name) -> Self {
        let mut span = Self(MaybeUninit::uninit());
        unsafe { sys::pmud_span_begin(span.0.as_mut_ptr(), name.as_ptr()) };
        span
    }

    /// Stops counting, but for `ticks`.
    #[inline]
    pub fn pause(&mut self) {
        unsafe { sys::pmud_span_pause(self.0.as_mut_ptr()) }
    }

    /// Counts again, on the calling thread.
    #[inline]
    pub fn resume(&mut self) {
        unsafe { sys::pmud_span_resume(self.0.as_mut_ptr()) }
    }

    /// Forgets the span.
    pub fn cancel(self) {
        mem::forget(self);
    }
}

impl Drop for Span {
    #[inline]
    fn drop(&mut self) {
        unsafe { sys::pmud_span_end(self.0.as_mut_ptr()) }
    }
}

// It has no destructor, so it can be used until the thread's very end.
thread_local!(static TAG: Cell<u64> = const { Cell::new(0) });

/// Marks the slow spans of this thread, or of the future that [`measure`](crate::measure) is polling, with a
/// number such as a request's. `pmuctl explain` shows it.
#[inline]
pub fn tag(tag: u64) {
    TAG.with(|current| current.set(tag));
    // SAFETY: the call takes only a number.
    unsafe { sys::pmud_tag(tag) }
}

#[inline]
pub(crate) fn current_tag() -> u64 {
    TAG.with(Cell::get)
}
