//! Finds the programs that tests run, and installs those that are missing.
//!
//! The order is `KUBEBUILDER_ASSETS`, `PATH`, then the cache: `TEST_KIT_CACHE`, or `flotilla` in the user's cache
//! folder. Nothing needs root.

mod conda;
mod debian;

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};
use parking_lot::Mutex;

pub use self::conda::fetch_micromamba;

/// A program that is not ours.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tool {
    /// `etcd`
    Etcd,
    /// `kube-apiserver`
    ApiServer,
    /// `kube-controller-manager`
    ControllerManager,
    /// `kubectl`
    Kubectl,
    /// `helm`
    Helm,
    /// `cargo-deny`
    CargoDeny,
    /// BIND's `named`
    Named,
    /// BIND's `named-checkconf`
    NamedCheckconf,
    /// BIND's `rndc`
    Rndc,
    /// BIND's `dig`
    Dig,
    /// BIND's `nsupdate`
    Nsupdate,
    /// Prometheus's `promtool`
    Promtool,
}

/// Packages that are installed together, into one folder of the cache.
struct Bundle {
    folder: &'static str,
    packages: &'static [&'static str],
    install: fn(&Bundle, &Path) -> anyhow::Result<()>,
}

const KUBERNETES: Bundle = Bundle {
    folder: "kubernetes-1.34.3",
    packages: &["kubernetes-server=1.34.3", "kubernetes-client=1.34.3", "etcd", "kubernetes-helm"],
    install: conda::install,
};
const CARGO_DENY: Bundle =
    Bundle { folder: "cargo-deny", packages: &["cargo-deny"], install: conda::install };
const BIND: Bundle = Bundle {
    folder: "bind",
    packages: &["bind9", "bind9-utils", "bind9-dnsutils"],
    install: debian::install,
};
const PROMETHEUS: Bundle =
    Bundle { folder: "prometheus", packages: &["prometheus"], install: debian::install };

/// The arguments that print a program's version, and the oldest major and minor that will do.
type Minimum = (&'static [&'static str], (u32, u32));

impl Tool {
    /// Every tool that some test runs.
    pub const FOR_TESTS: [Self; 11] = [
        Self::Etcd,
        Self::ApiServer,
        Self::ControllerManager,
        Self::Kubectl,
        Self::Helm,
        Self::Named,
        Self::NamedCheckconf,
        Self::Rndc,
        Self::Dig,
        Self::Nsupdate,
        Self::Promtool,
    ];

    fn spec(self) -> (&'static str, Bundle, Option<Minimum>) {
        match self {
            Self::Etcd => ("etcd", KUBERNETES, Some((&["--version"], (3, 4)))),
            Self::ApiServer => ("kube-apiserver", KUBERNETES, Some((&["--version"], (1, 33)))),
            Self::ControllerManager => {
                ("kube-controller-manager", KUBERNETES, Some((&["--version"], (1, 33))))
            }
            Self::Kubectl => ("kubectl", KUBERNETES, Some((&["version", "--client"], (1, 33)))),
            Self::Helm => ("helm", KUBERNETES, Some((&["version", "--short"], (3, 14)))),
            Self::CargoDeny => ("cargo-deny", CARGO_DENY, Some((&["--version"], (0, 18)))),
            Self::Named => ("named", BIND, Some((&["-v"], (9, 18)))),
            Self::NamedCheckconf => ("named-checkconf", BIND, None),
            Self::Rndc => ("rndc", BIND, None),
            Self::Dig => ("dig", BIND, None),
            Self::Nsupdate => ("nsupdate", BIND, None),
            Self::Promtool => ("promtool", PROMETHEUS, None),
        }
    }

    /// Its path, after installing it if need be. The error gives the remedy.
    pub fn locate(self) -> anyhow::Result<PathBuf> {
        static FOUND: Mutex<BTreeMap<Tool, PathBuf>> = Mutex::new(BTreeMap::new());
        let mut found = FOUND.lock();
        if let Some(path) = found.get(&self) {
            return Ok(path.clone());
        }
        let (name, bundle, minimum) = self.spec();
        let assets =
            std::env::var_os("KUBEBUILDER_ASSETS").map(|folder| Path::new(&folder).join(name));
        let recent = |path: &PathBuf| {
            minimum.is_none_or(|(args, oldest)| version(path, args) >= Some(oldest))
        };
        let path = match assets.filter(|path| is_program(path)).or_else(|| on_path(name).find(recent)) {
            Some(path) => path,
            None => cached(name, &bundle).with_context(|| {
                format!("cannot get {name}: install it yourself, and put it on PATH or in KUBEBUILDER_ASSETS")
            })?,
        };
        found.insert(self, path.clone());
        Ok(path)
    }

    /// [`Tool::locate`], for tests.
    #[track_caller]
    pub fn path(self) -> PathBuf {
        self.locate().unwrap_or_else(|error| panic!("{error:#}"))
    }

    /// A command that runs it.
    #[track_caller]
    pub fn command(self) -> Command {
        Command::new(self.path())
    }
}

fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

/// Each program of this name on `PATH`, and in `/usr/sbin`, which only root's `PATH` has.
fn on_path(name: &str) -> impl Iterator<Item = PathBuf> {
    let mut folders: Vec<PathBuf> =
        std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect();
    folders.push("/usr/sbin".into());
    folders.into_iter().map(move |folder| folder.join(name)).filter(|path| is_program(path))
}

fn version(program: &Path, args: &[&str]) -> Option<(u32, u32)> {
    let output = Command::new(program).args(args).output().ok()?;
    String::from_utf8_lossy(&output.stdout)
        .split(|c: char| !c.is_ascii_digit() && c != '.')
        .find_map(|word| {
            let mut numbers = word.split('.').map(str::parse);
            Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
        })
}

fn cache() -> anyhow::Result<PathBuf> {
    let variable =
        |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let user = || variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    let folder = variable("TEST_KIT_CACHE").or_else(|| Some(user()?.join("flotilla")));
    Ok(std::path::absolute(folder.context("neither TEST_KIT_CACHE nor HOME is set")?)?)
}

/// The program `name` of `bundle` in the cache. A marker that is written last tells a whole install from a cut one.
fn cached(name: &str, bundle: &Bundle) -> anyhow::Result<PathBuf> {
    let cache = cache()?;
    let folder = cache.join(bundle.folder);
    let (program, marker) = (folder.join("bin").join(name), folder.join(".installed"));
    let installed = || marker.exists() && is_program(&program);
    if installed() {
        return Ok(program);
    }
    std::fs::create_dir_all(&cache).with_context(|| format!("create {}", cache.display()))?;
    let lock = File::create(cache.join(".lock"))
        .with_context(|| format!("write in {}", cache.display()))?;
    if lock.try_lock().is_err() {
        progress("Waiting for another process that is installing tools");
        lock.lock()?;
    }
    if !installed() {
        progress(&format!("Installing {} into {}", bundle.packages.join(" "), folder.display()));
        if folder.exists() {
            std::fs::remove_dir_all(&folder)?;
        }
        (bundle.install)(bundle, &folder)?;
        ensure!(is_program(&program), "the packages hold no {name}");
        File::create(marker)?;
    }
    Ok(program)
}

/// Goes past the test runner's capture, since an install can take minutes.
fn progress(line: &str) {
    use std::io::Write;
    let _ = writeln!(std::io::stderr(), "{line}");
}

/// Runs an installer, with all of its output on standard error.
fn run(command: &mut Command) -> anyhow::Result<()> {
    let name = command.get_program().to_string_lossy().into_owned();
    let status = command.stdin(Stdio::null()).stdout(std::io::stderr()).status();
    let status = status.with_context(|| format!("run {name}"))?;
    ensure!(status.success(), "{name} ended with {status}");
    Ok(())
}

/// Writes an executable file, which appears whole or not at all.
fn write_program(path: &Path, content: &[u8]) -> anyhow::Result<()> {
    let partial = path.with_extension("partial");
    std::fs::write(&partial, content).with_context(|| format!("write {}", partial.display()))?;
    std::fs::set_permissions(&partial, std::fs::Permissions::from_mode(0o755))?;
    Ok(std::fs::rename(partial, path)?)
}
