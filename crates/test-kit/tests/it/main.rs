//! The kit's own promises.

mod cleanup;
mod plane;
mod superset;
mod tools;

use flotilla_test_kit::{ControlPlane, Pool};

static PLANES: Pool = Pool::new(1, ControlPlane::start_controller_manager);
