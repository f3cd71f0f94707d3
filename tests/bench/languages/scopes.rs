//! An empty scope, and a measured future's polls. See ./run beside this file.

use std::future::{pending, ready, Future};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::time::Instant;

struct Nobody;

impl Wake for Nobody {
    fn wake(self: Arc<Self>) {}
}

fn report(what: &str, mut call: impl FnMut()) {
    let batch = |_| {
        let start = Instant::now();
        (0..1000).for_each(|_| call());
        start.elapsed()
    };
    println!("{:.1} {what}", (0..1000).map(batch).min().unwrap().as_nanos() as f64 / 1000.0);
}

fn main() {
    let waker = Waker::from(Arc::new(Nobody));
    let mut context = Context::from_waker(&waker);
    let mut waiting = pmud::measure("request", pending::<()>());

    report("scope", || drop(pmud::scope("request")));
    report("measured future", || {
        assert!(Pin::new(&mut pmud::measure("request", ready(()))).poll(&mut context).is_ready())
    });
    report("each suspension", || assert!(Pin::new(&mut waiting).poll(&mut context).is_pending()));
}
