//! The small paths, with Criterion: `cargo bench --bench paths`.

mod common;

use common::{
    server::CHUNK_BYTES,
    workload::{Encoding, Workload},
};
use criterion::{Criterion, Throughput};
use kcp_kube::internals::{Seen, Wire};
use serde::de::IgnoredAny;
use std::hint::black_box;

const WORKLOAD: Workload = Workload {
    objects: 100_000,
    workspaces: 1000,
    events: 2000,
    churn: 0,
    hostile: false,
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

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    decode_events(&mut criterion);
    criterion.final_summary();
}
