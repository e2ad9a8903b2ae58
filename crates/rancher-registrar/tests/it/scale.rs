//! What many Clusters cost.

use super::*;

const SIZE: usize = 40;

#[test]
fn clusters_share_listings_and_cost_nothing_once_settled() {
    let world = World::new(json!({"allowReimport": true, "syncPeriodSeconds": 600}));
    world.rancher.tune(|habits| habits.connects_on_download = true);
    let ids: Vec<Value> = (0..SIZE).map(|n| format!("default/c{n}").into()).collect();
    world.plane.each(&ids, &|id| drop(world.cluster(id.as_str().expect("an ID"), json!({}))));
    let controller = world.launch().start();
    until("every entry", || world.rancher.entries().len() == SIZE);
    let listings = world.rancher.count(Call::List);
    assert!(listings < SIZE / 2, "{listings} listings");
    world.edit_server(json!({"syncPeriodSeconds": 1}));
    until("all to connect", || {
        controller.metrics().sum("flotilla_objects", &[("kind", REGISTRATION), ("ready", "True")])
            == SIZE as f64
    });
    controller.settle();
    assert_eq!([Call::Login, Call::Create].map(|call| world.rancher.count(call)), [1, SIZE]);
    let writes = controller.requests().writes();
    assert!(writes.len() <= 9 * SIZE, "{:?}", writes.by_resource());

    let (calls, visits) = (world.rancher.calls().len(), world.plane.requests_by("workload").len());
    assert!(controller.requests_during(|| world.await_calls(Call::List, 2)).work().is_empty());
    assert!(world.rancher.calls()[calls..].iter().all(|call| *call == Call::List));
    assert_eq!(world.plane.requests_by("workload").len(), visits);
}
