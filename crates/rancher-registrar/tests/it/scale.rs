//! What many Clusters cost.

use flotilla_api_types::rancher::MARK_LABEL;

use super::*;

const SIZE: usize = 40;

#[test]
fn clusters_share_listings_and_cost_nothing_once_settled() {
    let setup = Setup::new(json!({"allowReimport": true, "syncPeriodSeconds": 600}));
    setup.rancher.tune(|behaviour| behaviour.connects_on_download = true);
    let ids: Vec<Value> = (0..SIZE).map(|n| format!("default/c{n}").into()).collect();
    setup.plane.each(&ids, &|id| drop(setup.cluster(id.as_str().expect("an ID"), json!({}))));
    let controller = setup.launch().start();
    until("every entry", || setup.rancher.entries().len() == SIZE);
    let listings = setup.rancher.count(Call::List);
    assert!(listings < SIZE / 2, "{listings} listings");
    setup.edit_server(json!({"syncPeriodSeconds": 1}));
    until("all to connect", || {
        controller.metrics().sum("flotilla_objects", &[("kind", REGISTRATION), ("ready", "True")])
            == SIZE as f64
    });
    controller.settle();
    assert_eq!([Call::Login, Call::Create].map(|call| setup.rancher.count(call)), [1, SIZE]);
    let writes = controller.requests().writes();
    // The RancherServer's status is written twice.
    assert!(writes.len() <= 9 * SIZE + 2, "{:?}", writes.by_resource());

    let (calls, requests) =
        (setup.rancher.calls().len(), setup.plane.requests_by("workload").len());
    assert!(controller.requests_during(|| setup.await_calls(Call::List, 2)).work().is_empty());
    assert!(setup.rancher.calls()[calls..].iter().all(|call| *call == Call::List));
    assert_eq!(setup.plane.requests_by("workload").len(), requests);
}

#[test]
fn a_label_costs_no_listing_and_reaches_no_entry_that_has_lost_the_mark() {
    let setup = Setup::new(json!({"copyLabels": ["env"]}));
    let (controller, id) = (setup.launch().start(), "default/a");
    let entry = setup.connected(id, json!({})).id;
    setup.edit_server(json!({"syncPeriodSeconds": 600}));
    setup.plane.wait(SERVER, "main", "the long period", |server| {
        server["status"]["observedGeneration"] == server["metadata"]["generation"]
    });
    controller.settle();
    let copied = || setup.rancher.entry(&entry).and_then(|it| it.labels.get("env").cloned());

    let before = setup.rancher.calls().len();
    setup.edit_cluster(id, json!({"labels": {"env": "prod"}}));
    until("the label", || copied().is_some());
    controller.settle();
    assert_eq!(setup.rancher.calls()[before..], [Call::Get, Call::Update]);

    setup.rancher.edit(&entry, |it| drop(it.labels.insert(MARK_LABEL.into(), "another".into())));
    setup.edit_cluster(id, json!({"labels": {"env": "dev"}}));
    setup.reason(id, "RemovedInRancher");
    assert_eq!((copied(), setup.rancher.count(Call::Update)), (Some("prod".into()), 1));
}

#[test]
fn a_shard_takes_over_a_cluster_that_it_had_left_out() {
    let setup = Setup::new(json!({"allowReimport": true, "copyLabels": ["shard"]}));
    let id = "default/a";
    let first = setup.launch().arg("--watch-label-selector=shard=1").start();
    let entry = setup.connected(id, json!({"labels": {"shard": "1"}})).id;
    first.settle();
    first.terminate();
    let registration = setup.plane.object(REGISTRATION, id);
    let second = setup.launch().arg("--watch-label-selector=shard=2").start();
    let moved = second.requests_during(|| {
        setup.edit_cluster(id, json!({"labels": {"shard": "2"}}));
        until("the label", || {
            setup.rancher.entry(&entry).is_some_and(|it| it.labels["shard"] == "2")
        });
    });
    let fetched = moved.only(|request| request.verb == "list" && request.name == "a");
    assert_eq!(fetched.count("list", "rancherregistrations"), 1, "{moved}");
    assert_eq!(moved.count("list", "clusters"), 0, "{moved}");
    assert_eq!(setup.rancher.count(Call::Create), 1);
    assert_eq!(
        setup.plane.object(REGISTRATION, id)["metadata"]["uid"],
        registration["metadata"]["uid"]
    );
}
