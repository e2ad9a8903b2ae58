//! What a controller works with: the kit, loops, passes, typed caches and status.

mod address;
mod answer;
mod budget;
mod builder;
mod cache;
mod changes;
mod failure;
mod kit;
mod on_demand;
mod options;
mod pass;
mod pruned_status;
mod reconciler;
mod runner;
mod shard;
mod signal;
mod status;
mod status_patch;
mod statusless;
mod watches;

pub use self::address::BindAddress;
pub use self::budget::{Budget, Reservation};
pub use self::builder::{Loop, LoopHandle};
pub use self::cache::{Cache, Select, Selection};
pub use self::changes::Changes;
pub use self::failure::{Failure, Reason};
pub(crate) use self::kit::Names;
pub use self::kit::{Gate, Kit};
pub use self::on_demand::OnDemand;
pub use self::options::{LogFormat, Options};
pub use self::pass::Pass;
pub use self::reconciler::Reconciler;
pub use self::runner::Next;
pub use self::signal::Signal;
pub use self::status::{Done, StatusOf, set_ready};
pub use self::statusless::{Cleanup, Outcome, StatuslessReconciler};
