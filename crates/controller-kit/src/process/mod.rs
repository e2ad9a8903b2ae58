//! The process around a controller: flags, logs, listeners, the Lease, and a clean stop.

mod address;
mod connect;
mod lease;
mod logging;
mod options;
mod program;
mod serve;

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use clap::ArgMatches;
use clap::parser::ValueSource;
use tokio::signal::unix::{SignalKind, signal};

pub use self::address::BindAddress;
use self::lease::Elector;
pub(crate) use self::lease::Leadership;
pub use self::options::{LogFormat, Options};
pub use self::program::{NoArgs, Program};
use crate::api::{Api, error_chain};
use crate::kit::{Identity, Kit};
use crate::metrics::Metrics;

/// How long passes in flight get to finish.
const GRACE: Duration = Duration::from_secs(25);

/// Why a controller could not start. It is printed as one line.
pub type SetupError = Box<dyn std::error::Error>;

/// A controller whose command line has been read.
pub struct Process<A> {
    /// The controller's own flags.
    pub args: A,
    /// The shared flags.
    pub options: Options,
    /// The name of the Lease, before a shard's suffix.
    pub lease: String,
    name: String,
    namespace: String,
    manager: String,
    reporter: String,
    matches: ArgMatches,
}

impl<A> Process<A> {
    /// Whether the user set a flag, on the command line or in the environment.
    pub fn given(&self, flag: &str) -> bool {
        self.matches
            .value_source(&flag.replace('-', "_"))
            .is_some_and(|source| source != ValueSource::DefaultValue)
    }

    /// Runs until SIGTERM or SIGINT. `set_up` starts the controller's caches and loops.
    ///
    /// Everything runs on one thread, which keeps the process small; hand work that takes long to
    /// `tokio::task::spawn_blocking`.
    pub fn run(self, set_up: impl FnOnce(&Kit, A) -> Result<(), SetupError>) -> ExitCode {
        let name = self.name.clone();
        logging::start(self.options.log_format);
        let _ = crate::crypto_provider().install_default();
        let outcome = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(SetupError::from)
            .and_then(|runtime| {
                let outcome = tokio::task::LocalSet::new().block_on(&runtime, self.serve(set_up));
                runtime.shutdown_background();
                outcome
            });
        outcome.map_or_else(
            |error| {
                let _ = writeln!(std::io::stderr(), "{name}: {}", error_chain(&*error));
                ExitCode::FAILURE
            },
            |()| ExitCode::SUCCESS,
        )
    }

    async fn serve(
        self,
        set_up: impl FnOnce(&Kit, A) -> Result<(), SetupError>,
    ) -> Result<(), SetupError> {
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let config = connect::config(&self.options).await?;
        let (metrics, server) = (Metrics::new(&self.name), config.cluster_url.to_string());
        let api = Api::new(config, self.options.request_timeout, metrics.requests.clone())?
            .logging_outages(server);
        let env = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let identity = Identity {
            manager: self.manager,
            reporter: self.reporter,
            pod: env("POD_NAME").or_else(|| env("HOSTNAME")).unwrap_or_else(|| self.name.clone()),
            namespace: env("POD_NAMESPACE").unwrap_or(self.namespace),
        };
        let kit = Kit::new(api, self.options, identity, metrics);
        set_up(&kit, self.args)?;
        serve::start(&kit)?;
        tracing::info!(
            version = crate::VERSION,
            commit = crate::COMMIT,
            shadow = kit.is_shadow(),
            "{} has started",
            self.name
        );

        let mut elector = kit.options.elects().then(|| Elector::new(&kit, &self.lease));
        let lead = async {
            let Some(elector) = &mut elector else { return std::future::pending().await };
            // A replica whose caches are still filling must not keep the Lease from one that can work.
            kit.caches.warmed().await;
            elector.lead().await
        };
        let work = async {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
                () = kit.stopping() => {}
            }
            tracing::info!("stopping");
            kit.stop.cancel();
            kit.passes.close();
            tokio::time::timeout(GRACE, kit.passes.wait()).await.is_ok()
        };
        let finished = tokio::select! {
            cause = lead => return Err(cause.into()),
            finished = work => finished,
        };
        if !finished {
            tracing::warn!(
                "some passes did not finish within {GRACE:?}; the next leader picks them up"
            );
        }
        if let Some(elector) = &mut elector {
            elector.release().await;
        }
        let fatal = kit.shell.lock().fatal.take();
        fatal.map_or(Ok(()), |cause| Err(cause.into()))
    }
}
