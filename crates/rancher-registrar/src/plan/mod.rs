//! Every decision, as a function of what has been read. No I/O and no clock.

mod entry;
mod find;
mod select;
mod settings;

pub use entry::{adoptable, new_entry, relabelled};
pub use find::{Found, Removal, Search};
pub use select::{Binding, Candidate, VERRAZZANO_FINALIZER, binding, binding_patch, release_patch};
pub use settings::{base_url, credentials, selectors};
