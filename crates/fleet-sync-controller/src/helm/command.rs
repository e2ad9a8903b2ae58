//! Running `helm`: from `PATH`, without a shell, and under a deadline.

use std::cell::Cell;
use std::pin::pin;
use std::process::{Output, Stdio};
use std::str::FromStr;
use std::time::Duration;

use flotilla_controller_kit::object::shorten;
use flotilla_controller_kit::{Failure, Pass};
use rustix::process::{Pid, Signal, kill_process};
use serde::de::DeserializeOwned;
use tokio::process::Command;
use tokio::time::{sleep, timeout};
use url::Url;

use super::Args;
use crate::names::HELM_FAILED;

/// How long helm gets to mark its release as failed. Killed outright, it leaves the release locked.
const GRACE: Duration = Duration::from_secs(5);
const MAX_COMPLAINT: usize = 1024;

/// The address of a chart repository, as it was given.
#[derive(Clone)]
pub struct RepoUrl {
    text: String,
    /// Its password or, without one, its user name, which is then a token.
    secret: String,
}

impl FromStr for RepoUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let url = Url::parse(text)
            .ok()
            .filter(Url::has_host)
            .ok_or("expected a URL such as https://charts.example.com/")?;
        Ok(Self {
            text: text.to_owned(),
            secret: url.password().unwrap_or(url.username()).to_owned(),
        })
    }
}

impl RepoUrl {
    fn redact(&self, text: &str) -> String {
        let user_info = self.text.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@'));
        match user_info {
            Some((as_given, _)) if !self.secret.is_empty() => text
                .replace(&format!("{as_given}@"), "***@")
                .replace(&format!("{}@", self.secret), "***@"),
            _ => text.to_owned(),
        }
    }
}

pub struct Helm<'a> {
    pass: &'a Pass,
    args: &'a Args,
    interrupted: Cell<bool>,
}

impl<'a> Helm<'a> {
    pub fn new(pass: &'a Pass, args: &'a Args) -> Self {
        Self { pass, args, interrupted: Cell::new(false) }
    }

    pub fn repo_url(&self) -> &str {
        &self.args.helm_repo_url.text
    }

    /// Whether a run was ended because the process is stopping.
    pub fn was_interrupted(&self) -> bool {
        self.interrupted.get()
    }

    /// Runs a command that changes nothing in the cluster, and returns what it printed.
    pub async fn run(&self, arguments: &[&str]) -> Result<Vec<u8>, Failure> {
        let output = self.output(arguments).await.map_err(|why| self.failure(arguments, &why))?;
        if output.status.success() {
            return Ok(output.stdout);
        }
        let said = String::from_utf8_lossy(&output.stderr);
        // Warnings and log lines come first.
        let complaint = said.find("Error:").map_or(&*said, |start| &said[start..]);
        Err(self.failure(arguments, &format!("failed ({}): {complaint}", output.status)))
    }

    /// [`Self::run`] for a command that prints JSON.
    pub async fn read<T: DeserializeOwned + Default>(
        &self,
        arguments: &[&str],
    ) -> Result<T, Failure> {
        let printed = self.run(arguments).await?;
        let read = serde_json::Deserializer::from_slice(&printed)
            .into_iter::<Option<T>>()
            .next()
            .transpose();
        // The error's own text could quote a release's values.
        let read =
            read.map_err(|_| self.failure(arguments, "did not print the JSON that it should"))?;
        Ok(read.flatten().unwrap_or_default())
    }

    /// Installs or upgrades a release.
    pub async fn change(&self, arguments: &[&str]) -> Result<(), Failure> {
        let verb = arguments.first().copied().unwrap_or_default();
        let allowed =
            self.pass.may_write("HelmRelease", verb, &format!("run {}", title(arguments)));
        if allowed.map_err(|error| Failure::retry(HELM_FAILED, error.to_string()))? {
            tracing::info!("running {}", title(arguments));
            self.run(arguments).await?;
        }
        Ok(())
    }

    fn failure(&self, arguments: &[&str], why: &str) -> Failure {
        let why =
            self.args.helm_repo_url.redact(why).split_whitespace().collect::<Vec<_>>().join(" ");
        Failure::retry(
            HELM_FAILED,
            format!("{} {}", title(arguments), shorten(&why, MAX_COMPLAINT)),
        )
    }

    async fn output(&self, arguments: &[&str]) -> Result<Output, String> {
        let (kit, mut command) = (self.pass.kit(), Command::new("helm"));
        command
            .args(arguments)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        command.envs(kit.options().kubeconfig.iter().map(|path| ("KUBECONFIG", path)));
        command.envs(kit.options().context.iter().map(|context| ("HELM_KUBECONTEXT", context)));
        let child = command
            .spawn()
            .map_err(|error| format!("cannot be started; is helm in PATH? {error}"))?;
        let pid = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let mut output = pin!(child.wait_with_output());
        tokio::select! {
            biased;
            output = &mut output => return output.map_err(|error| format!("cannot be waited for: {error}")),
            () = kit.stopping() => self.interrupted.set(true),
            () = sleep(self.args.helm_timeout) => {}
        }
        if pid.is_some_and(|pid| kill_process(pid, Signal::TERM).is_ok()) {
            let _ = timeout(GRACE, output).await;
        }
        Err(format!("did not finish within {:?}; see --helm-timeout", self.args.helm_timeout))
    }
}

/// A command's first words, which hold neither a URL nor values.
fn title(arguments: &[&str]) -> String {
    let words = arguments.iter().copied().take(2).filter(|word| !word.starts_with('-'));
    std::iter::once("helm").chain(words).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_in_the_url_stay_out_of_messages() {
        for text in ["https://me:s3cret@charts.example.com/", "https://s3cret@charts.example.com/"]
        {
            let url: RepoUrl = text.parse().unwrap();
            assert_eq!(url.redact(&format!("bad {text}")), "bad https://***@charts.example.com/");
        }
        assert!("--debug".parse::<RepoUrl>().is_err() && "charts:8080".parse::<RepoUrl>().is_err());
    }
}
