//! A whole controller: each Greeting becomes a ConfigMap that holds its text.

use std::process::ExitCode;

use flotilla_api_types::condition::Condition;
use flotilla_api_types::install::{Install, READ, rule};
use flotilla_api_types::stand_in;
use flotilla_controller_kit::{
    Cache, Done, Event, Failure, Key, Kind, Loop, NoArgs, Pass, Program, Reconciler, StatusOf,
    Watch, Write,
};
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const NAME: &str = "sixth";
const GROUP: &str = "example.flotilla.dev";

#[derive(Deserialize)]
struct Greeting {
    metadata: ObjectMeta,
    spec: Spec,
}

#[derive(Deserialize)]
struct Spec {
    text: String,
}

#[derive(Default, Serialize, Deserialize)]
struct Status {
    #[serde(default)]
    conditions: Vec<Condition>,
}

fn greetings() -> Kind {
    Kind::namespaced(&format!("{GROUP}/v1"), "Greeting", "greetings")
}

/// The ConfigMap that a Greeting calls for, given the one that is there.
fn plan(greeting: &Greeting, live: Option<&Value>) -> Result<Value, Failure> {
    let (meta, owner) = (&greeting.metadata, greetings().controller(&greeting.metadata));
    if live.is_some_and(|live| live["metadata"]["ownerReferences"][0]["uid"] != *owner.uid) {
        return Err(Failure::stall(
            "Conflict",
            "Somebody else's ConfigMap has this name; rename one of them",
        )
        .announced());
    }
    let metadata =
        json!({"namespace": meta.namespace, "name": meta.name, "ownerReferences": [owner]});
    Ok(json!({"metadata": metadata, "data": {"text": greeting.spec.text}}))
}

struct Greeter {
    maps: Cache<Value>,
}

impl Reconciler for Greeter {
    type Object = Greeting;
    type Status = Status;

    async fn reconcile(
        &self,
        pass: &Pass,
        greeting: &Greeting,
        _: &mut StatusOf<Status>,
    ) -> Result<Done, Failure> {
        let live = self.maps.get(pass, &Key::of(&greeting.metadata))?;
        let write = Write::apply(&Kind::of::<ConfigMap>(), plan(greeting, live.as_ref())?);
        if pass.ensure(write, live.as_ref()).await?.written().is_some() {
            pass.event(Event::normal(
                greetings().reference(&greeting.metadata),
                "Synced",
                "Wrote the ConfigMap",
            ));
        }
        Ok(Done::ready("Synced", "The ConfigMap holds the text"))
    }
}

fn install() -> Install {
    Install {
        name: NAME.into(),
        about: "Turns Greetings into ConfigMaps".into(),
        namespace: "default".into(),
        deployment: NAME.into(),
        lease: NAME.into(),
        crds: vec![stand_in::crd(GROUP, "Greeting", "greetings", &["v1"])],
        cluster_rules: vec![
            rule(GROUP, &["greetings"], READ),
            rule(GROUP, &["greetings/status"], &["patch"]),
            rule(GROUP, &["greetings/finalizers"], &["update"]),
            rule("", &["configmaps"], &["get", "list", "watch", "create", "patch"]),
        ],
        ..Install::default()
    }
}

fn main() -> ExitCode {
    Program::new(install).parse::<NoArgs>().run(|kit, _| {
        let maps = kit.watch(Watch::of::<ConfigMap>().managers(|manager| manager == NAME));
        Loop::new("greeting").reconcile(kit, &kit.watch(Watch::new(greetings())), Greeter { maps });
        Ok(())
    })
}
