//! What holds a controller back, and what wakes it without a change. On paused time.

use kcp_kube::{
    Client,
    controller::{Action, Controller, Manager, Run, Trigger},
    lease::Election,
    testing::Kcp,
};
use std::time::Duration;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, timeout},
};

const MINUTE: Duration = Duration::from_secs(60);

async fn start() -> (Kcp, Client) {
    let kcp = Kcp::start_strict().await.unwrap();
    let client = Client::from_kube_client(kcp.kube_client()).unwrap();
    (kcp, client)
}

/// An informer of exactly one object.
fn trigger(client: &Client) -> Trigger {
    Trigger::new(
        client
            .informer("namespaces")
            .name("default")
            .start()
            .unwrap(),
    )
}

fn reporting(controller: Controller, turns: mpsc::Sender<Instant>) -> Run {
    controller.run(move |_| {
        let turns = turns.clone();
        async move {
            turns.send(Instant::now()).await?;
            Ok(Action::await_change())
        }
    })
}

async fn next(turns: &mut mpsc::Receiver<Instant>) -> Option<Instant> {
    timeout(10 * MINUTE, turns.recv()).await.ok()?
}

#[tokio::test(start_paused = true)]
async fn start_after_holds_keys_back_and_loses_none() {
    let (_kcp, client) = start().await;
    let ((sender, mut turns), (open, opened)) = (mpsc::channel(1), oneshot::channel());
    let controller = Controller::new(trigger(&client)).start_after(async { opened.await.unwrap() });
    tokio::spawn(reporting(controller, sender));
    assert_eq!(next(&mut turns).await, None);
    open.send(()).unwrap();
    assert!(next(&mut turns).await.is_some());
}

#[tokio::test(start_paused = true)]
async fn a_resync_reconciles_an_unchanged_object_each_period() {
    let (_kcp, client) = start().await;
    let (sender, mut turns) = mpsc::channel(1);
    tokio::spawn(reporting(
        Controller::new(trigger(&client).resync(MINUTE)),
        sender,
    ));
    next(&mut turns).await.unwrap();
    let (second, third) = (
        next(&mut turns).await.unwrap(),
        next(&mut turns).await.unwrap(),
    );
    assert_eq!((third - second).as_secs_f64().round(), 60.0);
}

#[tokio::test(start_paused = true)]
async fn a_standby_manager_reconciles_only_once_it_leads() {
    let (_kcp, client) = start().await;
    let root = client.workspace("root").unwrap();
    let stand = || Election::new(&root, "default", "test").start().unwrap();
    let leader = stand();
    drop(leader.lead().await.unwrap());
    let standby = stand();

    let (sender, mut turns) = mpsc::channel(1);
    let manager = Manager::new().ownership(standby.ownership());
    manager.add("namespaces", move || {
        std::future::ready(Ok(reporting(
            Controller::new(trigger(&client)),
            sender.clone(),
        )))
    });
    assert_eq!(next(&mut turns).await, None);
    assert!(manager.health().is_ready());
    leader.step_down().await.unwrap();
    assert!(next(&mut turns).await.is_some());
}
