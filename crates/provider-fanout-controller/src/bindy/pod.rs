//! The pod of a server.

use flotilla_api_types::bindy::Sidecar;
use serde_json::{Value, json};

use super::names::{self, SERVICE_ACCOUNT};
use super::settings::Settings;
use super::volumes::Cache;
use crate::named::conf::{
    CACHE_DIR, CONFIG_DIR, DNS_PORT, KEY_DIR, NAMED_CONF, OPTIONS_FILE, RNDC_CONF, RNDC_PORT,
    SIGNING_KEY_DIR,
};

const SIDECAR_IMAGE: &str = "ghcr.io/firestoned/bindcar:v0.7.2";
const PULL_POLICY: &str = "IfNotPresent";
/// The user and the group `bind` of the official image.
const BIND_ID: u32 = 101;

pub fn api_port(sidecar: &Sidecar) -> i32 {
    sidecar.port.unwrap_or(8080)
}

pub fn spec(name: &str, settings: &Settings, our_namespace: &str) -> Value {
    let mut security = identity();
    security["fsGroup"] = BIND_ID.into();
    let sidecar =
        settings.sidecar.iter().map(|sidecar| api(sidecar, settings.key.secret(), our_namespace));
    let mut spec = json!({
        "serviceAccountName": SERVICE_ACCOUNT,
        "securityContext": security,
        "containers": std::iter::once(bind9(settings)).chain(sidecar).collect::<Value>(),
        "volumes": volumes(name, settings),
    });
    let mut pull_secrets = Vec::new();
    for secret in settings.pull_secrets.iter().map(|name| json!({"name": name})) {
        set_by_name(&mut pull_secrets, secret);
    }
    if !pull_secrets.is_empty() {
        spec["imagePullSecrets"] = pull_secrets.into();
    }
    spec
}

fn identity() -> Value {
    json!({
        "runAsNonRoot": true,
        "runAsUser": BIND_ID,
        "runAsGroup": BIND_ID,
        "seccompProfile": {"type": "RuntimeDefault"},
    })
}

fn confined() -> Value {
    let mut security = identity();
    security["allowPrivilegeEscalation"] = false.into();
    security["capabilities"] = json!({"drop": ["ALL"]});
    security
}

fn variable(name: &str, value: impl ToString) -> Value {
    json!({"name": name, "value": value.to_string()})
}

fn set_by_name(list: &mut Vec<Value>, item: Value) {
    match list.iter_mut().find(|other| other["name"] == item["name"]) {
        Some(other) => *other = item,
        None => list.push(item),
    }
}

fn file_mount(volume: &str, file: &str) -> Value {
    json!({"name": volume, "mountPath": format!("{CONFIG_DIR}/{file}"), "subPath": file})
}

fn shared_mounts() -> Vec<Value> {
    vec![
        json!({"name": "cache", "mountPath": CACHE_DIR}),
        json!({"name": "rndc-key", "mountPath": KEY_DIR, "readOnly": true}),
        file_mount("config", RNDC_CONF),
    ]
}

fn signing_keys(settings: &Settings) -> Option<&str> {
    settings.conf.policy.as_ref()?.keys_secret.as_deref()
}

fn bind9(settings: &Settings) -> Value {
    let mut mounts = vec![json!({"name": "zones", "mountPath": format!("{CONFIG_DIR}/zones")})];
    mounts.extend(shared_mounts());
    let generated = [NAMED_CONF, OPTIONS_FILE].into_iter();
    let generated =
        generated.filter(|file| settings.user_files.iter().all(|user| user.file != *file));
    mounts.extend(generated.map(|file| file_mount("config", file)));
    mounts.extend(settings.user_files.iter().map(|user| file_mount(user.volume, user.file)));
    mounts.extend(
        signing_keys(settings)
            .map(|_| json!({"name": "dnssec-keys", "mountPath": SIGNING_KEY_DIR})),
    );
    mounts.extend(settings.mounts.iter().map(|mount| json!(mount)));

    let port =
        |name, port, protocol| json!({"name": name, "containerPort": port, "protocol": protocol});
    let probe = |delay: u32, period: u32, timeout: u32| {
        json!({
            "tcpSocket": {"port": DNS_PORT},
            "initialDelaySeconds": delay,
            "periodSeconds": period,
            "timeoutSeconds": timeout,
        })
    };
    json!({
        "name": "bind9",
        "image": settings.image,
        "imagePullPolicy": settings.pull_policy.as_deref().unwrap_or(PULL_POLICY),
        "command": ["named"],
        "args": ["-c", format!("{CONFIG_DIR}/{NAMED_CONF}"), "-g"],
        "env": [variable("TZ", "UTC"), variable("MALLOC_CONF", "dirty_decay_ms:0,muzzy_decay_ms:0")],
        "ports": [port("dns-tcp", DNS_PORT, "TCP"), port("dns-udp", DNS_PORT, "UDP"), port("rndc", RNDC_PORT, "TCP")],
        "livenessProbe": probe(30, 10, 5),
        "readinessProbe": probe(10, 5, 3),
        "securityContext": confined(),
        "volumeMounts": mounts,
    })
}

fn api(sidecar: &Sidecar, key_secret: &str, our_namespace: &str) -> Value {
    let from_key = |name, key| json!({"name": name, "valueFrom": {"secretKeyRef": {"name": key_secret, "key": key, "optional": true}}});
    let mut env = vec![
        variable("BIND_ZONE_DIR", CACHE_DIR),
        variable("API_PORT", api_port(sidecar)),
        variable("RUST_LOG", sidecar.log_level.as_deref().unwrap_or("info")),
        variable(
            "BIND_ALLOWED_SERVICE_ACCOUNTS",
            format!("system:serviceaccount:{our_namespace}:bindy"),
        ),
        variable("BIND_TOKEN_AUDIENCES", "bindcar"),
        variable("TMPDIR", "/tmp"),
        variable("NSUPDATE_PORT", DNS_PORT),
        from_key("RNDC_SECRET", "secret"),
        from_key("RNDC_ALGORITHM", "algorithm"),
    ];
    for given in sidecar.env_vars.iter().flatten() {
        set_by_name(&mut env, json!(given));
    }
    let mut mounts = shared_mounts();
    mounts.push(json!({"name": "tmp", "mountPath": "/tmp"}));
    let mut container = json!({
        "name": "api",
        "image": sidecar.image.as_deref().unwrap_or(SIDECAR_IMAGE),
        "imagePullPolicy": sidecar.image_pull_policy.as_deref().unwrap_or(PULL_POLICY),
        "env": env,
        "ports": [{"name": "http", "containerPort": api_port(sidecar), "protocol": "TCP"}],
        "securityContext": confined(),
        "volumeMounts": mounts,
    });
    container["securityContext"]["readOnlyRootFilesystem"] = true.into();
    if let Some(resources) = &sidecar.resources {
        container["resources"] = json!(resources);
    }
    container
}

fn of_secret(volume: &str, secret: &str) -> Value {
    json!({"name": volume, "secret": {"secretName": secret}})
}

fn cache_on(claim: &str) -> Value {
    json!({"name": "cache", "persistentVolumeClaim": {"claimName": claim}})
}

fn volumes(name: &str, settings: &Settings) -> Vec<Value> {
    let of_map = |volume: &str, map: &str| json!({"name": volume, "configMap": {"name": map}});
    let mut volumes = vec![
        json!({"name": "zones", "emptyDir": {}}),
        match &settings.cache {
            Cache::EmptyDir(settings) => json!({"name": "cache", "emptyDir": settings}),
            Cache::Claim { name, .. } => cache_on(name),
        },
        of_secret("rndc-key", settings.key.secret()),
        of_map("config", &names::config_map(name)),
    ];
    volumes.extend(
        settings.sidecar.iter().map(|_| json!({"name": "tmp", "emptyDir": {"medium": "Memory"}})),
    );
    volumes.extend(settings.user_files.iter().map(|user| of_map(user.volume, &user.config_map)));
    volumes.extend(added_volumes(settings));
    volumes
}

fn added_volumes(settings: &Settings) -> impl Iterator<Item = Value> {
    let keys = signing_keys(settings).map(|secret| of_secret("dnssec-keys", secret));
    keys.into_iter().chain(settings.volumes.iter().map(|volume| json!(volume)))
}

/// The volumes whose sources the user has to supply, and that the controller does not read.
pub fn supplied_volumes(settings: &Settings) -> Vec<Value> {
    let mut volumes: Vec<_> = added_volumes(settings).collect();
    if let Cache::Claim { name, spec: None } = &settings.cache {
        volumes.push(cache_on(name));
    }
    volumes
}

/// The volumes of a Deployment's pods.
pub fn volumes_of(deployment: &Value) -> impl Iterator<Item = &Value> {
    deployment["spec"]["template"]["spec"]["volumes"].as_array().into_iter().flatten()
}

/// The source of a volume and the name of the object behind it, if that is of this kind.
pub fn source_of<'a>(volume: &'a Value, kind: &str) -> Option<(&'a Value, &'a str)> {
    let (source, name) = match kind {
        "ConfigMap" => ("configMap", "name"),
        "Secret" => ("secret", "secretName"),
        "PersistentVolumeClaim" => ("persistentVolumeClaim", "claimName"),
        _ => return None,
    };
    Some((&volume[source], volume[source][name].as_str()?))
}

/// The names of the objects of one kind that a Deployment's pods mount.
pub fn mounted<'a>(deployment: &'a Value, kind: &'a str) -> impl Iterator<Item = &'a str> {
    let projected =
        |volume: &'a Value| volume["projected"]["sources"].as_array().into_iter().flatten();
    let sources = volumes_of(deployment)
        .flat_map(move |volume| [volume].into_iter().chain(projected(volume)));
    sources.filter_map(move |source| Some(source_of(source, kind)?.1))
}
