//! A bound on the processor time of one run.
//!
//! The size limits bound memory, and time only loosely: a byte of one input costs many times what a byte of another
//! does, and an unoptimised build is slower again.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

pub const LIMIT: Duration = Duration::from_millis(2500);
const POLL: Duration = Duration::from_millis(50);
/// As much as a main thread has.
const STACK: usize = 8 << 20;

/// The result of `work`, or none once the process has used up [`LIMIT`]. The work then runs on until the process ends.
pub fn bounded<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> std::io::Result<Option<T>> {
    let (sender, result) = mpsc::channel();
    let worker = std::thread::Builder::new().stack_size(STACK);
    worker.spawn(move || drop(sender.send(work())))?;
    loop {
        match result.recv_timeout(POLL) {
            Ok(done) => return Ok(Some(done)),
            Err(RecvTimeoutError::Disconnected) => {
                return Err(std::io::Error::other("it hit a bug"));
            }
            Err(_) if used() > Some(LIMIT) => return Ok(None),
            Err(_) => {}
        }
    }
}

/// Processor time, so that neither a busy machine nor a slow pipe counts. None where there is no `/proc`.
fn used() -> Option<Duration> {
    /// Linux reports in hundredths of a second, whatever its own clock.
    const TICK: Duration = Duration::from_millis(10);
    let stat = std::fs::read_to_string("/proc/self/stat").ok()?;
    // Fields 14 and 15 of proc_pid_stat(5); the command's name is the second.
    let fields = stat.rsplit(") ").next()?.split(' ').skip(11).take(2);
    fields.map(|ticks| Some(TICK * ticks.parse().ok()?)).sum()
}
