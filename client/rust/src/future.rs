//! A future as one span.

use std::future::Future;
use std::pin::Pin;
use std::task::{Context, Poll};

use crate::scope::{current_tag, tag, Name, Span};

/// The future that [`measure`] returns.
#[must_use = "futures do nothing unless they are awaited or polled"]
pub struct Measured<F> {
    future: F,
    tracker: Tracker,
}

/// Makes one span of a future, from its first poll until it is ready or dropped.
///
/// It counts only inside the polls, on whichever threads those run. The time between them shows as blocked.
/// The future has a tag of its own, which starts as the caller's.
pub fn measure<F: Future>(name: &str, future: F) -> Measured<F> {
    Measured { future, tracker: Tracker { name: Some(Name::new(name)), span: None, tag: current_tag() } }
}

struct Tracker {
    /// Until the first poll, so that a poll after the last begins nothing.
    name: Option<Name>,
    span: Option<Span>,
    tag: u64,
}

/// One poll. Dropping it pauses the span and gives the thread its tag back, after a panic too.
struct Step<'a> {
    tracker: &'a mut Tracker,
    outer_tag: u64,
}

#[inline]
fn swap_tag(new: u64) -> u64 {
    let old = current_tag();
    if new != old {
        tag(new);
    }
    old
}

impl Tracker {
    #[inline]
    fn step(&mut self) -> Step<'_> {
        let outer_tag = swap_tag(self.tag);
        if let Some(span) = &mut self.span {
            span.resume();
        } else if let Some(name) = &self.name {
            self.span = Some(Span::begin_named(name));
            self.name = None;
        }
        Step { tracker: self, outer_tag }
    }
}

impl Drop for Step<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(span) = &mut self.tracker.span {
            span.pause();
        }
        self.tracker.tag = swap_tag(self.outer_tag);
    }
}

// A future that is given up is often the slowest of all, so it is recorded too.
impl Drop for Tracker {
    #[inline]
    fn drop(&mut self) {
        if self.span.is_some() {
            let outer_tag = swap_tag(self.tag);
            self.span = None;
            swap_tag(outer_tag);
        }
    }
}

impl<F: Future> Future for Measured<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, context: &mut Context) -> Poll<F::Output> {
        // SAFETY: `future` is never moved: Measured has no Drop of its own, and is Unpin only if F is.
        let (future, tracker) = unsafe {
            let this = self.get_unchecked_mut();
            (Pin::new_unchecked(&mut this.future), &mut this.tracker)
        };
        let step = tracker.step();
        let result = future.poll(context);
        if result.is_ready() {
            step.tracker.span = None;
        }
        result
    }
}
