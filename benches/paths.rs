//! The small paths, with Criterion: `cargo bench --bench paths`.

mod common;

use common::{
    server::{self, CHUNK_BYTES},
    workload::{Encoding, Workload},
};
use criterion::{Criterion, Throughput};
use futures_util::FutureExt;
use kcp_kube::{
    Client,
    internals::{Seen, Wire},
};
use serde::de::IgnoredAny;
use std::hint::black_box;

const WORKLOAD: Workload = Workload {
    objects: 100_000,
    workspaces: 1000,
    events: 2000,
    churn: 0,
    hostile: false,
    distinct: false,
};

fn events(encoding: Encoding) -> Vec<u8> {
    let event = |number| encoding.event("MODIFIED", &WORKLOAD.modified(number));
    (0..WORKLOAD.events).flat_map(event).collect()
}

fn decode_events(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("decode events");
    group.throughput(Throughput::Elements(WORKLOAD.events as u64));
    for encoding in Encoding::ALL {
        let (body, mut wire) = (events(encoding), Wire::default());
        // As a store would, this keeps the origins and shapes alive.
        let mut held = Vec::new();
        wire.watch(encoding.content_type(), [&body[..]], |seen| held.push(seen))
            .unwrap();
        assert_eq!(
            held.iter()
                .filter(|seen| matches!(seen, Seen::Object(_)))
                .count(),
            WORKLOAD.events
        );
        group.bench_function(encoding.name(), |bencher| {
            bencher.iter(|| {
                wire.watch(encoding.content_type(), body.chunks(CHUNK_BYTES), |seen| {
                    drop(black_box(seen))
                })
            });
        });
    }
    let body = events(Encoding::Json);
    group.bench_function("serde_json, only scanning", |bencher| {
        bencher.iter(|| {
            serde_json::Deserializer::from_slice(&body)
                .into_iter::<IgnoredAny>()
                .count()
        });
    });
}

fn route_hit(criterion: &mut Criterion) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let (client, objects) = runtime.block_on(async {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}/protobuf/clusters/*", listener.local_addr()?);
        let workload = Workload {
            objects: WORKLOAD.workspaces,
            ..WORKLOAD
        };
        tokio::spawn(axum::serve(listener, server::router(workload)).into_future());
        let client = Client::from_config(kube::Config::new(url.parse()?))?;
        let informer = client.informer("widgets.example.io").start()?;
        informer.synced().await?;
        let objects = informer.store().list();
        for object in &objects {
            client.route(object).await?;
        }
        anyhow::Ok((client, objects))
    })?;
    let (_in_runtime, mut next) = (runtime.enter(), objects.iter().cycle());
    criterion.bench_function("route hit", |bencher| {
        bencher.iter(|| {
            client
                .route(next.next().unwrap())
                .now_or_never()
                .expect("a hit")
        });
    });
    Ok(())
}

fn main() -> anyhow::Result<()> {
    let mut criterion = Criterion::default().configure_from_args();
    decode_events(&mut criterion);
    route_hit(&mut criterion)?;
    criterion.final_summary();
    Ok(())
}
