//! Other projects' CRDs and samples, read in place from `../shared/upstream` where that folder exists.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::sync::LazyLock;

use serde_json::Value;

use crate::workspace;

fn root() -> Option<PathBuf> {
    let beside = || workspace::root().join("../shared/upstream");
    Some(std::env::var_os("TEST_KIT_UPSTREAM").map_or_else(beside, PathBuf::from))
        .filter(|folder| folder.is_dir())
}

/// A file or folder of upstream's. Where there is no upstream folder, says so past the test runner's capture.
#[track_caller]
pub fn path(relative: &str) -> Option<PathBuf> {
    let Some(root) = root() else {
        let test = std::thread::current().name().unwrap_or("a check").to_owned();
        let _ = writeln!(
            std::io::stderr(),
            "NOT CHECKED: {test} needs ../shared/upstream/{relative}, which is absent"
        );
        return None;
    };
    let path = root.join(relative);
    assert!(path.exists(), "{} does not exist", path.display());
    Some(path)
}

/// The text of one of upstream's files; see [`path`].
#[track_caller]
pub fn read(relative: &str) -> Option<String> {
    Some(workspace::read(path(relative)?))
}

/// The file with upstream's newest CRD of this name, such as `clusters.fleet.cattle.io`.
pub fn crd_file(name: &str) -> Option<PathBuf> {
    static FILES: LazyLock<BTreeMap<String, PathBuf>> = LazyLock::new(|| {
        let projects = root()
            .into_iter()
            .flat_map(std::fs::read_dir)
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        let current = projects.filter(|project| !project.ends_with("capi-v1beta1"));
        let files = current
            .flat_map(|project| [project.join("crds"), project])
            .flat_map(workspace::manifests);
        files.filter_map(|file| Some((crd_name(&workspace::read(&file))?, file))).collect()
    });
    FILES.get(name).cloned()
}

/// Upstream's CRD of this name.
pub fn crd(name: &str) -> Option<Value> {
    crate::Manifest::objects(workspace::read(crd_file(name)?).as_str()).pop()
}

/// The name in a CRD's YAML. Some are a megabyte long, so this reads lines and leaves parsing to the API server.
pub(crate) fn crd_name(yaml: &str) -> Option<String> {
    yaml.lines().find(|line| *line == "kind: CustomResourceDefinition")?;
    let metadata = yaml.lines().skip_while(|line| *line != "metadata:");
    metadata
        .filter_map(|line| line.strip_prefix("  name: "))
        .map(|name| name.trim_matches('"').to_owned())
        .next()
}
