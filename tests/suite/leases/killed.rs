//! Replicas as processes of their own, which are killed without warning.

use crate::leases::process::{clusters, timing};
use crate::support::{World, eventually, kcp_scenarios};
use kcp_kube::{
    Client, Key,
    controller::{Action, Controller},
    lease::{Election, Split},
};
use kube::config::{KubeConfigOptions, Kubeconfig};
use parking_lot::Mutex;
use std::{
    collections::{HashMap, HashSet},
    env,
    fs::File,
    path::Path,
    process::Stdio,
    sync::Arc,
    time::Duration,
};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};

kcp_scenarios!(
    a_killed_leader_is_replaced,
    a_killed_replicas_share_is_taken_over
);

/// Reconciles every cluster over and over, under a file lock that shows any overlap.
#[tokio::test]
#[ignore = "the child process of the tests beside it"]
async fn replica() {
    let Ok(kind) = env::var("REPLICA_KIND") else {
        return;
    };
    let kubeconfig = Kubeconfig::read_from(env::var("REPLICA_KUBECONFIG").unwrap()).unwrap();
    let config =
        kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await;
    let home = Client::from_config(config.unwrap())
        .unwrap()
        .own_workspace()
        .unwrap();
    let namespace = env::var("REPLICA_NAMESPACE").unwrap();
    let ownership = if kind == "split" {
        let split = Split::new(&home, &namespace, "killed").slots(6);
        split.timing(timing()).start().unwrap().ownership()
    } else {
        let election = Election::new(&home, &namespace, "killed");
        election.timing(timing()).start().unwrap().ownership()
    };
    let controller = Controller::keyed("replica")
        .ownership(ownership)
        .concurrency(100);
    for cluster in clusters() {
        controller.handle().enqueue(Key::new(
            &"configmaps".parse().unwrap(),
            &cluster,
            None,
            "a",
        ));
    }
    let run = controller.run(|key| async move {
        let lock =
            File::create(Path::new(&env::var("REPLICA_LOCKS")?).join(key.cluster().as_str()))?;
        let verdict = if lock.try_lock().is_ok() {
            "alone"
        } else {
            "overlap"
        };
        println!("{verdict} {}", key.cluster());
        tokio::time::sleep(Duration::from_millis(300)).await;
        Ok(Action::requeue(Duration::ZERO))
    });
    run.await.unwrap();
}

#[derive(Default)]
struct Ledger {
    last_run_by: HashMap<String, usize>,
    overlaps: Vec<String>,
}

/// Starts three replicas, and kills one that is at work until none is left. `working` says how many of so many
/// living ones have work.
async fn kill_one_by_one(world: World, kind: &str, working: fn(usize) -> usize) {
    let (space, locks) = (world.new_workspace().await, tempfile::tempdir().unwrap());
    let (ledger, kubeconfig) = (Arc::<Mutex<Ledger>>::default(), space.kubeconfig());
    let (_, module) = module_path!().split_once("::").unwrap();
    let mut living = HashMap::new();
    for id in 0..3 {
        let mut child = Command::new(env::current_exe().unwrap())
            .args([
                "--ignored",
                "--nocapture",
                "--exact",
                &format!("{module}::replica"),
            ])
            .env("REPLICA_KIND", kind)
            .env("REPLICA_KUBECONFIG", &kubeconfig)
            .env("REPLICA_NAMESPACE", world.namespace())
            .env("REPLICA_LOCKS", locks.path())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let (mut lines, ledger) = (
            BufReader::new(child.stdout.take().unwrap()).lines(),
            ledger.clone(),
        );
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                match line.split_once(' ') {
                    Some(("alone", cluster)) => {
                        _ = ledger.lock().last_run_by.insert(cluster.into(), id)
                    }
                    Some(("overlap", cluster)) => ledger.lock().overlaps.push(cluster.into()),
                    _ => {}
                }
            }
        });
        living.insert(id, child);
    }
    while !living.is_empty() {
        let victim = eventually("the living to serve every cluster", async || {
            let ledger = ledger.lock();
            let workers = HashSet::<usize>::from_iter(ledger.last_run_by.values().copied());
            let is_served = ledger.last_run_by.len() == clusters().len()
                && workers.len() == working(living.len())
                && workers.iter().all(|id| living.contains_key(id));
            workers.into_iter().next().filter(|_| is_served)
        })
        .await;
        living.remove(&victim).unwrap().kill().await.unwrap();
    }
    assert_eq!(ledger.lock().overlaps, [""; 0]);
}

async fn a_killed_leader_is_replaced(world: World) {
    kill_one_by_one(world, "election", |_| 1).await;
}

async fn a_killed_replicas_share_is_taken_over(world: World) {
    kill_one_by_one(world, "split", |living| living).await;
}
