//! The rows about a real kcp: a sync of metadata over TLS, and events that come one at a time.

use crate::{
    common::workload::Workload,
    contender::Costs,
    cost::{self, Cost, median},
    go::ClientGo,
    ours::Ours,
    peer::{Metadata, Peer},
    process,
    real_floor::RealFloor,
    support::{Space, widget_crd},
    table::{Goal, Row, Unit},
    widget::WIDGETS,
};
use anyhow::{Result, ensure};
use futures_util::{StreamExt, stream};
use kcp_kube::{Client, Object, WatchOptions, testing::RealKcp};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::{
    io::ErrorKind,
    path::PathBuf,
    time::{Duration, UNIX_EPOCH},
};

/// The annotation that says when a write began, in Unix microseconds.
pub(crate) const SENT: &str = "example.io/sent";
const WORKSPACES: usize = 16;
/// Between a write's reply and the next write, so that each event comes alone.
const PAUSE: Duration = Duration::from_millis(2);

pub(crate) trait Follower {
    /// Returns how many objects are stored then; `None` if storing is not its job.
    async fn sync(&mut self) -> Result<Option<usize>>;

    /// Waits for an event, and returns its object's [`SENT`].
    async fn next_sent(&mut self) -> Result<u64>;
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Who {
    Ours,
    Peer,
    Floor,
    OursUnstreamed,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Job {
    who: Who,
    kubeconfig: PathBuf,
    objects: usize,
    events: usize,
}

fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64
}

impl Job {
    /// In the measured process, for [`process::follow`].
    pub(crate) fn run(&self) -> Result<()> {
        match self.who {
            Who::Ours => self.follow(async |config| Ours::new(config, |it| it)),
            Who::OursUnstreamed => {
                let options = WatchOptions::default().streaming_lists(false);
                self.follow(async |config| Ours::with_options(config, options, |it| it))
            }
            Who::Peer => self.follow(async |config| Peer::<Metadata>::new(config, ())),
            Who::Floor => self.follow(RealFloor::new),
        }
    }

    fn follow<F: Follower>(
        &self,
        start: impl AsyncFnOnce(kube::Config) -> Result<F>,
    ) -> Result<()> {
        let runtime = cost::runtime()?;
        let mut follower = runtime.block_on(async {
            let (file, options) = (
                Kubeconfig::read_from(&self.kubeconfig)?,
                KubeConfigOptions::default(),
            );
            start(kube::Config::from_custom_kubeconfig(file, &options).await?).await
        })?;
        let sync = cost::of(&runtime, async {
            let held = follower.sync().await?;
            ensure!(
                held.is_none_or(|held| held == self.objects),
                "{held:?} objects are stored"
            );
            Ok(())
        })?;
        println!("{}", process::json(&sync));
        let mut delays = Vec::with_capacity(self.events);
        let events = cost::of(&runtime, async {
            for _ in 0..self.events {
                let sent = follower.next_sent().await?;
                delays.push(now().saturating_sub(sent) as f64 / 1e6);
            }
            Ok(())
        })?;
        let delay = median(delays);
        println!("{}", process::json(&Cost { delay, ..events }));
        Ok(())
    }
}

pub(crate) fn rows(usual: Workload, rounds: usize, go: Option<&ClientGo>) -> Result<Vec<Row>> {
    let runtime = cost::runtime()?;
    let kcp = match runtime.block_on(RealKcp::shared()) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            eprintln!("the rows about a real kcp are left out: {error}");
            return Ok(Vec::new());
        }
        kcp => kcp?,
    };
    let (objects, events) = (usual.objects / 100 * WORKSPACES, usual.objects / 200);
    let workload = Workload {
        objects,
        workspaces: WORKSPACES,
        ..usual
    };
    let client = Client::from_config(kcp.config())?;
    let widgets = runtime.block_on(fill(&kcp, &client, workload))?;
    let wildcard = runtime.block_on(async { Space::within(&kcp.config(), "*") });
    let kubeconfig = wildcard.kubeconfig();
    let write = || {
        runtime.block_on(async {
            for widget in &widgets[..events] {
                tokio::time::sleep(PAUSE).await;
                client
                    .edit_metadata(widget)
                    .annotation(SENT, now().to_string())
                    .await?;
            }
            Ok(())
        })
    };

    let mut runs: [Vec<Costs>; 5] = Default::default();
    for round in 1..=rounds {
        eprintln!("a real kcp, round {round} of {rounds}");
        for (who, runs) in [Who::Ours, Who::Peer, Who::Floor, Who::OursUnstreamed]
            .into_iter()
            .zip(&mut runs)
        {
            let job = Job {
                who,
                kubeconfig: kubeconfig.clone(),
                objects,
                events,
            };
            runs.push(process::follow(
                process::this_program("--follow", &job)?,
                write,
            )?);
        }
        if let Some(go) = go {
            let mut informer = go.informer(objects, events);
            informer.arg("-kubeconfig").arg(&kubeconfig);
            runs[4].push(process::follow(informer, write)?);
        }
    }

    let row = |measure: String, ours: Who, unit, goal, figure: &dyn Fn(&Costs) -> f64| {
        let of = |who: usize| median(runs[who].iter().map(figure));
        let mut peers = Vec::from_iter(go.map(|_| ("client-go", of(4))));
        peers.push(("kube-rs", of(1)));
        peers.sort_by(|a, b| a.1.total_cmp(&b.1));
        Row {
            second: peers.get(1).copied(),
            floor: Some(of(2)),
            ..Row::new(measure, unit, of(ours as usize), peers[0], goal)
        }
    };
    Ok(vec![
        row(
            format!("Real kcp: CPU to sync {objects} objects"),
            Who::Ours,
            Unit::Milliseconds,
            Goal::OneIn(6.0),
            &|costs| costs.sync.cpu_seconds,
        ),
        row(
            "Real kcp: the same with `streaming_lists(false)`".into(),
            Who::OursUnstreamed,
            Unit::Milliseconds,
            Goal::OneIn(6.0),
            &|costs| costs.sync.cpu_seconds,
        ),
        row(
            "Real kcp: CPU for a lone event".into(),
            Who::Ours,
            Unit::Microseconds,
            Goal::OneIn(2.0),
            &|costs| costs.then.cpu_seconds / events as f64,
        ),
        row(
            "Real kcp: median delay from write to event".into(),
            Who::Ours,
            Unit::Milliseconds,
            Goal::AtMost(1.0),
            &|costs| costs.then.delay,
        ),
    ])
}

/// Makes the widgets, unless an earlier run has left them on a kcp that goes on running.
async fn fill(kcp: &RealKcp, client: &Client, workload: Workload) -> Result<Vec<Object>> {
    let informer = client.informer(WIDGETS).start()?;
    informer.settled().await;
    let store = informer.store();
    if store.is_empty() {
        eprintln!("making {} widgets on kcp", workload.objects);
        let mut spaces = Vec::new();
        for number in 0..WORKSPACES {
            let workspace = kcp
                .root_shard()
                .create_workspace(&format!("bench-{number}"))
                .await?;
            let space = Space::new(workspace.config());
            space.install(widget_crd("example.io", "v1", &["v1"])).await;
            spaces.push(space);
        }
        let create = async |index| {
            let meta = workload.listed(index).0;
            let mut annotations = meta.annotations.unwrap_or_default();
            annotations.retain(|key, _| !key.starts_with("kcp.io/"));
            let widget = json!({
                "apiVersion": "example.io/v1", "kind": "Widget", "spec": {"size": index, "color": "red"},
                "metadata": {"name": meta.name, "labels": meta.labels, "annotations": annotations},
            });
            let widgets = "/apis/example.io/v1/namespaces/default/widgets";
            spaces[index % WORKSPACES].create(widgets, widget).await;
        };
        let creates = stream::iter(0..workload.objects).map(create);
        creates.buffer_unordered(WORKSPACES).count().await;
        let is_full = async || (store.len() == workload.objects).then_some(());
        crate::support::eventually("all widgets", is_full).await;
    }
    ensure!(
        store.len() == workload.objects,
        "this kcp has other widgets"
    );
    Ok(store.list())
}
