//! Rancher's v3 API: the calls, the session behind them, and what the last listing showed.

mod body;
mod client;
mod directory;
mod error;
mod packed;
mod session;
mod wire;

pub use client::{Client, Config};
pub use directory::Directory;
pub use error::Error;
pub use session::Credentials;
pub use wire::{Entry, Labels, NewEntry};
