//! A RancherServer's pass: it keeps the session, lists the entries when that is due, and says how it went.

use std::rc::Rc;
use std::sync::Arc;

use flotilla_api_types::rancher::{ObjectRef, RancherServer, RancherServerStatus};
use flotilla_controller_kit::{Done, Failure, Key, Next, Pass, StatusOf, Unreadable};

use crate::inputs::{Inputs, SecretData};
use crate::link::{Availability, Link, Links};
use crate::plan;
use crate::rancher::{Connection, Error};

pub async fn reconcile(pass: &Pass, inputs: &Inputs, links: &Links) -> Result<Next, Failure> {
    let found = match inputs.servers.get(pass, pass.key()) {
        Err(error) if error.is_not_served() => None,
        found => found?,
    };
    let status = found
        .as_ref()
        .map(|_| StatusOf::<RancherServerStatus>::load(&inputs.servers, pass, pass.key()));
    let (Some(server), Some(mut status)) = (found, status.transpose()?.flatten()) else {
        links.forget(&pass.key().name);
        return Ok(Next::Forget);
    };

    let period = server.spec.period();
    let (result, is_news) = match connect(pass, inputs, links, &server).await {
        Ok(link) => {
            let is_due = link.due_in(period).is_zero();
            if is_due {
                pass.patiently(link.list()).await;
            }
            let next = link.due_in(period);
            pass.again_after(next);
            (link.error().map_or(Ok(link), |error| Err(unavailable(&error).after(next))), is_due)
        }
        Err(failure) if !pass.should_report(&failure) => return Err(failure),
        Err(failure) => {
            links.suspend(&server.metadata);
            (Err(failure), true)
        }
    };
    let availability = match &result {
        Ok(link) => Availability::Ready(link.clone()),
        Err(failure) => Availability::NotReady(failure.reason.clone()),
    };
    links.publish(&server.metadata, availability);

    let result = result.map(|_| Done::ready("Available", "Rancher's clusters can be listed."));
    // Every shard lists for itself. Two that disagree must not answer each other's writes.
    if is_news || pass.kit().options().watch_label_selector.is_none() {
        status.conclude(pass, &result).await?;
    }
    pass.count_object("RancherServer", result.is_ok().into());
    result.map(|_| Next::Idle)
}

fn invalid(message: String) -> Failure {
    Failure::stall("InvalidConfiguration", message)
}

/// Gives an input that lastingly cannot be read the reason of one that is missing. The message keeps the cause.
fn unreadable(reason: &'static str) -> impl Fn(Unreadable) -> Failure {
    move |error| match Failure::from(error) {
        failure if failure.is_transient() => failure,
        failure => failure.because(reason),
    }
}

fn unavailable(error: &Error) -> Failure {
    if error.is_unauthorized() {
        let remedy =
            "Put a valid token or password into the Secret that spec.credentialsSecretRef names.";
        Failure::retry(
            "Unauthorized",
            format!("Rancher refuses the credentials: {error}. {remedy}"),
        )
        .stalled()
    } else {
        let remedy = "Check that Rancher is up, and check spec.url and spec.caSecretRef.";
        Failure::retry(
            "Unreachable",
            format!("Rancher's clusters cannot be listed: {error}. {remedy}"),
        )
    }
}

async fn secret(
    pass: &Pass,
    inputs: &Inputs,
    key: &Key,
    field: &str,
) -> Result<Arc<SecretData>, Failure> {
    let found = inputs.secret(pass, key).await.map_err(unreadable("InvalidConfiguration"))?;
    found.ok_or_else(|| {
        invalid(format!("Secret {key} does not exist. Create it, or correct spec.{field}."))
    })
}

/// The link to the server, if it may be called.
async fn connect(
    pass: &Pass,
    inputs: &Inputs,
    links: &Links,
    server: &RancherServer,
) -> Result<Rc<Link>, Failure> {
    let spec = &server.spec;
    plan::selectors(spec).map_err(invalid)?;
    let url = plan::base_url(&spec.url).ok_or_else(|| {
        invalid("spec.url must be an https:// URL without user, query or fragment.".into())
    })?;
    if let Some(awaited @ ObjectRef { namespace, name }) = &spec.wait_for_deployment
        && !inputs
            .has_ready_replica(pass, awaited)
            .await
            .map_err(unreadable("WaitingForRancher"))?
    {
        let message = format!(
            "Deployment {namespace}/{name} has no ready replica. Start Rancher, or correct spec.waitForDeployment."
        );
        return Err(Failure::wait("WaitingForRancher", message));
    }

    let key = Key::new(&spec.credentials_secret_ref.namespace, &spec.credentials_secret_ref.name);
    let credentials = plan::credentials(
        &*secret(pass, inputs, &key, "credentialsSecretRef").await?,
    )
    .map_err(|flaw| {
        invalid(format!("Secret {key} {flaw}. Give it a Rancher API token or a password."))
    })?;
    let mut roots = None;
    if let Some(ca) = &spec.ca_secret_ref {
        let key = Key::new(&ca.namespace, &ca.name);
        let pem =
            secret(pass, inputs, &key, "caSecretRef").await?.value(&ca.key).map(<[u8]>::to_vec);
        let missing = || {
            invalid(format!(
                "Secret {key} has no key {}. Add it, or correct spec.caSecretRef.key.",
                ca.key
            ))
        };
        roots = Some(pem.ok_or_else(missing)?);
    }
    links.connect(pass, &server.metadata, Connection { url, roots, credentials }).map_err(|cause| {
        invalid(format!("There are no usable root certificates: {cause}. Point spec.caSecretRef at PEM certificates."))
    })
}
