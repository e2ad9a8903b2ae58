//! The cluster's templates, each parsed once for all of its instances.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;

use flotilla_api_types::yaml::Budget;
use flotilla_controller_kit::{Cache, Failure, Key, Kit, Pass, Unreadable, Watch};
use serde::Deserialize;
use tokio::sync::Semaphore;

use crate::build::{BUDGET, BuildError, Built, Prepared};
use crate::controller::reason;
use crate::model::{Instance, Metadata, Scope, Template};
use crate::refusal;

/// How many templates stay parsed.
const KEPT: usize = 256;
/// What they may take in memory together.
const KEPT_BYTES: usize = 16 << 20;
/// A build that costs more than this leaves the thread that runs the passes.
const QUICK: usize = 1 << 20;
/// And so does a build from a longer text.
const QUICK_TEXT: usize = 64 << 10;

pub struct Templates {
    caches: [Cache<Template>; 2],
    /// The one used last comes first.
    prepared: RefCell<VecDeque<Arc<Prepared>>>,
    /// Large builds run one at a time, which bounds their memory.
    large: Semaphore,
}

impl Templates {
    pub fn watch(kit: &Kit) -> Self {
        let kept =
            &["/metadata/labels", "/metadata/annotations", "/spec/rawYaml", "/spec/requiredVars"];
        let caches = Scope::BOTH
            .map(|scope| kit.watch(Watch::new(scope.templates()).every_change().keep(kept)));
        Self { caches, prepared: RefCell::default(), large: Semaphore::new(1) }
    }

    /// The template that an instance names.
    pub fn of(&self, pass: &Pass, instance: &Instance) -> Result<Arc<Prepared>, Failure> {
        let (scope, name) = (instance.scope(), instance.template_name());
        match self.find(pass, scope, &Key::cluster(name)) {
            Ok(Some(prepared)) => Ok(prepared),
            Err(error) if !error.is_not_served() => Err(refusal::unreadable(error)),
            _ => Err(Failure::stall(
                reason::TEMPLATE_NOT_FOUND,
                format!(
                    "{} {name} not found; create it, or change spec.template.name",
                    scope.template_kind()
                ),
            )),
        }
    }

    fn find(
        &self,
        pass: &Pass,
        scope: Scope,
        key: &Key,
    ) -> Result<Option<Arc<Prepared>>, Unreadable> {
        #[derive(Deserialize)]
        struct Head {
            metadata: Metadata,
        }
        let cache = &self.caches[scope as usize];
        let Some(Head { metadata }) = cache.get_as(pass, key)? else { return Ok(None) };
        let mut kept = self.prepared.borrow_mut();
        let known = kept.iter().position(|known| known.template.metadata.uid == metadata.uid);
        let prepared = match known.and_then(|at| kept.remove(at)) {
            Some(known) if known.template.metadata == metadata => known,
            _ => match cache.get(pass, key)? {
                Some(template) => Arc::new(Prepared::new(template)),
                None => return Ok(None),
            },
        };
        let mut bytes = 0;
        let fitting = kept.iter().take(KEPT).take_while(|known| {
            bytes += known.source().text().len() + known.source().held();
            bytes <= KEPT_BYTES
        });
        let fitting = fitting.count();
        kept.truncate(fitting);
        kept.push_front(prepared.clone());
        Ok(Some(prepared))
    }

    /// The instance's objects.
    pub async fn build(
        &self,
        pass: &Pass,
        prepared: Arc<Prepared>,
        instance: &Instance,
        domain: &str,
    ) -> Result<Built, Failure> {
        let failed = |error: BuildError| {
            let template =
                format!("{} {}", instance.scope().template_kind(), instance.template_name());
            Failure::stall(reason::BUILD_FAILED, format!("cannot build {template}: {error}"))
        };
        if prepared.source().text().len() <= QUICK_TEXT
            && let Ok(built) = prepared.build(instance, domain, &mut Budget::new(QUICK))
        {
            return Ok(built);
        }
        let (instance, domain) = (instance.clone(), domain.to_owned());
        let aside = async {
            let _turn = self.large.acquire().await;
            tokio::task::spawn_blocking(move || {
                prepared.build(&instance, &domain, &mut Budget::new(BUDGET))
            })
            .await
        };
        let crashed = |_| {
            Failure::retry(
                reason::BUILD_FAILED,
                "the build hit a bug; the controller's log has the details",
            )
        };
        pass.patiently(aside).await.map_err(crashed)?.map_err(failed)
    }
}
