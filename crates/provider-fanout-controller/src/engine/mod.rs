//! What every parent does for its children, whatever their kinds. It knows neither front.
//!
//! A [`Shelf`] finds the objects of one kind. A [`Family`] places and removes one parent's children in one namespace.
//! A [`Fanout`] does that for a cluster-scoped parent, with a pass of its own for each namespace.

mod commons;
mod family;
mod fanout;
mod fault;
mod ledger;
mod ownership;
mod repair;
mod shelf;
mod tally;

pub use self::commons::{Commons, Content, Standing};
pub use self::family::{Child, DIGEST, Family, is_orphaning, without_blocking};
pub use self::fanout::{Blueprint, Body, Fanout, Item, MAX_BACKOFF, UNWANTED_SINCE};
pub use self::fault::{
    CONFLICT, FORBIDDEN, Fault, Faults, INVALID_SPEC, KIND_NOT_FOUND, SOURCE_NOT_FOUND,
    SYNC_FAILED, quietly, refusal,
};
pub use self::ledger::Demand;
pub use self::ownership::{Managers, controller_of, is_applied_by};
pub use self::shelf::{Shelf, strip_foreign, with_owners};
pub use self::tally::Tally;
