//! Errors, and words for the calls of libpmud that give only a number.

use std::os::raw::c_int;
use std::{fmt, io};

use crate::sys;

// Linux's numbers, on every architecture that pmud reads inline.
const EPERM: i32 = 1;
const EBADF: i32 = 9;
const EAGAIN: i32 = 11;
pub(crate) const EBUSY: i32 = 16;
pub(crate) const EINVAL: i32 = 22;
const ESTALE: i32 = 116;
const ECANCELED: i32 = 125;

/// A refusal or a failure. It displays as pmud's message: the cause, and the next step.
#[derive(Clone, PartialEq, Eq)]
pub struct Error {
    errno: i32,
    reason: Box<str>,
    message: Box<str>,
}

fn text(bytes: &[u8]) -> Box<str> {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into()
}

impl Error {
    /// The error's number, which is positive.
    pub fn errno(&self) -> i32 {
        self.errno
    }

    /// A word for the cause, which stays the same from release to release.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    pub(crate) fn new(errno: i32, reason: &str, message: &str) -> Self {
        Self { errno, reason: reason.into(), message: message.into() }
    }

    #[cold]
    pub(crate) fn from_errno(errno: i32) -> Self {
        let (reason, message) = match errno {
            EPERM => ("not-owner", "the lease belongs to another thread or process; open one in this thread"),
            EBUSY => ("busy", "the counters are taken, or their CPUs offline; see pmuctl counters"),
            ECANCELED => ("revoked", "the counters were revoked; open them again"),
            EBADF => ("closed", "the program has closed the lease's file descriptors; open another lease"),
            ESTALE => ("stale", "pmud has stopped sampling; see its log (journalctl -u pmud)"),
            EAGAIN => ("again", "every try met a newer sample; read again"),
            _ => return Self::new(errno, "system", &io::Error::from_raw_os_error(errno).to_string()),
        };
        Self::new(errno, reason, message)
    }
}

#[inline]
pub(crate) fn check(result: c_int) -> Result<(), Error> {
    if result < 0 {
        return Err(Error::from_errno(-result));
    }
    Ok(())
}

/// For a call that fills a `struct pmud_error`.
pub(crate) fn check_with_message(call: impl FnOnce(*mut sys::Error) -> c_int) -> Result<(), Error> {
    let mut error = sys::Error { code: 0, reason: [0; 32], message: [0; 1024] };
    match call(&mut error) {
        0.. => Ok(()),
        result => Err(Error { errno: -result, reason: text(&error.reason), message: text(&error.message) }),
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

// This is what `unwrap` and a failed `main` print.
impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} ({})", self.message, self.reason)
    }
}

impl std::error::Error for Error {}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::new(Self::from_raw_os_error(error.errno).kind(), error)
    }
}
