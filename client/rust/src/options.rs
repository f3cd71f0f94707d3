//! The options of an open, and the open itself.

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;
use std::{mem, ops, ptr};

use crate::error::{check_with_message, Error, EINVAL};
use crate::sys;

/// The flags of a lease, as in libpmud(3). Join them with `|`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flags(u32);

impl Flags {
    /// Refuse rather than serve a counter by read(2).
    pub const REQUIRE_INLINE: Self = Self(1 << 0);
    /// Serve every counter by read(2).
    pub const NO_INLINE: Self = Self(1 << 1);
    /// Pin the thread to the CPU it is on.
    pub const PIN: Self = Self(1 << 2);
    /// Survive a counter that is switched off in mid-read.
    pub const GUARD: Self = Self(1 << 3);
    /// Install no signal handler, on RISC-V neither.
    pub const NO_GUARD: Self = Self(1 << 4);
    /// A read never tries to win lost counters back.
    pub const NO_RECOVER: Self = Self(1 << 5);
}

impl ops::BitOr for Flags {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// How to open a lease or a feed. End it with `..Default::default()`, since fields may be added.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options<'a> {
    /// For a lease.
    pub flags: Flags,
    /// Shown by pmuctl; the program's name by default.
    pub label: Option<&'a str>,
    /// Else `$PMUD_SOCKET`, else `/run/pmud/pmud.sock`.
    pub socket: Option<&'a Path>,
    /// For the daemon's answer; 2 s by default.
    pub timeout: Option<Duration>,
    /// Between a feed's samples; 100 ms by default.
    pub interval: Option<Duration>,
    /// A feed's CPUs, such as "0-3"; all by default.
    pub cpus: Option<&'a str>,
}

fn c_string(what: &str, bytes: &[u8]) -> Result<CString, Error> {
    CString::new(bytes)
        .map_err(|_| Error::new(EINVAL, "bad-option", &format!("the {what} has a NUL; remove it")))
}

fn milliseconds(duration: Option<Duration>) -> u32 {
    duration.map_or(0, |duration| duration.as_millis().clamp(1, i32::MAX as u128) as u32)
}

impl Options<'_> {
    /// The caller owns the handle, which is not null.
    pub(crate) fn open<T>(&self, events: &str, open: sys::Open<T>) -> Result<*mut T, Error> {
        let events = c_string("list of events", events.as_bytes())?;
        let label = self.label.map(|label| c_string("label", label.as_bytes())).transpose()?;
        let socket = self.socket.map(|path| c_string("socket", path.as_os_str().as_bytes())).transpose()?;
        let cpus = self.cpus.map(|cpus| c_string("list of CPUs", cpus.as_bytes())).transpose()?;
        let pointer = |text: &Option<CString>| text.as_ref().map_or(ptr::null(), |text| text.as_ptr());
        let options = sys::Options {
            size: mem::size_of::<sys::Options>(),
            flags: self.flags.0,
            label: pointer(&label),
            socket: pointer(&socket),
            timeout_ms: milliseconds(self.timeout),
            interval_ms: milliseconds(self.interval),
            cpus: pointer(&cpus),
        };
        let mut handle = ptr::null_mut();

        // SAFETY: the strings outlive the call, and the library keeps no pointer to its arguments.
        check_with_message(|error| unsafe { open(&mut handle, events.as_ptr(), &options, error) })?;
        Ok(handle)
    }
}
