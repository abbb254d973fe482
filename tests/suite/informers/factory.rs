//! The discovering factory.

use kcp_kube::testing::{Crd, Fault, Verb};
use kcp_kube::{ErrorKind, Factory, Source};
use serde_json::json;
use tokio::time::sleep;

use crate::informers::kit::*;
use crate::informers::replay::Replay;

pub(crate) fn resources(factory: &Factory) -> Vec<String> {
    sorted(Vec::from_iter(
        factory
            .informers()
            .iter()
            .map(|informer| informer.resource().to_string()),
    ))
}

fn crd(plural: &str, group: &str) -> Crd {
    Crd::new(group, plural, &plural.to_uppercase())
}

fn sources(rig: &Rig) -> [Source; 2] {
    [Source::wildcard(), Source::workspace(rig.one.cluster())]
}

#[tokio::test(start_paused = true)]
async fn one_informer_per_resource_starts_and_stops_without_disturbing_the_others() {
    for index in 0..2 {
        let rig = Rig::without_widgets().await;
        let client = rig
            .client()
            .with_source(sources(&rig)[index].clone())
            .unwrap();
        let factory = client.factory().start().unwrap();
        let status = factory.settled().await;
        assert!(status.state().is_synced() && status.problems().is_empty());
        assert!(
            status
                .informers()
                .all(|(_, status)| status.state().is_synced())
        );
        assert!(resources(&factory).contains(&"configmaps".to_owned()));
        let mut replay = Replay::new(factory.subscribe());
        assert_eq!(replay.drain().last().unwrap(), "synced");
        sleep(seconds(1000)).await;
        rig.kcp.clear_requests();

        rig.one.install(widgets().versions(["v1", "v2"])).unwrap();
        rig.two.install(widgets().versions(["v3"])).unwrap();
        add(&rig.one, "a");
        let has_widgets = || resources(&factory).contains(&WIDGETS.to_owned());
        within(seconds(3), "the informer", has_widgets).await;
        let informer = factory.informer(&WIDGETS.parse().unwrap()).unwrap();
        rig.converge(&informer).await;
        assert!(factory.get(&informer.store().list()[0].key()).is_some());
        let _shared = client.informer(WIDGETS).start().unwrap().synced().await;
        assert_eq!(rig.kcp.open_watches_of(WIDGETS), 1);
        drop(informer);

        rig.one.uninstall(widgets()).unwrap();
        rig.two.uninstall(widgets()).unwrap();
        within(seconds(5), "its end", || !has_widgets()).await;
        let mut events = replay.drain();
        events.retain(|event| !event.ends_with(WIDGETS));
        assert_eq!(events, ["added a", "deleted a"]);
        for request in rig.kcp.requests() {
            let is_list = request.verb == Verb::List || request.query.contains("sendInitialEvents");
            assert!(
                !(is_list && request.path.ends_with("/configmaps")),
                "{request}"
            );
        }
        rig.kcp.clear_requests();
        sleep(seconds(100)).await;
        assert_eq!(rig.lists(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn patterns_verbs_and_object_filters_choose_what_is_watched() {
    let rig = Rig::start().await;
    rig.one.install(crd("gadgets", "example.io")).unwrap();
    rig.one.install(crd("things", "other.io")).unwrap();
    add(&rig.one, "plain");
    add(&rig.one, "marked");
    label(&rig.one, "marked", json!({"mark": "yes"}));
    for source in sources(&rig) {
        let client = rig.client().with_source(source).unwrap();
        let chosen = client.factory().include("*.example.io").include("secrets");
        let chosen = chosen
            .exclude("gadgets.example.io")
            .verbs(["delete"])
            .labels("mark")
            .start()
            .unwrap();
        let elsewhere = client
            .factory()
            .include(WIDGETS)
            .namespace("elsewhere")
            .start()
            .unwrap();
        let none = client.factory().verbs(["impersonate"]).start().unwrap();
        for factory in [&chosen, &elsewhere, &none] {
            factory.settled().await;
        }
        assert_eq!(resources(&chosen), ["secrets", WIDGETS]);
        assert_eq!(
            Replay::new(chosen.subscribe()).drain(),
            ["added marked", "synced"]
        );
        assert_eq!(Replay::new(elsewhere.subscribe()).drain(), ["synced"]);
        assert_eq!(resources(&none), NOTHING);
        assert_eq!(
            client.factory().include("a/b").start().unwrap_err().kind(),
            ErrorKind::InvalidInput
        );
    }
}

#[tokio::test(start_paused = true)]
async fn one_tenant_cannot_use_up_the_informers_and_the_rest_is_reported() {
    let rig = Rig::without_widgets().await;
    for plural in ["aas", "bbs", "ccs"] {
        rig.one.install(crd(plural, "example.io")).unwrap();
    }
    let factory = rig
        .client()
        .factory()
        .include("*.example.io")
        .max_informers(2)
        .start()
        .unwrap();
    let left_out = || {
        Vec::from_iter(
            factory
                .status()
                .left_out()
                .iter()
                .map(|left| left.plural().to_owned()),
        )
    };
    factory.settled().await;
    assert_eq!(left_out(), ["ccs"]);

    rig.two.install(widgets()).unwrap();
    until("room for the other tenant", || left_out() == ["bbs", "ccs"]).await;
    assert_eq!(resources(&factory), ["aas.example.io", WIDGETS]);
    rig.one.uninstall(crd("aas", "example.io")).unwrap();
    until("the next in line", || left_out() == ["ccs"]).await;
    assert_eq!(resources(&factory), ["bbs.example.io", WIDGETS]);
}

#[tokio::test(start_paused = true)]
async fn only_so_many_informers_list_at_once() {
    let rig = Rig::start().await;
    let slow = rig
        .kcp
        .inject(Fault::delay(seconds(10)).on_verb(Verb::List).on_group(""));
    let client = rig.client_with(paged().concurrent_lists(2));
    let factory = client.factory().include("*.").start().unwrap();
    for lists in [2, 4, 6] {
        sleep(seconds(5)).await;
        assert_eq!(
            (slow.fired(), factory.status().has_settled()),
            (lists, false)
        );
        sleep(seconds(5)).await;
    }
    assert_eq!(factory.settled().await.informers().count(), 6);
}

#[tokio::test(start_paused = true)]
async fn a_broken_forbidden_or_hanging_group_is_reported_and_holds_up_no_other() {
    let rig = Rig::start().await;
    add(&rig.one, "a");
    for group in ["broken.io", "hanging.io", "secret.io"] {
        rig.one.install(crd("things", group)).unwrap();
    }
    rig.kcp.inject(Fault::broken_discovery("broken.io", 503));
    rig.kcp.inject(Fault::hang().on_group("hanging.io"));
    rig.kcp
        .inject(Fault::status(403).on_resource("things.secret.io"));
    let client = rig
        .client()
        .with_source(Source::workspace(rig.one.cluster()))
        .unwrap();
    let factory = client.factory().start().unwrap();
    let widgets = || factory.informer(&WIDGETS.parse().unwrap());
    within(seconds(1), "widgets", || {
        widgets().is_some_and(|w| w.store().len() == 1)
    })
    .await;

    let status = factory.settled().await;
    let problems = format!("{:?}", status.problems());
    assert!(
        problems.contains("broken.io") && problems.contains("hanging.io"),
        "{problems}"
    );
    let failing = status
        .informers()
        .filter_map(|(resource, status)| Some((resource.group(), status.state().error()?.kind())));
    assert_eq!(
        Vec::from_iter(failing),
        [("secret.io", ErrorKind::Forbidden)]
    );

    rig.kcp.clear_faults();
    rig.kcp.inject(Fault::broken_discovery("example.io", 503));
    until("the healed groups", || {
        let status = factory.status();
        let synced = status.informers().filter(|(resource, status)| {
            resource.plural() == "things" && status.state().is_synced()
        });
        synced.count() == 3 && status.problems().len() == 1
    })
    .await;
    sleep(seconds(100)).await;
    assert_eq!(
        widgets()
            .expect("what was known is still watched")
            .store()
            .len(),
        1
    );
}

#[tokio::test(start_paused = true)]
async fn a_factory_without_rights_settles_as_failing() {
    let rig = Rig::start().await;
    rig.kcp.inject(Fault::status(403));
    let factory = rig.client().factory().start().unwrap();
    assert_eq!(
        factory.settled().await.state().error().unwrap().kind(),
        ErrorKind::Forbidden
    );
    rig.kcp.clear_faults();
    until("recovery", || factory.status().state().is_synced()).await;
    assert!(resources(&factory).contains(&WIDGETS.to_owned()));
}

#[tokio::test(start_paused = true)]
async fn a_changed_crd_invalidates_the_discovery_map() {
    for index in 0..2 {
        let rig = Rig::start().await;
        let client = rig
            .client()
            .with_source(sources(&rig)[index].clone())
            .unwrap();
        let factory = client.factory().include(WIDGETS).start().unwrap();
        factory.settled().await;
        sleep(seconds(100)).await;
        let workspace = client.workspace(rig.one.cluster()).unwrap();
        assert_eq!(workspace.route(WIDGETS).await.unwrap().version(), "v1");
        rig.one.install(widgets().versions(["v1", "v2"])).unwrap();
        sleep(seconds(2)).await;
        assert_eq!(workspace.route(WIDGETS).await.unwrap().version(), "v2");
    }
}
