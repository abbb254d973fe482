//! The rows about whole objects, and the one about controllers.

use crate::{
    common::workload::{Encoding, Workload},
    go::ClientGo,
    job::{EVENT_CPU, Figure, HEAP, Job, Results, Who},
    process::Server,
    table::{Goal, Row, Unit},
};
use anyhow::Result;

const CPU: Figure = |costs, _| costs.sync.cpu_seconds + costs.then.cpu_seconds;
const RESIDENT: Figure = |costs, _| costs.then.resident;

pub(crate) fn rows(usual: Workload, rounds: usize, go: Option<&ClientGo>) -> Result<Vec<Row>> {
    let workload = Workload {
        events: usual.objects,
        ..usual
    };
    let server = Server::start(workload)?;
    let floor = Who::Floor(Encoding::Whole);
    let all = [
        Who::OursTyped,
        Who::OursLazy,
        Who::PeerTyped,
        Who::OursDynamic,
        Who::PeerDynamic,
        Who::Go(Encoding::Whole),
        floor,
    ];
    let jobs = all.map(|who| Job::events(who, server.remote));
    let results = Results::of("whole objects", jobs.into(), rounds, go)?;

    let widgets = (0..workload.objects).map(|index| workload.listed(index));
    let text: usize = widgets
        .map(|it| it.value_bytes() + it.content().len())
        .sum();
    let measures = [
        (
            "CPU for the list and the events",
            Unit::Seconds,
            CPU,
            results.median(floor, workload, CPU),
        ),
        (
            "live heap per object",
            Unit::Bytes,
            HEAP,
            text as f64 / workload.objects as f64,
        ),
        ("peak resident", Unit::Megabytes, RESIDENT, text as f64),
    ];
    let decoded = [
        Goal::AtMost(2.0 / 3.0),
        Goal::AtMost(1.0),
        Goal::AtMost(1.0),
    ];
    let lazy = [Goal::OneIn(4.0), Goal::OneIn(3.0), Goal::AtMost(0.4)];
    let mut rows = Vec::new();
    for (form, ours, peer, goals) in [
        ("Typed", Who::OursTyped, Who::PeerTyped, decoded),
        ("Dynamic", Who::OursDynamic, Who::PeerDynamic, decoded),
        ("Lazy", Who::OursLazy, Who::PeerTyped, lazy),
    ] {
        for ((measure, unit, figure, floor), goal) in measures.into_iter().zip(goals) {
            let client_go = results.client_go(Encoding::Whole, workload, figure);
            rows.push(Row {
                measure: format!("{form} objects: {measure}"),
                unit,
                ours: results.median(ours, workload, figure),
                other: ("kube-rs", results.median(peer, workload, figure)),
                second: client_go.filter(|_| ours == Who::OursDynamic),
                goal,
                floor: Some(floor),
            });
        }
    }
    Ok(rows)
}

pub(crate) fn controller_row(usual: Workload, rounds: usize) -> Result<Row> {
    let workload = Workload {
        events: usual.objects,
        distinct: true,
        ..usual
    };
    let server = Server::start(workload)?;
    let all = [
        Who::OursController,
        Who::PeerController,
        Who::Ours(Encoding::Protobuf),
    ];
    let jobs = all.map(|who| Job::events(who, server.remote));
    let results = Results::of("controllers", jobs.into(), rounds, None)?;
    let [ours, peer, informer] = all.map(|who| results.median(who, workload, EVENT_CPU));
    let measure = "A controller's CPU from event to finished reconcile";
    Ok(Row {
        floor: Some(informer),
        ..Row::new(
            measure,
            Unit::Microseconds,
            ours,
            ("kube-rs", peer),
            Goal::OneIn(3.0),
        )
    })
}
