//! Performance counters from the pmud daemon.
//!
//! ```no_run
//! let _scope = pmud::scope("request");
//! ```
//!
//! measures to the end of its block, and `pmuctl explain` says why the slowest of those were slow. [`measure`]
//! does the same for a future. Neither can fail, and neither needs a running daemon. [`Lease`] and [`Feed`]
//! give a program the counters' values.

#![warn(missing_docs, unsafe_op_in_unsafe_fn)]

mod counter;
mod error;
mod feed;
mod future;
mod lease;
mod options;
mod scope;
mod sys;

pub use counter::{Counter, Counts, Reading};
pub use error::Error;
pub use feed::{Domain, Feed, Sample};
pub use future::{measure, Measured};
pub use lease::Lease;
pub use options::{Flags, Options};
pub use scope::{scope, tag, Scope, Span};
