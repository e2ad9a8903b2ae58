//! Finds each object's kind, checks its scope, and puts the objects in the order of applying.

use std::collections::{HashMap, HashSet};

use flotilla_controller_kit::{Failure, Kind, Pass};
use serde_json::Value;

use super::{State, Step};
use crate::build::BuildError;
use crate::controller::reason;
use crate::desired::{Desired, Terms};
use crate::model::Instance;
use crate::object::{CRD, Identity, items, text};
use crate::order::Stage;
use crate::refusal;

/// The inventory of more objects might not fit in the instance.
const MOST_OBJECTS: usize = 2500;

pub async fn steps(
    pass: &Pass,
    instance: &Instance,
    mut objects: Vec<Value>,
) -> Result<Vec<Step>, Failure> {
    if objects.len() > MOST_OBJECTS {
        let message = format!(
            "the template gives {} objects, and an instance may hold {MOST_OBJECTS}; split it",
            objects.len()
        );
        return Err(Failure::stall(reason::SYNC_FAILED, message));
    }
    objects.sort_by_cached_key(|object| Stage::of(&Identity::of(object)));
    let defined: HashMap<_, _> = objects
        .iter()
        .enumerate()
        .flat_map(|(at, object)| {
            defined_by(object)
                .map(move |kind| ((kind.api_version.clone(), kind.kind.clone()), (at, kind)))
        })
        .collect();

    let (mut steps, mut seen) = (Vec::with_capacity(objects.len()), HashSet::new());
    for object in objects {
        let id = Identity::of(&object);
        let named = (text(&object["apiVersion"]).to_owned(), id.kind.clone());
        let definition = defined.get(&named);
        let (kind, served) = match (pass.resolve(&named.0, &named.1).await, definition) {
            (Ok(kind), _) => (kind, true),
            (Err(error), Some((_, kind))) if error.is_not_served() => (kind.clone(), false),
            // A new CRD wakes the pass; an aggregated API is found by trying again.
            (Err(error), None) if error.is_not_served() => {
                return Err(Failure::retry(
                    reason::SYNC_FAILED,
                    format!("cannot apply {id}: {error}"),
                ));
            }
            (Err(error), _) => return Err(refusal::unreadable(error)),
        };
        let unfit = |problem| {
            Failure::stall(
                reason::SYNC_FAILED,
                format!("cannot apply {} {}: {problem}", id.kind, id.name),
            )
        };
        let desired = Desired::new(object, kind.namespaced, instance).map_err(unfit)?;
        // Two cluster-scoped objects may have differed in nothing but a namespace.
        if let Some(twice) = seen.replace(desired.id.clone()) {
            return Err(Failure::stall(
                reason::BUILD_FAILED,
                BuildError::Duplicate(Box::new(twice)).to_string(),
            ));
        }
        let definition = definition.map(|(at, _)| *at);
        steps.push(Step {
            desired,
            kind,
            definition,
            served,
            live: None,
            terms: Terms::default(),
            state: State::Unchecked,
        });
    }
    Ok(steps)
}

/// The kinds that an object has the server serve, if it is a CRD.
fn defined_by(object: &Value) -> impl Iterator<Item = Kind> {
    let spec =
        if Identity::of(object).group_kind() == CRD { &object["spec"] } else { &Value::Null };
    items(&spec["versions"]).iter().filter(|version| version["served"] == true).map(
        move |version| Kind {
            api_version: format!("{}/{}", text(&spec["group"]), text(&version["name"])),
            kind: text(&spec["names"]["kind"]).into(),
            plural: text(&spec["names"]["plural"]).into(),
            namespaced: spec["scope"] == "Namespaced",
        },
    )
}
