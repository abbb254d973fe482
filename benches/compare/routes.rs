//! The rows about the discovery map.

use crate::{
    common::{
        server::Phase,
        workload::{Encoding, Workload},
    },
    cost::{self, median},
    process::Server,
    table::{Goal, Row, Unit},
};
use anyhow::{Result, ensure};
use cpu_time::ThreadTime;
use futures_util::StreamExt;
use kcp_kube::{Bulk, Client, ClusterName, Object};
use lru::LruCache;
use parking_lot::Mutex;
use std::{hint::black_box, thread, time::Instant};

/// A server with one object in each workspace, and a client that has listed them.
async fn connect(workspaces: usize) -> Result<(Server, Client, Vec<Object>)> {
    let server = Server::start(Workload {
        objects: workspaces,
        workspaces,
        events: 0,
        churn: 0,
        hostile: false,
        distinct: false,
    })?;
    let client = Client::from_config(server.remote.config(Encoding::Json)?)?;
    let informer = client.informer("widgets.v1.example.io").start()?;
    informer.synced().await?;
    ensure!(informer.store().clusters().len() == workspaces);
    Ok((server, client, informer.store().list()))
}

pub(crate) fn rows(workload: Workload, rounds: usize) -> Result<Vec<Row>> {
    eprintln!("routes");
    let mut rows = hits(workload, rounds)?;
    rows.extend(cost::runtime()?.block_on(writes(10 * workload.workspaces))?);
    Ok(rows)
}

async fn route_all(client: &Client, objects: &[Object], passes: usize) -> Result<()> {
    for _ in 0..passes {
        for object in objects {
            black_box(client.route(object).await?);
        }
    }
    Ok(())
}

fn hits(workload: Workload, rounds: usize) -> Result<Vec<Row>> {
    let runtime = cost::runtime()?;
    let (_server, client, objects) = runtime.block_on(connect(workload.workspaces))?;
    runtime.block_on(route_all(&client, &objects, 1))?;
    let misses = client.discovery_stats().misses;
    let passes = workload.objects / 50;
    let lookups = (passes * objects.len()) as f64;

    let mut bare: LruCache<ClusterName, usize> = LruCache::unbounded();
    for (index, object) in objects.iter().enumerate() {
        // Not a clone: a map's keys come from elsewhere than the object that is looked up.
        bare.put(object.cluster().as_str().parse()?, index);
    }
    let bare = Mutex::new(bare);
    let look_up_all = || {
        for _ in 0..passes {
            for object in &objects {
                black_box(bare.lock().get(object.cluster()).copied());
            }
        }
    };
    let route = |objects| {
        runtime
            .handle()
            .block_on(route_all(&client, objects, passes))
            .unwrap()
    };
    let cpu = |work: &dyn Fn()| {
        let start = ThreadTime::now();
        work();
        start.elapsed().as_secs_f64() / lookups
    };
    // Waiting for a lock is wall time. The threads go through the same objects, in opposite order.
    let reversed: Vec<_> = objects.iter().rev().cloned().collect();
    let rate = |threads: usize| {
        let start = Instant::now();
        thread::scope(|scope| {
            for objects in &[&objects[..], &reversed[..]][..threads] {
                let (route, objects) = (&route, *objects);
                scope.spawn(move || route(objects));
            }
        });
        threads as f64 * lookups / start.elapsed().as_secs_f64()
    };
    let round = |_| {
        [
            cpu(&|| route(&objects)),
            cpu(&look_up_all),
            rate(1),
            rate(2),
        ]
    };
    let runs: Vec<_> = (0..3 * rounds).map(round).collect();
    let [ours, bare, one_thread, two_threads] =
        [0, 1, 2, 3].map(|index| median(runs.iter().map(|run| run[index])));
    let allocations = allocation_counter::measure(|| route(&objects)).count_total;
    ensure!(
        client.discovery_stats().misses == misses,
        "not all were hits"
    );

    Ok(vec![
        Row::new(
            "Route on a cache hit",
            Unit::Nanoseconds,
            ours,
            ("bare `lru`", bare),
            Goal::AtMost(3.0),
        ),
        Row::new(
            "Allocations in those hits",
            Unit::Count,
            allocations as f64,
            ("hits", lookups),
            Goal::AtMost(0.0),
        ),
        Row::new(
            "Hits with 2 threads",
            Unit::PerSecond,
            two_threads,
            ("1 thread", one_thread),
            Goal::AtLeast(1.0),
        ),
    ])
}

async fn write_all(client: &Client, objects: &[Object]) -> Result<()> {
    let mut results =
        Bulk::new(objects).run(|object| client.edit_metadata(object).label("swept", "yes"));
    while let Some((_, result)) = results.next().await {
        result?;
    }
    Ok(())
}

async fn writes(workspaces: usize) -> Result<[Row; 2]> {
    const PASSES: usize = 3;
    let (server, client, objects) = connect(workspaces).await?;
    write_all(&client, &objects).await?;
    server.remote.begin(Phase::Sync)?;
    for _ in 0..PASSES {
        write_all(&client, &objects).await?;
    }
    let requests = server.remote.begin(Phase::Sync)? as f64;
    let writes = ("writes", (PASSES * workspaces) as f64);

    // The default capacity holds them all, which would show nothing.
    let capacity = workspaces / 4;
    let small = Client::builder()
        .discovery_capacity(capacity)
        .config(server.remote.config(Encoding::Json)?)?;
    write_all(&small, &objects).await?;
    let entries = small.discovery_stats().entries as f64;
    Ok([
        Row::new(
            format!("Requests for warm writes over {workspaces} workspaces"),
            Unit::Count,
            requests,
            writes,
            Goal::AtMost(1.01),
        ),
        Row::new(
            format!("Entries of a small discovery map after {workspaces} workspaces"),
            Unit::Count,
            entries,
            ("capacity", capacity as f64),
            Goal::AtMost(1.0),
        ),
    ])
}
