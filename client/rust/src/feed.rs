//! Feeds.

use crate::counter::{copy_text, describe_all, Counter, Reading};
use crate::error::{check, check_with_message, Error, EBUSY};
use crate::{sys, Options};

#[derive(Debug)]
struct Handle(*mut sys::Feed);

// SAFETY: any thread may use a feed, and several at once. Only the close must be alone, and `drop` is.
unsafe impl Send for Handle {}
unsafe impl Sync for Handle {}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: the handle is open, and this is its last use.
        unsafe { sys::pmud_feed_close(self.0) }
    }
}

/// A feed's socket or CPU.
#[derive(Clone, Debug)]
pub struct Domain {
    /// "socket" or "cpu".
    pub kind: String,
    /// The machine's number for it.
    pub id: i32,
    /// For each counter, whether it counts here. If not, its value is 0 and means nothing.
    pub counts: Vec<bool>,
    blank: Reading,
}

/// A reading that the daemon took.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Sample {
    /// The counters.
    pub reading: Reading,
    /// When, on `CLOCK_MONOTONIC`.
    pub time_ns: u64,
}

/// Counters of sockets or CPUs, which the daemon samples. Any thread may use it, and dropping it ends it.
#[derive(Debug)]
pub struct Feed {
    handle: Handle,
    counters: Vec<Counter>,
    domains: Vec<Domain>,
    blank: Reading,
}

// SAFETY, for each call below: the handle is open as long as `self` lives.
impl Feed {
    /// Subscribes to the counters in a list such as "mem-read,mem-write".
    pub fn open(events: &str) -> Result<Self, Error> {
        Self::open_with(events, &Options::default())
    }

    /// As [`Feed::open`], with options.
    pub fn open_with(events: &str, options: &Options) -> Result<Self, Error> {
        let handle = Handle(options.open(events, sys::pmud_feed_open)?);
        let feed = handle.0;
        let count = unsafe { sys::pmud_feed_counters(feed) };
        let counters = unsafe { describe_all(feed, count, sys::pmud_feed_describe) }?;
        let describe = |domain| unsafe {
            Domain {
                kind: copy_text(sys::pmud_feed_domain_kind(feed)),
                id: sys::pmud_feed_domain_id(feed, domain),
                counts: (0..count)
                    .map(|counter| sys::pmud_feed_domain_counts(feed, domain, counter))
                    .collect(),
                blank: Reading::of_new_source(&counters),
            }
        };
        let domains = (0..unsafe { sys::pmud_feed_domains(feed) }).map(describe).collect();
        Ok(Self { handle, domains, blank: Reading::of_new_source(&counters), counters })
    }

    /// The latest sample: the totals of all domains since the open. It fails if any has lost its counters.
    pub fn read(&self) -> Result<Sample, Error> {
        if self.domains.is_empty() {
            return Err(Error::from_errno(EBUSY));
        }
        let mut total = Sample { reading: self.blank, time_ns: 0 };
        for sample in self.read_domains()? {
            let sample = sample.ok_or_else(|| Error::from_errno(EBUSY))?;
            for (sum, value) in total.reading.counts.values.iter_mut().zip(sample.reading.counts.iter()) {
                *sum = sum.wrapping_add(*value);
            }
            // Epochs only rise, so their sum rises at a gap in any domain.
            total.reading.epoch += sample.reading.epoch;
            total.time_ns = sample.time_ns;
        }
        Ok(total)
    }

    /// The latest sample of each of [`Feed::domains`], or `None` where the counters are lost.
    pub fn read_domains(&self) -> Result<Vec<Option<Sample>>, Error> {
        let (width, count) = (self.counters.len(), self.domains.len());
        let (mut values, mut statuses, mut epochs) = (vec![0; width * count], vec![0; count], vec![0; count]);
        let mut time_ns = 0;

        // The numbers of counters and domains never change, so there is room for all.
        check(unsafe {
            sys::pmud_feed_read_each(
                self.handle.0,
                values.as_mut_ptr(),
                &mut time_ns,
                statuses.as_mut_ptr(),
                epochs.as_mut_ptr(),
            )
        })?;
        let sample = |(number, domain): (usize, &Domain)| {
            let mut reading = domain.blank;
            reading.counts.values[..width].copy_from_slice(&values[number * width..][..width]);
            reading.epoch = epochs[number];
            (statuses[number] == 0).then_some(Sample { reading, time_ns })
        };
        Ok(self.domains.iter().enumerate().map(sample).collect())
    }

    /// Has the daemon take a sample now, and waits for it.
    pub fn refresh(&self) -> Result<(), Error> {
        check_with_message(|error| unsafe { sys::pmud_feed_refresh(self.handle.0, error) })
    }

    /// The counters, in the order of their values.
    pub fn counters(&self) -> &[Counter] {
        &self.counters
    }

    /// The sockets or CPUs that are counted.
    pub fn domains(&self) -> &[Domain] {
        &self.domains
    }

    /// The feed's number, as `pmuctl list` shows it.
    pub fn id(&self) -> u64 {
        unsafe { sys::pmud_feed_id(self.handle.0) }
    }
}
