//! Refuses a description whose manifests would be unsafe or would not install.

use std::collections::HashMap;

use anyhow::{Result, bail, ensure};
use flotilla_api_types::install::Install;

use super::objects::crd_name;

/// Client-side apply copies an object into an annotation, and all annotations together may hold 256 KiB.
/// The rest is left for the labels and annotations that are added on the way.
const CRD_LIMIT: usize = 255 * 1024;

/// Checks one controller.
pub fn install(install: &Install) -> Result<()> {
    for (field, value) in [("namespace", &install.namespace), ("deployment", &install.deployment)] {
        ensure!(!value.is_empty(), "its install names no {field}");
    }
    let aggregated = install.aggregated.iter().flat_map(|aggregated| &aggregated.default_rules);
    for rule in install.cluster_rules.iter().chain(&install.namespace_rules).chain(aggregated) {
        let mut words = rule.verbs.iter().chain(rule.api_groups.iter().flatten());
        ensure!(
            words.all(|word| word != "*"),
            "wildcard verb or API group in {}",
            serde_json::to_string(rule)?
        );
    }
    for crd in &install.crds {
        // kubectl writes each of these as a six-byte escape.
        let json = serde_json::to_string(crd)?;
        let size = json.len() + 5 * json.matches(['<', '>', '&']).count();
        ensure!(
            size <= CRD_LIMIT,
            "{} takes {size} bytes, and `kubectl apply` allows {CRD_LIMIT}",
            crd_name(crd)
        );
    }
    Ok(())
}

/// Checks that removing one controller cannot take anything from another.
pub fn apart(installs: &[Install]) -> Result<()> {
    let mut holders = HashMap::new();
    for install in installs {
        let crds = install.crds.iter().map(|crd| format!("the CRD {}", crd_name(crd)));
        for thing in crds.chain([format!("the namespace {}", install.namespace)]) {
            if let Some(other) = holders.insert(thing.clone(), &install.name) {
                bail!("{other} and {} both install {thing}", install.name);
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use flotilla_api_types::install::{READ, rule};
    use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;

    use super::*;

    fn sound(name: &str) -> Install {
        Install {
            name: name.into(),
            namespace: "ns".into(),
            deployment: name.into(),
            ..Install::default()
        }
    }

    #[test]
    fn only_resources_may_be_wildcards() {
        let with = |rule| install(&Install { cluster_rules: vec![rule], ..sound("a") });
        assert!(with(rule("example.com", &["*"], READ)).is_ok());
        assert!(with(rule("*", &["pods"], READ)).is_err());
        assert!(with(rule("", &["pods"], &["*"])).is_err());
    }

    #[test]
    fn a_crd_must_fit_in_an_annotation() {
        let mut crd = CustomResourceDefinition::default();
        crd.spec.group = "<".repeat(50_000);
        let error = install(&Install { crds: vec![crd], ..sound("a") }).unwrap_err();
        assert!(error.to_string().contains("`kubectl apply` allows"), "{error}");
    }

    #[test]
    fn controllers_share_no_namespace() {
        let error = apart(&[sound("a"), sound("b")]).unwrap_err();
        assert_eq!(error.to_string(), "a and b both install the namespace ns");
    }
}
