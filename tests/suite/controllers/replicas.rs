use crate::controllers::fixture::*;
use crate::support::Tap;
use kcp_kube::{
    Key,
    controller::{Action, Controller},
    lease::{Split, Timing},
};
use parking_lot::Mutex;
use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};
use tokio::time::sleep;

/// Revoked work has a third of this to stop, even on a thread that stalls.
fn timing() -> Timing {
    Timing::new(Duration::from_secs(12))
}

#[derive(Default)]
struct Ledger {
    running: HashSet<Key>,
    last_run_by: HashMap<Key, usize>,
}

struct Running(Arc<Mutex<Ledger>>, Key);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.lock().running.remove(&self.1);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn three_replicas_with_one_killed_never_reconcile_a_key_at_once() {
    const WORKSPACES: usize = 40;
    let (provider, faults, ledger) = (
        Provider::start().await,
        Log::default(),
        Arc::<Mutex<Ledger>>::default(),
    );
    (0..WORKSPACES)
        .for_each(|n| drop(provider.consumer(&provider.kcp.root_shard(), &format!("w{n}"))));
    let workers = || Vec::from_iter(ledger.lock().last_run_by.values().copied());
    let mut replicas = Vec::new();
    for id in 0..3 {
        let tap = Tap::new(provider.kcp.config());
        let home = connect(tap.config()).workspace("root").unwrap();
        let ownership = Split::new(&home, "default", "split")
            .slots(6)
            .timing(timing())
            .start()
            .unwrap()
            .ownership();
        let share = provider
            .client
            .with_cluster_filter(ownership.cluster_filter());
        let (book, faults, hook) = (ledger.clone(), faults.clone(), faults.clone());
        let controller = Controller::new(share.informer(WIDGETS).start().unwrap())
            .clusters(share.clusters().unwrap())
            .on_disengage(move |_| {
                hook.note("a moved share ran the hook");
                async { Ok(()) }
            })
            .ownership(ownership)
            .concurrency(WORKSPACES);
        replicas.push((tap, controller.store()));
        tokio::spawn(controller.run(move |request| {
            let (key, mut ledger) = (request.key().clone(), book.lock());
            if request.object().is_none() {
                faults.note("a moved share looked like a deletion");
            }
            if !ledger.running.insert(key.clone()) {
                faults.note("two at once");
            }
            ledger.last_run_by.insert(key.clone(), id);
            let running = Running(book.clone(), key);
            async move {
                let _running = running;
                sleep(Duration::from_millis(200)).await;
                Ok(Action::requeue(Duration::ZERO))
            }
        }));
        until("the new replica to work", || {
            workers().len() == WORKSPACES && workers().contains(&id)
        })
        .await;
    }
    let stored = || replicas.iter().map(|(_, store)| store.len()).sum::<usize>();
    until("each to store its share alone", || stored() == WORKSPACES).await;

    // The worst death: it can release nothing, and its tasks live on.
    let victim = workers()[0];
    replicas[victim]
        .0
        .inject(|_| Some(crate::support::Fault::hang()));
    until("the others to take over", || !workers().contains(&victim)).await;
    assert_eq!(faults.lines(), [""; 0]);
}
