//! Requests, of which a few wait long: pmuctl explain -- ./serve

use std::thread::sleep;
use std::time::Duration;

fn handle(number: u64) {
    let _scope = pmud::scope("request");
    pmud::tag(number);
    if number % 200 == 199 {
        sleep(Duration::from_millis(50));
    }
}

fn main() -> Result<(), pmud::Error> {
    let lease = pmud::Lease::open("page-faults")?;
    let before = lease.read()?;

    (0..1000).for_each(handle);
    match lease.read()?.since(&before) {
        Some(counts) => println!("page faults: {}", counts[0]),
        None => println!("counting had a gap"),
    }
    Ok(())
}
