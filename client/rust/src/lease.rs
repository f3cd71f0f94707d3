//! Leases.

use crate::counter::{describe_all, Counter, Reading};
use crate::error::{check, Error, EINVAL};
use crate::{sys, Options};

#[derive(Debug)]
struct Handle(*mut sys::Lease);

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: the handle is open, and this is its last use.
        unsafe { sys::pmud_lease_close(self.0) }
    }
}

/// Counters of the thread that opened it. Dropping it gives them back.
///
/// It cannot leave its thread,
///
/// ```compile_fail,E0277
/// fn send(lease: pmud::Lease) { std::thread::spawn(move || drop(lease)); }
/// ```
///
/// and neither can a reference to it.
///
/// ```compile_fail,E0277
/// fn share(lease: &'static pmud::Lease) { std::thread::spawn(move || lease.id()); }
/// ```
#[derive(Debug)]
pub struct Lease {
    handle: Handle,
    counters: Vec<Counter>,
    blank: Reading,
}

// SAFETY, for each call below: the handle is open as long as `self` lives, and only this thread has it.
impl Lease {
    /// Leases and starts the counters in a list such as "cycles,instructions".
    pub fn open(events: &str) -> Result<Self, Error> {
        Self::open_with(events, &Options::default())
    }

    /// As [`Lease::open`], with options.
    pub fn open_with(events: &str, options: &Options) -> Result<Self, Error> {
        let handle = Handle(options.open(events, sys::pmud_lease_open)?);
        let counters =
            unsafe { describe_all(handle.0, sys::pmud_lease_counters(handle.0), sys::pmud_lease_describe) }?;
        Ok(Self { handle, blank: Reading::of_new_source(&counters), counters })
    }

    /// Reads all counters. It fails while they are taken, and after a revocation.
    #[inline]
    pub fn read(&self) -> Result<Reading, Error> {
        let mut reading = self.blank;
        // `describe_all` has checked that there is room for all values.
        check(unsafe { sys::pmud_read(self.handle.0, reading.counts.values.as_mut_ptr()) })?;
        reading.epoch = unsafe { sys::pmud_lease_epoch(self.handle.0) };
        Ok(reading)
    }

    /// Makes a counter go on from this value.
    pub fn write(&self, counter: usize, value: u64) -> Result<(), Error> {
        let count = self.counters.len();
        if counter >= count {
            let message = format!("there is no counter {counter}; choose one below {count}");
            return Err(Error::new(EINVAL, "bad-option", &message));
        }
        check(unsafe { sys::pmud_write(self.handle.0, counter as u32, value) })
    }

    /// Holds all values until [`Lease::start`].
    pub fn stop(&self) -> Result<(), Error> {
        check(unsafe { sys::pmud_stop(self.handle.0) })
    }

    /// Goes on from the values that [`Lease::stop`] held.
    pub fn start(&self) -> Result<(), Error> {
        check(unsafe { sys::pmud_start(self.handle.0) })
    }

    /// Tries now to win lost counters back, and fails as a read would if it cannot.
    pub fn recover(&self) -> Result<(), Error> {
        check(unsafe { sys::pmud_lease_recover(self.handle.0) })
    }

    /// The counters, in the order of their values.
    pub fn counters(&self) -> &[Counter] {
        &self.counters
    }

    /// The lease's number, as `pmuctl list` shows it.
    pub fn id(&self) -> u64 {
        unsafe { sys::pmud_lease_id(self.handle.0) }
    }

    /// Whether no counter needs read(2).
    pub fn is_inline(&self) -> bool {
        unsafe { sys::pmud_lease_is_inline(self.handle.0) }
    }
}
