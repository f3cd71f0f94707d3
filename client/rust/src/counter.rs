//! What counters are, and what they read.

use std::ffi::CStr;
use std::os::raw::{c_char, c_int, c_uint};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fmt, mem, ops};

use crate::error::{check, Error};
use crate::sys;

/// What a counter is.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Counter {
    /// The event's name.
    pub name: String,
    /// The PMU that counts it.
    pub pmu: String,
    /// How it is read, such as "rdpmc", "ring" or "read".
    pub method: String,
    /// Of a value times `scale`; empty for a plain count.
    pub unit: String,
    /// From a raw value to `unit`.
    pub scale: f64,
    /// The encoding's `perf_event_attr.config`.
    pub config: u64,
    /// The encoding's `perf_event_attr.type`.
    pub kind: u32,
    /// Whether it counts in user mode.
    pub user: bool,
    /// Whether it counts in kernel mode.
    pub kernel: bool,
    /// Whether it is a level, and no running total.
    pub snapshot: bool,
}

/// # Safety
/// `text` points to a string that ends with a NUL.
pub(crate) unsafe fn copy_text(text: *const c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}

/// # Safety
/// `handle` is open, and `describe` is libpmud's call for its type.
pub(crate) unsafe fn describe_all<T>(
    handle: *const T,
    count: c_uint,
    describe: unsafe extern "C" fn(*const T, c_uint, *mut sys::Counter) -> c_int,
) -> Result<Vec<Counter>, Error> {
    assert!(count as usize <= sys::MAX_EVENTS, "libpmud gave more counters than a read has room for");
    // SAFETY: zeros are a valid sys::Counter. On success, its strings live as long as the handle.
    let one = |number| unsafe {
        let mut counter = sys::Counter { size: mem::size_of::<sys::Counter>(), ..mem::zeroed() };
        check(describe(handle, number, &mut counter))?;
        Ok(Counter {
            name: copy_text(counter.name),
            pmu: copy_text(counter.pmu),
            method: copy_text(counter.method),
            unit: copy_text(counter.unit),
            scale: counter.scale,
            config: counter.config,
            kind: counter.kind,
            user: counter.user,
            kernel: counter.kernel,
            snapshot: counter.snapshot,
        })
    };
    (0..count).map(one).collect()
}

/// A raw value for each counter, in the order of the list of events. It is used as a slice.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Counts {
    pub(crate) values: [u64; sys::MAX_EVENTS],
    len: usize,
}

impl ops::Deref for Counts {
    type Target = [u64];

    #[inline]
    fn deref(&self) -> &[u64] {
        &self.values[..self.len]
    }
}

impl fmt::Debug for Counts {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_list().entries(self.iter()).finish()
    }
}

/// The counters at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    /// The counts since the open.
    pub counts: Counts,
    pub(crate) epoch: u64,
    source: usize,
    snapshots: u32,
}

impl Reading {
    /// Zeros, of a source that no earlier reading has: a lease, a feed or a domain.
    pub(crate) fn of_new_source(counters: &[Counter]) -> Self {
        static SOURCES: AtomicUsize = AtomicUsize::new(0);

        Self {
            counts: Counts { values: [0; sys::MAX_EVENTS], len: counters.len() },
            epoch: 0,
            source: SOURCES.fetch_add(1, Ordering::Relaxed),
            snapshots: counters
                .iter()
                .rev()
                .fold(0, |mask, counter| (mask << 1) | u32::from(counter.snapshot)),
        }
    }

    /// What was counted since `earlier`; of a snapshot, the later level.
    ///
    /// `None` if that is not known: there was a gap, a stop or a write between them, or `earlier` is not an
    /// earlier reading of the same lease, feed or domain.
    #[inline]
    pub fn since(&self, earlier: &Reading) -> Option<Counts> {
        if (self.source, self.epoch) != (earlier.source, earlier.epoch) {
            return None;
        }
        let mut counts = self.counts;
        for (number, (now, then)) in counts.values.iter_mut().zip(earlier.counts.iter()).enumerate() {
            if (self.snapshots >> number) & 1 == 0 {
                *now = now.checked_sub(*then)?;
            }
        }
        Some(counts)
    }
}
