//! The crate against a real daemon. tests/languages/rust.sh starts one, and sets the environment.
//! The work is page faults, since their number is known.

use std::future::Future;
use std::mem::{align_of, size_of};
use std::panic::{catch_unwind, AssertUnwindSafe};
use std::pin::Pin;
use std::process::Command;
use std::sync::Arc;
use std::task::{Context, Poll, Wake};
use std::time::Duration;
use std::{env, thread};

use pmud::{Feed, Flags, Lease, Options, Span};

#[allow(dead_code)]
#[path = "../src/sys.rs"]
mod sys;

/// Faults of the test's own code and stack.
const SLACK: u64 = 50;

fn fault(pages: usize) {
    extern "C" {
        fn mmap(address: usize, size: usize, protection: i32, flags: i32, fd: i32, offset: isize) -> *mut u8;
    }
    // A mapping for each, so that no huge page serves several.
    for _ in 0..pages {
        unsafe { mmap(0, 1, 3, 0x22, -1, 0).write_volatile(1) };
    }
}

fn shell(command: &str) -> String {
    let output = Command::new("sh").args(["-c", command]).output().unwrap();
    assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().into()
}

/// A figure of this process's regions of that name, added up over its threads.
fn figure(region: &str, key: &str) -> u64 {
    let rows = format!("map(select(.region == \"{region}\" and .event == \"page-faults\"))");
    shell(&format!("pmuctl regions --json --merge --pid $PPID | jq '{rows} | map(.{key}) | add // 0'"))
        .parse()
        .unwrap()
}

#[track_caller]
fn assert_near(found: u64, wanted: u64) {
    assert!((wanted..wanted + SLACK).contains(&found), "{found} faults, not {wanted}");
}

#[track_caller]
fn assert_recorded(region: &str, count: u64, faults: u64) {
    assert_eq!((figure(region, "count"), figure(region, "dropped")), (count, 0));
    assert_near(figure(region, "sum"), faults);
}

fn patient() -> Options<'static> {
    Options { timeout: Some(Duration::from_secs(60)), ..Default::default() }
}

fn is_listed(id: u64) -> bool {
    shell(&format!("pmuctl list --json | jq 'any(.id == {id})'")) == "true"
}

/// Pending once.
struct Yield(bool);

impl Future for Yield {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, _: &mut Context) -> Poll<()> {
        if std::mem::replace(&mut self.0, true) {
            return Poll::Ready(());
        }
        Poll::Pending
    }
}

fn poll<F: Future>(future: &mut Pin<Box<F>>) -> Poll<F::Output> {
    struct Nobody;
    impl Wake for Nobody {
        fn wake(self: Arc<Self>) {}
    }
    future.as_mut().poll(&mut Context::from_waker(&Arc::new(Nobody).into()))
}

async fn work(steps: usize, pages: usize) -> usize {
    for _ in 0..steps {
        fault(pages);
        Yield(false).await;
    }
    steps
}

#[test]
fn layouts_are_the_headers() {
    fn layout<T>() -> String {
        format!("{}/{}", size_of::<T>(), align_of::<T>())
    }
    let ours = [
        layout::<sys::Error>(),
        layout::<sys::Options>(),
        layout::<sys::Counter>(),
        layout::<sys::Scope>(),
        layout::<sys::Span>(),
    ];
    assert_eq!(
        format!("{} {} {}", ours.join(" "), sys::MAX_EVENTS, sys::MAX_NAME),
        env::var("LAYOUTS").unwrap()
    );
}

#[test]
fn a_lease_counts_and_never_subtracts_across_a_gap() {
    let lease = Lease::open_with("ticks,page-faults", &patient()).unwrap();
    let other = Lease::open_with("ticks,page-faults", &patient()).unwrap();
    let before = lease.read().unwrap();
    fault(100);
    let after = lease.read().unwrap();

    assert_near(after.since(&before).unwrap()[1], 100);
    assert_eq!((&*lease.counters()[1].name, &*lease.counters()[0].method), ("page-faults", "ticks"));
    assert_eq!((before.since(&after), after.since(&other.read().unwrap())), (None, None));
    lease.write(1, 1 << 40).unwrap();
    assert_near(lease.read().unwrap().counts[1], 1 << 40);
    assert_eq!(lease.read().unwrap().since(&after), None);
    assert_eq!(lease.write(2, 0).unwrap_err().to_string(), "there is no counter 2; choose one below 2");

    lease.stop().unwrap();
    fault(100);
    lease.start().unwrap();
    lease.recover().unwrap();
    assert_near(lease.read().unwrap().counts[1], 1 << 40);
}

#[test]
fn options_reach_the_daemon_and_a_drop_gives_back() {
    let options = Options { label: Some("né"), flags: Flags::NO_INLINE | Flags::NO_RECOVER, ..patient() };
    let lease = Lease::open_with("page-faults", &options).unwrap();
    let id = lease.id();

    assert!(!lease.is_inline());
    assert_eq!(shell(&format!("pmuctl list --json | jq -r '.[] | select(.id == {id}).label'")), "né");
    drop(lease);
    assert!(!is_listed(id));
}

#[test]
fn errors_have_pmuds_words() {
    let error = Lease::open_with("page-fault", &patient()).unwrap_err();
    assert!(error.to_string().contains("page-faults"), "{error}");
    assert_eq!(Lease::open("a\0b").unwrap_err().reason(), "bad-option");
    let nowhere = Options { socket: Some("no-socket".as_ref()), ..patient() };
    assert!(Feed::open_with("mem-read", &nowhere).unwrap_err().to_string().contains("not running"));

    let lease = Lease::open_with("page-faults", &patient()).unwrap();
    shell(&format!("pmuctl revoke {}", lease.id()));
    assert_eq!(lease.read().unwrap_err().reason(), "revoked");
}

#[test]
fn feed_is_shared_by_threads() {
    let feed = Feed::open_with("msr/tsc/", &Options { cpus: Some("0"), ..patient() }).unwrap();
    feed.refresh().unwrap();
    let before = feed.read().unwrap();
    thread::scope(|threads| threads.spawn(|| feed.refresh()).join()).unwrap().unwrap();
    let after = feed.read().unwrap();
    let domain = feed.read_domains().unwrap()[0].unwrap();

    assert!(after.time_ns > before.time_ns && after.reading.since(&before.reading).unwrap()[0] > 0);
    assert!(
        domain.reading.counts[0] >= after.reading.counts[0]
            && domain.reading.since(&before.reading).is_none()
    );
    assert_eq!(
        (&*feed.domains()[0].kind, feed.domains()[0].id, feed.domains()[0].counts[0]),
        ("cpu", 0, true)
    );
    let id = feed.id();
    assert!(is_listed(id));
    drop(feed);
    assert!(!is_listed(id));
}

#[test]
fn scopes_nest_and_end_in_a_panic() {
    drop(pmud::scope("inner"));
    let result = catch_unwind(|| {
        let _outer = pmud::scope("outer");
        fault(100);
        let moved = Box::new(pmud::scope("inner"));
        fault(200);
        drop(moved);
        pmud::scope("inner").cancel();
        std::panic::resume_unwind(Box::new(()));
    });
    assert!(result.is_err());
    assert_recorded("inner", 2, 200);
    assert_recorded("outer", 1, 300);
}

#[test]
fn a_name_is_never_cut_short() {
    let longest = "n".repeat(127);
    for name in [&longest, &"n".repeat(128), &"n".repeat(5000), "cut\0off", ""] {
        drop(pmud::scope(name));
    }
    assert_eq!((figure(&longest, "count"), figure("cut", "count")), (1, 0));
}

#[test]
fn futures_count_only_their_own_work_on_any_thread() {
    let mut light = Box::pin(pmud::measure("light", work(3, 100)));
    let mut heavy = Box::pin(pmud::measure("heavy", work(3, 300)));
    for _ in 0..3 {
        thread::scope(|threads| {
            threads.spawn(|| assert!(poll(&mut light).is_pending() && poll(&mut heavy).is_pending()));
        });
    }
    assert_eq!((poll(&mut light), poll(&mut heavy)), (Poll::Ready(3), Poll::Ready(3)));
    assert_recorded("light", 1, 300);
    assert_recorded("heavy", 1, 900);
}

#[test]
fn a_future_that_is_dropped_or_panics_is_recorded_with_its_own_work() {
    let mut dropped = Box::pin(pmud::measure("given-up", work(3, 100)));
    let mut panics = Box::pin(pmud::measure("given-up", async { std::panic::resume_unwind(Box::new(())) }));
    assert!(poll(&mut dropped).is_pending());
    assert!(catch_unwind(AssertUnwindSafe(|| poll::<pmud::Measured<_>>(&mut panics).is_ready())).is_err());
    fault(300);
    drop((dropped, panics, pmud::measure("given-up", work(1, 1))));
    assert_recorded("given-up", 2, 100);
}

#[test]
fn a_future_keeps_its_tag() {
    for _ in 0..100 {
        drop(Span::begin("tagged"));
    }
    let mut slow = Box::pin(pmud::measure("tagged", async {
        pmud::tag(7);
        Yield(false).await;
    }));
    assert!(poll(&mut slow).is_pending());
    pmud::tag(8);
    thread::sleep(Duration::from_millis(20));
    assert!(poll(&mut slow).is_ready());
    assert_eq!(shell("pmuctl explain --json --pid $PPID tagged | jq 'any(.[].worst[]; .tag == 7)'"), "true");
}

#[test]
fn a_span_that_changes_threads_while_it_runs_is_dropped() {
    let span = Span::begin("moved");
    thread::spawn(move || drop(span)).join().unwrap();
    assert_eq!((figure("moved", "count"), figure("moved", "dropped")), (0, 1));
}

#[test]
fn a_threads_last_destructors_may_hold_anything() {
    thread_local!(static KEPT: (Lease, pmud::Scope, Span) =
        (Lease::open_with("page-faults", &patient()).unwrap(), pmud::scope("kept"), Span::begin("kept")));
    thread::spawn(|| KEPT.with(|_| ())).join().unwrap();
    assert_eq!(figure("kept", "count"), 2);
}
