//! Checks an agent manifest as a whole before any of it is applied. It holds a token, so no error quotes it.

use flotilla_api_types::yaml;
use serde::Deserialize;
use serde_json::Value;

use super::{AGENT, AGENT_NAMESPACE};

/// The most objects in a manifest. Real ones have about ten.
const OBJECT_LIMIT: usize = 200;

/// Why a body is not a manifest.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    #[error("it is not a YAML stream")]
    NotYaml,
    #[error("it has more than {OBJECT_LIMIT} objects")]
    TooManyObjects,
    #[error("document {0} is not a Kubernetes object with apiVersion, kind and name")]
    NotAnObject(usize),
    #[error("it does not hold Deployment {AGENT_NAMESPACE}/{AGENT}")]
    NoAgent,
    #[error("it is cut short")]
    CutShort,
}

/// The objects that make an agent, in the order to apply them.
pub struct Manifest {
    pub objects: Vec<Object>,
    pub agent: Agent,
}

/// One object of a manifest.
pub struct Object {
    pub api_version: String,
    pub kind: String,
    pub namespace: Option<String>,
    pub name: String,
    pub body: Value,
}

/// An agent's Deployment, live or in a manifest.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Agent {
    spec: AgentSpec,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct AgentSpec {
    template: Template,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Template {
    spec: Pod,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Pod {
    containers: Vec<Container>,
    volumes: Option<Vec<Named>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    image: Option<String>,
    env: Option<Vec<Named>>,
    volume_mounts: Option<Vec<Named>>,
}

#[derive(Debug, Deserialize)]
struct Named {
    name: String,
    #[serde(default)]
    value: Value,
}

impl Agent {
    /// The Rancher that it connects to.
    pub fn server(&self) -> Option<&str> {
        let mut variables = self
            .spec
            .template
            .spec
            .containers
            .iter()
            .flat_map(|container| container.env.iter().flatten());
        let value = variables.find(|variable| variable.name == "CATTLE_SERVER")?.value.as_str()?;
        Some(value.trim_end_matches('/')).filter(|server| !server.is_empty())
    }

    /// YAML that is cut short often still parses, so this looks for what comes last in the Deployment.
    fn is_whole(&self) -> bool {
        let pod = &self.spec.template.spec;
        let mounted =
            |mount: &Named| pod.volumes.iter().flatten().any(|volume| volume.name == mount.name);
        let whole = |container: &Container| {
            container.image.is_some() && container.volume_mounts.iter().flatten().all(mounted)
        };
        !pod.containers.is_empty() && pod.containers.iter().all(whole)
    }
}

impl Object {
    fn new(body: Value) -> Option<Self> {
        let text =
            |value: &Value| value.as_str().filter(|text| !text.is_empty()).map(str::to_owned);
        Some(Self {
            api_version: text(&body["apiVersion"])?,
            kind: text(&body["kind"])?,
            namespace: text(&body["metadata"]["namespace"]),
            name: text(&body["metadata"]["name"])?,
            body,
        })
    }

    fn is_agent(&self) -> bool {
        let place = (self.namespace.as_deref(), self.name.as_str());
        self.api_version == "apps/v1"
            && self.kind == "Deployment"
            && place == (Some(AGENT_NAMESPACE), AGENT)
    }

    /// Whether a manifest that ends with this object has lost its end.
    fn ends_early(&self, final_newline: bool) -> bool {
        let spec = &self.body["spec"];
        match self.kind.as_str() {
            "Service" => !spec["selector"].is_object(),
            "Deployment" => {
                !final_newline
                    && spec["strategy"].is_null()
                    && spec["template"]["spec"]["volumes"].is_null()
            }
            _ => false,
        }
    }
}

impl Manifest {
    pub fn parse(body: &[u8]) -> Result<Self, Flaw> {
        let documents = str::from_utf8(body)
            .ok()
            .and_then(|text| yaml::documents(text).ok())
            .ok_or(Flaw::NotYaml)?;
        if documents.len() > OBJECT_LIMIT {
            return Err(Flaw::TooManyObjects);
        }
        let objects = documents
            .into_iter()
            .zip(1..)
            .map(|(body, n)| Object::new(body).ok_or(Flaw::NotAnObject(n)));
        let objects: Vec<Object> = objects.collect::<Result<_, _>>()?;
        let agent = objects.iter().find(|object| object.is_agent()).ok_or(Flaw::NoAgent)?;
        let agent =
            Agent::deserialize(&agent.body).ok().filter(Agent::is_whole).ok_or(Flaw::CutShort)?;
        if objects.last().is_some_and(|last| last.ends_early(body.ends_with(b"\n"))) {
            return Err(Flaw::CutShort);
        }
        Ok(Self { objects, agent })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "
---
---
{apiVersion: v1, kind: Namespace, metadata: {name: cattle-system}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: cattle-cluster-agent, namespace: cattle-system}
spec:
  template:
    spec:
      containers:
      - env: [{name: EMPTY}, {name: CATTLE_SERVER, value: 'https://rancher.example/'}]
        image: agent
        volumeMounts: [{name: credentials}]
      volumes: [{name: credentials}]
---
apiVersion: v1
kind: Service
metadata: {name: agent}
spec:
  ports: [{port: 80}]
  selector: {app: agent}
";

    fn flaw(text: &str) -> Option<Flaw> {
        Manifest::parse(text.as_bytes()).err()
    }

    #[test]
    fn objects_keep_their_order_and_empty_documents_are_dropped() {
        let manifest = Manifest::parse(TEXT.as_bytes()).unwrap();
        let kinds: Vec<_> = manifest.objects.iter().map(|object| object.kind.as_str()).collect();
        assert_eq!(kinds, ["Namespace", "Deployment", "Service"]);
        assert_eq!(manifest.agent.server(), Some("https://rancher.example"));
    }

    #[test]
    fn a_manifest_that_is_cut_short_is_refused_even_if_it_parses() {
        for (end, expected) in [
            ("apiVersion: apps", Flaw::NoAgent),
            ("        image", Flaw::CutShort),
            ("\n        volumeMounts", Flaw::CutShort),
            ("      volumes", Flaw::CutShort),
            ("metadata: {name: agent}", Flaw::NotAnObject(3)),
            ("  selector", Flaw::CutShort),
            ("80}]", Flaw::NotYaml),
        ] {
            assert_eq!(flaw(&TEXT[..TEXT.find(end).unwrap()]), Some(expected), "cut before {end}");
        }
    }

    #[test]
    fn other_bodies_are_refused() {
        assert_eq!(flaw(""), Some(Flaw::NoAgent));
        assert_eq!(flaw("<html>Sign in</html>"), Some(Flaw::NotAnObject(1)));
        assert_eq!(flaw(&"---\na: 1\n".repeat(OBJECT_LIMIT + 1)), Some(Flaw::TooManyObjects));
    }
}
