use crate::controllers::fixture::*;
use futures_util::stream;
use kcp_kube::{
    Key, Object,
    controller::{Controller, Health, Manager},
    testing::{Fault, Kcp},
};
use std::time::Duration;
use tokio::time::sleep;

const MOMENT: Duration = Duration::from_millis(10);

#[tokio::test]
async fn a_failed_start_is_reported_and_recovers_once_its_api_is_served() {
    let (kcp, log) = (Kcp::start_strict().await.unwrap(), Log::default());
    let (client, seen, errors) = (kcp.client().unwrap(), log.clone(), log.clone());
    let manager = Manager::new()
        .backoff(MOMENT, MOMENT)
        .on_error(move |name, error| _ = errors.note(format!("{name} {:?}", error.kind())));
    let refusal = kcp.inject(Fault::status(403).on_resource(WIDGETS));
    manager.add("w", move || {
        let (client, log) = (client.clone(), seen.clone());
        async move {
            if log.note("build") < 4 {
                return Err("no settings".into());
            }
            let (widgets, deaths) = (client.informer(WIDGETS).start()?, log.clone());
            let mapper = move |_: &Object| {
                assert!(deaths.note("mapped") > 1, "on purpose");
                None::<Key>
            };
            Ok(Controller::new(&widgets)
                .watches(&widgets, mapper)
                .run(move |_| log.done("reconciled")))
        }
    });
    log.sees("w Callback", 3).await;
    // Each attempt waits for the refusal to pass, and must not look like a recovery meanwhile.
    until("one more attempt after the fifth failure", || {
        let (refusals, health) = (log.count("w Forbidden"), manager.health());
        match refusals {
            0 | 1 => assert!(matches!(health, Health::Restarting(_)), "{health}"),
            _ => assert!(matches!(health, Health::Failed(_)), "{health}"),
        }
        refusals > 2
    })
    .await;

    refusal.clear();
    until("waiting", || {
        matches!(manager.states()["w"], Health::Waiting(_))
    })
    .await;
    let team = kcp.create_workspace("team").unwrap();
    team.install(crd()).unwrap();
    add_widget(&team, "a");
    log.sees("w Callback", 4).await;
    log.sees("reconciled", 1).await;
    until("running", || matches!(manager.health(), Health::Running)).await;
}

#[tokio::test(start_paused = true)]
async fn a_replaced_controller_ends_before_its_successor_starts() {
    let (manager, log) = (Manager::new(), Log::default());
    for name in ["old", "skipped", "new"] {
        let log = log.clone();
        manager.add("c", move || {
            let log = log.clone();
            log.note(format!("{name} built"));
            let run = Controller::keyed(name)
                .reconcile_on(stream::iter([key("c", "a")]))
                .run(move |_| {
                    let log = log.clone();
                    async move {
                        sleep(100 * MOMENT).await;
                        log.done(format!("{name} done")).await
                    }
                });
            async { Ok(run) }
        });
        sleep(MOMENT).await;
    }
    sleep(150 * MOMENT).await;
    manager.shutdown().await;
    assert_eq!(
        log.lines(),
        ["old built", "old done", "new built", "new done"]
    );
    assert!(manager.states().is_empty());
}
