//! The loops, and one pass from the template to the `Ready` condition.

use std::rc::Rc;

use flotilla_api_types::cosmo::{self, InstanceStatus};
use flotilla_controller_kit::{
    Done, Event, Failure, Kit, Loop, Pass, Reconciler, SetupError, StatusOf, Write,
};
use serde_json::json;

use crate::Args;
use crate::children::{Autoscalers, Children};
use crate::model::{Instance, Scope, Template};
use crate::ownership::Holders;
use crate::pace::Pace;
use crate::sync::Sync;
use crate::templates::Templates;

/// The reasons of `Ready` and of Events.
pub mod reason {
    pub const SYNCED: &str = "Synced";
    pub const PROGRESSING: &str = "Progressing";
    pub const UNHEALTHY: &str = "Unhealthy";
    pub const SUSPENDED: &str = "Suspended";
    pub const TEMPLATE_NOT_FOUND: &str = "TemplateNotFound";
    pub const TEMPLATE_UPDATED: &str = "TemplateUpdated";
    pub const BUILD_FAILED: &str = "BuildFailed";
    pub const OVERRIDE_UNMATCHED: &str = "OverrideUnmatched";
    pub const SYNC_FAILED: &str = "SyncFailed";
    pub const OWNERSHIP_CONFLICT: &str = "OwnershipConflict";
    pub const GC: &str = "GC";
    pub const GC_FAILED: &str = "GCFailed";
}

/// What the passes of both loops share.
pub struct Context {
    args: Args,
    templates: Templates,
    pub holders: Holders,
    pub autoscalers: Autoscalers,
    pub pace: Pace,
}

pub fn start(kit: &Kit, args: Args) -> Result<(), SetupError> {
    let context = Rc::new(Context {
        args,
        templates: Templates::watch(kit),
        holders: Holders::watch(kit),
        autoscalers: Autoscalers::watch(kit),
        pace: Pace::default(),
    });
    for (name, scope) in [("instance", Scope::Namespaced), ("clusterinstance", Scope::Cluster)] {
        Loop::new(name).reconcile(kit, context.holders.instances(scope), Applier(context.clone()));
    }
    Ok(())
}

struct Applier(Rc<Context>);

type Status = StatusOf<InstanceStatus>;

impl Reconciler for Applier {
    type Object = Instance;
    type Status = InstanceStatus;

    async fn reconcile(
        &self,
        pass: &Pass,
        instance: &Instance,
        status: &mut Status,
    ) -> Result<Done, Failure> {
        let counts = (status.template_objects_count, status.last_applied_objects_count);
        status.last_applied_objects_count = i64::try_from(status.last_applied.len()).ok();
        if instance.spec.common.suspend {
            return Ok(Done::unknown(
                reason::SUSPENDED,
                "Nothing is applied, repaired or pruned while spec.suspend is true",
            ));
        }
        let outcome = self.apply(pass, instance, status).await;
        if status.last_applied.is_empty()
            && outcome.as_ref().is_err_and(|failure| !pass.should_report(failure))
        {
            // The counts alone are not worth a write when another pass is about to follow.
            (status.template_objects_count, status.last_applied_objects_count) = counts;
        }
        outcome.map_err(|failure| match failure.reason.as_str() {
            reason::PROGRESSING | reason::UNHEALTHY => failure,
            _ => failure.announced(),
        })
    }
}

impl Applier {
    async fn apply(
        &self,
        pass: &Pass,
        instance: &Instance,
        status: &mut Status,
    ) -> Result<Done, Failure> {
        let prepared = self.0.templates.of(pass, instance)?;
        let mut unmatched = Vec::new();
        let work = async {
            copy_type_label(pass, instance, &prepared.template, status).await?;
            let domain = &self.0.args.workspace_urlbase_domain;
            let mut built =
                self.0.templates.build(pass, prepared.clone(), instance, domain).await?;
            unmatched = std::mem::take(&mut built.unmatched);
            status.template_objects_count = i64::try_from(built.objects.len()).ok();
            status.defaulted_vars.retain(|name, _| built.defaulted.contains_key(name));

            let children =
                Children::new(pass, instance, self.0.args.default_service_account.as_deref())?;
            let revision = &prepared.template.metadata.resource_version;
            Sync::new(&self.0, children, instance, revision, status, built.defaulted)
                .run(built.objects)
                .await
        };
        let outcome = work.await;
        // The template's revision is stored only together with the `Ready` that speaks of it.
        if outcome.as_ref().err().is_none_or(|failure| pass.should_report(failure)) {
            note_template(pass, instance, &prepared.template, &unmatched, status);
        }
        outcome
    }
}

/// Records which template was read, and raises the Events that are due once for each revision.
fn note_template(
    pass: &Pass,
    instance: &Instance,
    template: &Template,
    unmatched: &[String],
    status: &mut Status,
) {
    let (name, revision) = (&template.metadata.name, &template.metadata.resource_version);
    let regarding = || status.kind().reference(status.metadata());
    let has_changed = status.template_resource_version != *revision;
    if has_changed && status.template_name == *name && !status.template_resource_version.is_empty()
    {
        let note = format!("{} {name} is updated", instance.scope().template_kind());
        pass.event(Event::normal(regarding(), reason::TEMPLATE_UPDATED, note));
    }
    if !unmatched.is_empty()
        && (has_changed || status.observed_generation != Some(instance.metadata.generation))
    {
        pass.event(Event::warning(regarding(), reason::OVERRIDE_UNMATCHED, unmatched.join("; ")));
    }
    status.template_name.clone_from(name);
    status.template_resource_version.clone_from(revision);
}

async fn copy_type_label(
    pass: &Pass,
    instance: &Instance,
    template: &Template,
    status: &mut Status,
) -> Result<(), Failure> {
    let wanted = template.metadata.labels.get(cosmo::TYPE_LABEL);
    if wanted.is_some() && wanted != instance.metadata.labels.get(cosmo::TYPE_LABEL) {
        let patch = json!({"metadata": {"labels": {cosmo::TYPE_LABEL: wanted}}});
        let write = Write::merge(status.kind(), pass.key(), patch).if_unchanged(status.metadata());
        status.follow(&pass.write(write.bookkeeping()).await?);
    }
    Ok(())
}
