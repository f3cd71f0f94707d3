//! What the crate uses of pmud.h. The tests compare the layouts with the header's.

use std::os::raw::{c_char, c_int, c_uint};

pub const MAX_EVENTS: usize = 16;
pub const MAX_NAME: usize = 127;

#[repr(C)]
pub struct Lease([u8; 0]);

#[repr(C)]
pub struct Feed([u8; 0]);

#[repr(C)]
pub struct Error {
    pub code: c_int,
    pub reason: [u8; 32],
    pub message: [u8; 1024],
}

#[repr(C)]
pub struct Options {
    pub size: usize,
    pub flags: c_uint,
    pub label: *const c_char,
    pub socket: *const c_char,
    pub timeout_ms: c_uint,
    pub interval_ms: c_uint,
    pub cpus: *const c_char,
}

#[repr(C)]
pub struct Counter {
    pub size: usize,
    pub name: *const c_char,
    pub pmu: *const c_char,
    pub method: *const c_char,
    pub unit: *const c_char,
    pub scale: f64,
    pub config: u64,
    pub kind: u32,
    pub user: bool,
    pub kernel: bool,
    pub snapshot: bool,
}

#[repr(C)]
pub struct Scope {
    site: [usize; 2],
    epoch: u64,
    start: [u64; MAX_EVENTS],
}

#[repr(C)]
pub struct Span([u64; 64]);

pub type Open<T> = unsafe extern "C" fn(*mut *mut T, *const c_char, *const Options, *mut Error) -> c_int;

#[link(name = "pmud")]
extern "C" {
    pub fn pmud_lease_open(
        ret: *mut *mut Lease,
        events: *const c_char,
        options: *const Options,
        error: *mut Error,
    ) -> c_int;
    pub fn pmud_lease_close(lease: *mut Lease);
    pub fn pmud_read(lease: *mut Lease, values: *mut u64) -> c_int;
    pub fn pmud_lease_epoch(lease: *const Lease) -> u64;
    pub fn pmud_write(lease: *mut Lease, counter: c_uint, value: u64) -> c_int;
    pub fn pmud_stop(lease: *mut Lease) -> c_int;
    pub fn pmud_start(lease: *mut Lease) -> c_int;
    pub fn pmud_lease_recover(lease: *mut Lease) -> c_int;
    pub fn pmud_lease_is_inline(lease: *const Lease) -> bool;
    pub fn pmud_lease_id(lease: *const Lease) -> u64;
    pub fn pmud_lease_counters(lease: *const Lease) -> c_uint;
    pub fn pmud_lease_describe(lease: *const Lease, counter: c_uint, ret: *mut Counter) -> c_int;

    pub fn pmud_tag(tag: u64);
    pub fn pmud_scope_begin(scope: *mut Scope, name: *const c_char);
    pub fn pmud_scope_end(scope: *mut Scope);
    pub fn pmud_span_begin(span: *mut Span, name: *const c_char);
    pub fn pmud_span_pause(span: *mut Span);
    pub fn pmud_span_resume(span: *mut Span);
    pub fn pmud_span_end(span: *mut Span);

    pub fn pmud_feed_open(
        ret: *mut *mut Feed,
        events: *const c_char,
        options: *const Options,
        error: *mut Error,
    ) -> c_int;
    pub fn pmud_feed_close(feed: *mut Feed);
    pub fn pmud_feed_read_each(
        feed: *const Feed,
        values: *mut u64,
        time_ns: *mut u64,
        statuses: *mut c_int,
        epochs: *mut u64,
    ) -> c_int;
    pub fn pmud_feed_refresh(feed: *mut Feed, error: *mut Error) -> c_int;
    pub fn pmud_feed_id(feed: *const Feed) -> u64;
    pub fn pmud_feed_counters(feed: *const Feed) -> c_uint;
    pub fn pmud_feed_describe(feed: *const Feed, counter: c_uint, ret: *mut Counter) -> c_int;
    pub fn pmud_feed_domains(feed: *const Feed) -> c_uint;
    pub fn pmud_feed_domain_kind(feed: *const Feed) -> *const c_char;
    pub fn pmud_feed_domain_id(feed: *const Feed, domain: c_uint) -> c_int;
    pub fn pmud_feed_domain_counts(feed: *const Feed, domain: c_uint, counter: c_uint) -> bool;
}
