//! The same workload, run by the upstream controller that ours replaces.

use std::path::Path;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::lap::Lap;
use crate::scenario::Workload;
use crate::{ControlPlane, eventually_within};

/// A peer is given up on after this long.
const LIMIT: Duration = Duration::from_secs(900);

/// A peer serves none of our metrics and takes none of our flags, so it is judged by its results alone.
pub(super) fn lap(plane: &ControlPlane, workload: &dyn Workload, program: &Path) -> Lap {
    let launch = workload.configure_peer(plane, plane.controller(program).admin().without_ports());
    let began = Timestamp::now();
    let peer = launch.spawn();
    let (mut asked, mut looking) = (began, Duration::ZERO);
    eventually_within(LIMIT, "the peer to converge", || {
        peer.process().assert_running();
        // Looking must take little from the peer.
        std::thread::sleep(Duration::from_millis(250).max(looking * 5));
        workload.assist_peer(plane);
        let since = Instant::now();
        asked = Timestamp::now();
        let outcome = workload.converged(plane);
        looking = since.elapsed();
        outcome
    });
    // A peer may go on writing once the result is there.
    let lap = Lap::of(&peer, began);
    Lap { converged: lap.converged.min(asked.duration_since(began).as_secs_f64()), ..lap }
}
