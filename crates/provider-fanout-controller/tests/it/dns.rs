//! The real BIND on what the controller makes.

use flotilla_test_kit::stand_ins::kubelet::{Node, mark_ready};
use flotilla_test_kit::{Manifest, assert_superset, eventually, id_of, upstream};

use crate::*;

const UPDATES: &str = "allow-update { key \"bindy-operator\"; };";

#[test]
fn the_example_serves_a_zone_that_outlasts_a_restart() {
    let (plane, mut controller) = start();
    plane.apply_example(&format!("{NAME}/dns.yaml"));
    plane.wait_reason(INSTANCE, "dns-team/ns1", "Ready", "NotReady");
    let node = Node::default();
    let named = node.run(&plane, "dns-team/ns1");
    named.add_zone("example.test", UPDATES);
    assert_has(
        &named.update("example.test", "evil.example.test 60 A 192.0.2.66", false).unwrap_err(),
        "REFUSED",
    );
    named.update("example.test", "www.example.test 60 A 192.0.2.7", true).unwrap();
    assert_eq!(named.dig("www.example.test", "A"), "192.0.2.7");
    assert_has(&named.dig("example.test", "AXFR"), "Transfer failed");

    mark_ready(&plane, "dns-team/ns1", 1);
    assert_eq!(ready_message(&plane, INSTANCE, "dns-team/ns1", "AllReady"), "All 1 pods are ready");
    assert_eq!(
        ready_message(&plane, PROVIDER, "shared-dns", "AllReady"),
        "All 1 instances are ready"
    );
    assert_restart_writes_nothing(&mut controller);

    let template = |deployment: &Value| deployment["spec"]["template"].clone();
    let before = template(&plane.object("Deployment", "dns-team/ns1"));
    let spec = json!({"acls": {"peers": ["127.0.0.0/8"]}, "primary": {"allowTransfer": ["peers"]}});
    plane.patch(PROVIDER, "shared-dns", json!({"spec": spec}));
    plane.wait("Deployment", "dns-team/ns1", "a restart", |deployment| {
        template(deployment) != before
    });
    named.stop();
    assert_has(&node.run(&plane, "dns-team/ns1").dig("example.test", "AXFR"), "192.0.2.7");
}

#[test]
fn zones_are_signed_under_a_users_own_key_and_files() {
    let (plane, _controller) = start();
    let key = "key \"ops.example\" { algorithm hmac-sha512; secret \"c2VjcmV0LW9mLW9wcw==\"; };";
    let secret =
        plane.apply(object("v1", "Secret", "a/ops", json!({"stringData": {"rndc.key": key}})));
    let zones = "zone \"blocked.test\" { type forward; forwarders { }; };";
    plane.apply(object("v1", "ConfigMap", "a/zones", json!({"data": {"named.conf.zones": zones}})));
    let signing = json!({"enabled": true, "nsec3": true, "zskLifetime": "3m", "kskLifetime": "1y"});
    let spec = json!({
        "rndcSecretRef": {"name": "ops"},
        "configMapRefs": {"namedConfZones": "zones"},
        "config": {"dnssec": {"signing": signing, "validation": true}},
    });
    plane.apply(instance("a/dns", "", spec));
    plane.wait_reason(INSTANCE, "a/dns", "Ready", "NotReady");

    let named = Node::default().run(&plane, "a/dns");
    for part in ["dnssec-validation auto;", "zone \"blocked.test\"", "keys { \"ops.example\"; }"] {
        assert_has(&named.config(), part);
    }
    named.add_zone(
        "signed.test",
        "dnssec-policy \"bindy-default\"; allow-update { key \"ops.example\"; };",
    );
    eventually("the zone to be signed", || {
        let keys = named.dig("signed.test", "DNSKEY");
        if keys.contains("257 3 13") && keys.contains("256 3 13") { Ok(()) } else { Err(keys) }
    });
    assert!(plane.get("Secret", "a/dns-rndc-key").is_none());
    assert_untouched(&plane, &secret);
}

#[test]
fn the_crds_are_supersets_of_upstreams() {
    assert_superset(NAME);
}

#[test]
fn upstreams_samples_install_and_load() {
    let samples = [
        (&["cluster-bind9-provider"][..], 3),
        (&["complete-setup"], 3),
        (&["bind9-cluster-custom-service", "bind9-instance"], 2),
    ];
    let Some(folder) = upstream::path("bindy/samples") else { return };
    assert_eq!(
        folder.read_dir().unwrap().count(),
        samples.iter().map(|(files, _)| files.len()).sum::<usize>()
    );
    let (plane, mut controller) = start();
    for (files, servers) in samples {
        let texts =
            files.iter().map(|file| upstream::read(&format!("bindy/samples/{file}.yaml")).unwrap());
        let mut objects: Vec<Value> = texts.flat_map(|text| text.objects()).collect();
        objects.retain(|object| {
            [PROVIDER, CLUSTER, INSTANCE].iter().any(|kind| object["kind"] == *kind)
        });
        // One sample has a field that its own CRD lacks, which a create drops and an apply refuses.
        plane.create(&objects);
        for deployment in plane.wait_count("Deployment", servers) {
            plane.wait_reason(INSTANCE, &id_of(&deployment), "Ready", "NotReady");
            Node::default().run(&plane, &id_of(&deployment)).add_zone("example.test", UPDATES);
        }
        assert_restart_writes_nothing(&mut controller);
        for object in objects.iter().rev() {
            plane.delete(object["kind"].as_str().unwrap(), &id_of(object));
            plane.wait_gone(object["kind"].as_str().unwrap(), &id_of(object));
        }
        assert!(plane.list("Deployment").is_empty());
    }
}
