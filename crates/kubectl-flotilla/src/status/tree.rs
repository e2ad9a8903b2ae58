//! What an object made, and what that made in turn.

use flotilla_api_types::capi;
use flotilla_api_types::condition::ConditionStatus;
use http::StatusCode;
use k8s_openapi::api::core::v1::ObjectReference;
use serde::{Deserialize, Serialize};

use super::{Row, State};
use crate::catalog::*;
use crate::clusters::{self, Clusters};
use crate::error::Result;
use crate::object::{Kind, Object};
use crate::output::{Cell, Table};
use crate::reader::{Objects, Reader};

/// An instance can make instances, even one that makes it in turn.
const DEPTH_LIMIT: usize = 8;

const BIND_CHILDREN: &[Kind] =
    &[DEPLOYMENT, Kind::new("", "Service"), Kind::new("", "ConfigMap"), Kind::new("", "Secret")];

#[derive(Debug, PartialEq, Serialize)]
pub struct Node {
    #[serde(flatten)]
    pub row: Row,
    pub children: Vec<Node>,
}

/// The fields of a status that name other objects.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Inventory {
    last_applied: Vec<ObjectReference>,
    kinds: Vec<ObjectReference>,
}

struct Grower<'a> {
    reader: &'a mut Reader,
    /// The root's namespace. Under a cluster-scoped root, each kind is listed once for the whole cluster.
    scope: Option<&'a str>,
    /// The UIDs on the way down to the object in hand.
    path: Vec<Option<String>>,
}

pub async fn grow(reader: &mut Reader, root: &Object) -> Result<Node> {
    let mut node = Grower { reader, scope: root.namespace(), path: Vec::new() }.node(root).await?;
    if root.kind() == CLUSTER {
        node.row = Clusters::read(reader, root.namespace()).await?.row(root);
    }
    Ok(node)
}

impl Grower<'_> {
    async fn node(&mut self, object: &Object) -> Result<Node> {
        let mut children = Vec::new();
        if self.path.len() < DEPTH_LIMIT && !self.path.contains(&object.metadata.uid) {
            self.path.push(object.metadata.uid.clone());
            for child in self.made_by(object, &mut children).await? {
                children.push(Box::pin(self.node(&child)).await?);
            }
            self.path.pop();
        }
        children.sort_by_key(Node::rank);
        Ok(Node { row: Row::of(object), children })
    }

    /// The children that can be read. Those that are missing or forbidden go into `unseen`.
    async fn made_by(&mut self, parent: &Object, unseen: &mut Vec<Node>) -> Result<Objects> {
        let owned = |child: &Object| child.is_owned_by(parent);
        let (kind, name) = (parent.kind(), parent.name());
        match kind {
            BIND_PROVIDER => self.among(&[BIND_CLUSTER], &owned, unseen).await,
            BIND_CLUSTER => self.among(&[BIND_INSTANCE], &owned, unseen).await,
            BIND_INSTANCE => self.among(BIND_CHILDREN, &owned, unseen).await,
            PROVIDER => {
                let inventory: Inventory = parent.status_as();
                self.among(&inventory.kinds.iter().map(kind_of).collect::<Vec<_>>(), &owned, unseen)
                    .await
            }
            DISCOVERY_CONFIG => self.among(&[DISCOVERED], &owned, unseen).await,
            DISCOVERED => {
                let id = parent.spec["name"].as_str();
                let imported = |child: &Object| id.is_some() && child.annotation(IMPORTED_AS) == id;
                self.among(
                    &[CLUSTER_PROFILE, MANAGED_CLUSTER],
                    &|child| owned(child) || imported(child),
                    unseen,
                )
                .await
            }
            TEMPLATE | CLUSTER_TEMPLATE => {
                let users = [if kind == TEMPLATE { INSTANCE } else { CLUSTER_INSTANCE }];
                self.among(&users, &|instance| instance.spec["template"]["name"] == name, unseen)
                    .await
            }
            INSTANCE | CLUSTER_INSTANCE => {
                self.listed(parent.status_as::<Inventory>().last_applied, unseen).await
            }
            RANCHER_SERVER => {
                self.among(&[REGISTRATION], &|it| it.status["serverName"] == name, unseen).await
            }
            FLEET_CONFIG => {
                let synced = |cluster: &Object| cluster.has_finalizer(FLEET_FINALIZER);
                self.among(&[CLUSTER], &synced, unseen).await
            }
            CLUSTER_CLASS => {
                let label = |group: &Object, part: &str, value: Option<&str>| {
                    group.label(&format!("clusterclass-{part}.fleet.addons.cluster.x-k8s.io"))
                        == value
                };
                let its = |group: &Object| {
                    label(group, "name", Some(name))
                        && label(group, "namespace", parent.namespace())
                };
                self.among(&[FLEET_GROUP], &its, unseen).await
            }
            CLUSTER => self.made_for_cluster(parent, unseen).await,
            _ => Ok(Vec::new()),
        }
    }

    async fn made_for_cluster(
        &mut self,
        cluster: &Object,
        unseen: &mut Vec<Node>,
    ) -> Result<Objects> {
        let its = |child: &Object| match child.kind() {
            FLEET_CLUSTER => {
                child.namespace() == cluster.namespace()
                    && clusters::belongs_to(child).as_deref() == Some(cluster.name())
            }
            _ => child.is_owned_by(cluster),
        };
        let mut made = self
            .among(&[FLEET_CLUSTER, FLEET_GROUP, FLEET_TOKEN, REGISTRATION], &its, unseen)
            .await?;
        let view: capi::Cluster = cluster.whole_as();
        if let Some(class) = view.class().filter(|class| class.spelled_out) {
            match self.reader.get(FLEET_MAPPING, Some(class.namespace), view.namespace()).await {
                Err(error) if error.is(StatusCode::FORBIDDEN) => {
                    unseen.push(Node::forbidden(FLEET_MAPPING, &error))
                }
                mapping => made.extend(mapping?),
            }
        }
        Ok(made)
    }

    async fn among(
        &mut self,
        kinds: &[Kind<'_>],
        wanted: &dyn Fn(&Object) -> bool,
        unseen: &mut Vec<Node>,
    ) -> Result<Objects> {
        let mut found = Vec::new();
        for &kind in kinds {
            match self.reader.all(kind, self.scope).await {
                Err(error) if error.is(StatusCode::FORBIDDEN) => {
                    unseen.push(Node::forbidden(kind, &error))
                }
                objects => found.extend(objects?.into_iter().filter(|object| wanted(object))),
            }
        }
        Ok(found)
    }

    async fn listed(
        &mut self,
        inventory: Vec<ObjectReference>,
        unseen: &mut Vec<Node>,
    ) -> Result<Objects> {
        let mut found = Vec::new();
        for entry in inventory {
            let (kind, name) = (kind_of(&entry), entry.name.as_deref().unwrap_or_default());
            let namespace = entry.namespace.as_deref().filter(|namespace| !namespace.is_empty());
            // One instance needs only its own objects. Under a template, one list serves every instance.
            let read = match self.path.len() {
                1 => self.reader.get(kind, namespace, name).await,
                _ => (self.reader.all(kind, self.scope).await).map(|all| {
                    all.into_iter().find(|it| it.name() == name && it.namespace() == namespace)
                }),
            };
            let state = match read {
                Ok(Some(object)) => {
                    found.push(object);
                    continue;
                }
                Ok(None) => {
                    State::new(false, "Missing", "it is in the inventory, but does not exist")
                }
                Err(error) if error.is(StatusCode::FORBIDDEN) => {
                    State::new(ConditionStatus::Unknown, "Forbidden", error.to_string())
                }
                Err(error) => return Err(error),
            };
            let mut node = Node::unseen(kind, name, state);
            node.row.api_version = entry.api_version.clone().unwrap_or_default();
            node.row.namespace = namespace.map(str::to_owned);
            unseen.push(node);
        }
        Ok(found)
    }
}

fn kind_of(reference: &ObjectReference) -> Kind<'_> {
    Kind::at(
        reference.api_version.as_deref().unwrap_or_default(),
        reference.kind.as_deref().unwrap_or_default(),
    )
}

impl Node {
    fn unseen(kind: Kind<'_>, name: &str, state: State) -> Self {
        Self {
            row: Row { kind: kind.name.to_owned(), name: name.to_owned(), state, ..Row::default() },
            children: Vec::new(),
        }
    }

    fn forbidden(kind: Kind<'_>, error: &crate::error::Error) -> Self {
        Self::unseen(
            kind,
            "*",
            State::new(ConditionStatus::Unknown, "Forbidden", error.to_string()),
        )
    }

    /// That of the worst state in the branch.
    fn rank(&self) -> u8 {
        self.children.iter().map(Self::rank).fold(self.row.state.rank(), u8::min)
    }

    pub fn draw(&self) -> String {
        let mut lines = vec![Row::heading(true)];
        self.add_lines("", "", &mut lines);
        Table::default().render(&lines)
    }

    fn add_lines(&self, branch: &str, trunk: &str, lines: &mut Vec<Vec<Cell>>) {
        let Row { api_version, kind, name, .. } = &self.row;
        // Two kinds are called Cluster.
        let kind = if Kind::at(api_version, kind) == FLEET_CLUSTER {
            FLEET_CLUSTER.to_string()
        } else {
            kind.clone()
        };
        lines.push(self.row.cells(&format!("{branch}{kind}/{name}"), true));
        for (index, child) in self.children.iter().enumerate() {
            let (branch, rest) = if index + 1 == self.children.len() {
                ("└─ ", "   ")
            } else {
                ("├─ ", "│  ")
            };
            child.add_lines(&format!("{trunk}{branch}"), &format!("{trunk}{rest}"), lines);
        }
    }
}
