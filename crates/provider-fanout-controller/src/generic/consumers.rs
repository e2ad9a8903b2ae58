//! Who consumes a provider. Of each watched object, only the answer is kept.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_api_types::fanout::Consumer;
use flotilla_controller_kit::{Cache, Failure, Key, Kind, Pass, Select, Selector, Watch};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::invalid;
use super::path::Path;
use crate::engine::{Commons, Faults, INVALID_SPEC, Standing, Tally, controller_of};
use crate::named::quoted;

/// Each rule is a watch.
const MOST_RULES: usize = 64;
/// Consumers by the provider that they name; by `""` if the rule has no `namePath`.
const BY_NAME: &str = "name";

/// One entry of `spec.consumers`, parsed.
pub struct Rule<'a> {
    field: String,
    spec: &'a Consumer,
    filter: Filter,
}

/// Providers with equal filters share a watch.
#[derive(Clone, Hash)]
struct Filter {
    name_path: Option<Path>,
    required: Vec<(Path, String)>,
    ready_condition: Option<String>,
}

/// What a cache keeps of an object.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Answer {
    names: Vec<String>,
    ready: bool,
    /// The UID of its controlling owner.
    #[serde(skip_serializing_if = "Option::is_none")]
    owner: Option<String>,
}

impl<'a> Rule<'a> {
    pub fn parse_all(consumers: &'a [Consumer]) -> Result<Vec<Self>, Failure> {
        if consumers.len() > MOST_RULES {
            return Err(invalid("spec.consumers", format_args!("more than {MOST_RULES} entries")));
        }
        consumers
            .iter()
            .enumerate()
            .map(|(i, spec)| Self::parse(format!("spec.consumers[{i}]"), spec))
            .collect()
    }

    fn parse(field: String, spec: &'a Consumer) -> Result<Self, Failure> {
        let path = |part: &str, text: &str| {
            Path::parse(text).map_err(|why| {
                invalid(
                    &format!("{field}.{part}"),
                    format_args!("{} is no path: {why}", quoted(text)),
                )
            })
        };
        let required =
            spec.match_.iter().map(|(text, value)| Ok((path("match", text)?, value.clone())));
        let filter = Filter {
            name_path: spec.name_path.as_deref().map(|text| path("namePath", text)).transpose()?,
            required: required.collect::<Result<_, Failure>>()?,
            ready_condition: spec.ready_condition.clone().filter(|type_| !type_.is_empty()),
        };
        if spec.api_version.is_empty() || spec.kind.is_empty() {
            return Err(invalid(&field, "apiVersion and kind must not be empty"));
        }
        if (&*spec.api_version, &*spec.kind) == ("v1", "Secret") && !filter.is_in_metadata() {
            return Err(invalid(
                &field,
                "only the metadata of Secrets is watched, so every path must start there",
            ));
        }
        Ok(Self { field, spec, filter })
    }

    async fn watch(&self, pass: &Pass) -> Result<(Kind, Cache<Answer>), Failure> {
        let kind = pass.resolve(&self.spec.api_version, &self.spec.kind).await?;
        if !kind.namespaced && kind.resource() != "namespaces" {
            return Err(invalid(
                &self.field,
                format_args!("{} is cluster-scoped, and is in no namespace", kind.kind),
            ));
        }
        let (watch, filter) = (Watch::new(kind.clone()), self.filter.clone());
        let watch = if filter.is_in_metadata() { watch.metadata_only() } else { watch };
        let watch = watch
            .shape(move |object| {
                *object = filter.answer(object).map_or(json!({}), |answer| json!(answer))
            })
            .index(BY_NAME, |answer| Answer::deserialize(answer).unwrap_or_default().names);
        let cache = pass.watch(("consumers", &self.filter), watch).await;
        cache.kind(pass)?;
        Ok((kind, cache))
    }
}

impl Filter {
    fn is_in_metadata(&self) -> bool {
        let mut paths = self.name_path.iter().chain(self.required.iter().map(|(path, _)| path));
        self.ready_condition.is_none() && paths.all(Path::is_in_metadata)
    }

    fn answer(&self, object: &Value) -> Option<Answer> {
        let matches = self.required.iter().all(|(path, value)| path.values(object).contains(value));
        if !matches || !object["metadata"]["deletionTimestamp"].is_null() {
            return None;
        }
        let mut names =
            self.name_path.as_ref().map_or_else(|| vec![String::new()], |path| path.values(object));
        // No provider has a longer name, and a path may lead to anything.
        names.retain(|name| name.len() <= 63);
        let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
        let ready = (self.ready_condition.as_ref()).is_none_or(|type_| {
            conditions.any(|found| found["type"] == **type_ && found["status"] == "True")
        });
        let owner =
            controller_of(object).and_then(|owner| owner["uid"].as_str()).map(str::to_owned);
        (!names.is_empty()).then_some(Answer { names, ready, owner })
    }
}

/// A provider's consumers.
#[derive(Default)]
pub struct Census {
    pub allowed: Tally,
    pub denied: i32,
    /// The namespaces that are to have the objects.
    pub targets: BTreeSet<String>,
    /// False if some kind could not be read, so that a namespace without a known consumer may have one.
    pub is_whole: bool,
    caches: Vec<(bool, Cache<Answer>)>,
}

impl Census {
    pub async fn take(
        pass: &Pass,
        commons: &Commons,
        provider: &ObjectMeta,
        rules: &[Rule<'_>],
        allowed: &Selector,
        faults: &mut Faults,
    ) -> Result<Self, Failure> {
        let mut census = Self { is_whole: true, ..Self::default() };
        // By namespace, then by resource and name: an object that several rules match is one consumer.
        let mut found = BTreeMap::<String, BTreeMap<(String, String), bool>>::new();
        for rule in rules {
            let watched = match rule.watch(pass).await {
                Err(failure) if failure.reason == INVALID_SPEC => return Err(failure),
                watched => faults.note(&rule.spec.kind, &Key::default(), watched),
            };
            let Some((kind, cache)) = watched else {
                census.is_whole = false;
                continue;
            };
            let name = if rule.filter.name_path.is_some() { pass.key().name.as_str() } else { "" };
            for (key, answer) in cache.each(pass, Select::Index(BY_NAME, name))? {
                let answer = answer?;
                // The provider's own objects would keep themselves wanted for ever.
                if answer.owner != provider.uid {
                    let namespace = if kind.namespaced { key.namespace } else { key.name.clone() };
                    *found
                        .entry(namespace)
                        .or_default()
                        .entry((kind.resource(), key.name))
                        .or_insert(true) &= answer.ready;
                }
            }
            census.caches.push((kind.namespaced, cache));
        }

        for (namespace, consumers) in found {
            let Standing::Open(meta) = commons.standing(pass, &namespace)? else { continue };
            if allowed.matches(&meta) {
                consumers.into_values().for_each(|is_ready| census.allowed.count(is_ready));
                census.targets.insert(namespace);
            } else {
                census.denied =
                    census.denied.saturating_add(consumers.len().try_into().unwrap_or(i32::MAX));
            }
        }
        Ok(census)
    }

    /// Whether a namespace that is no target is known to have no consumer. An object that cannot be decoded may be one.
    pub fn is_sure_of(&self, pass: &Pass, namespace: &str) -> Result<bool, Failure> {
        for (_, cache) in self.caches.iter().filter(|(namespaced, _)| *namespaced) {
            if cache.each(pass, Select::Namespace(namespace))?.any(|(_, answer)| answer.is_err()) {
                return Ok(false);
            }
        }
        Ok(self.is_whole)
    }
}
