//! The rows about informers of metadata.

use crate::{
    common::{
        server::Phase,
        workload::{Encoding, Workload},
    },
    contender::Costs,
    go::ClientGo,
    job::{EVENT_CPU, Figure, HEAP, Job, Results, SYNC_CPU, Who},
    process::{self, Server},
    table::{Goal, Row, Unit},
};
use anyhow::Result;

const CPU: [(&str, Figure); 2] = [
    ("CPU to sync, per object", SYNC_CPU),
    ("CPU per event", EVENT_CPU),
];

const DEFAULT: Who = Who::Ours(Encoding::Protobuf);

fn label(encoding: Encoding) -> &'static str {
    match encoding {
        Encoding::Json | Encoding::Whole => "JSON",
        Encoding::Protobuf => "protobuf",
    }
}

pub(crate) fn rows(usual: Workload, rounds: usize, go: Option<&ClientGo>) -> Result<Vec<Row>> {
    let hostile = Workload {
        hostile: true,
        ..usual
    };
    let tenfold = Workload {
        objects: 10 * usual.objects,
        workspaces: 10 * usual.workspaces,
        ..usual
    };
    let results = run_all([usual, hostile, tenfold], rounds, go)?;

    let mut rows = Vec::new();
    for (workload, shape, one_in) in [(usual, "", 7.0), (hostile, ", hostile", 3.0)] {
        let values = (0..workload.objects).map(|index| workload.listed(index).value_bytes());
        rows.push(Row {
            measure: format!("Live heap per object{shape}"),
            unit: Unit::Bytes,
            ours: results.median(DEFAULT, workload, HEAP),
            other: ("kube-rs", results.median(Who::Peer, workload, HEAP)),
            second: results.client_go(Encoding::Protobuf, workload, HEAP),
            goal: Goal::OneIn(one_in),
            floor: Some(values.sum::<usize>() as f64 / workload.objects as f64),
        });
        for (encoding, one_in) in [(Encoding::Json, 4.0), (Encoding::Protobuf, 6.0)] {
            rows.extend(CPU.map(|(measure, figure)| Row {
                measure: format!("{measure}, {}{shape}", label(encoding)),
                unit: Unit::Microseconds,
                ours: results.median(Who::Ours(encoding), workload, figure),
                other: ("kube-rs", results.median(Who::Peer, workload, figure)),
                second: results.client_go(encoding, workload, figure),
                goal: Goal::OneIn(one_in),
                floor: Some(results.median(Who::Floor(encoding), workload, figure)),
            }));
        }
    }

    for (phase, changed) in [(Phase::Relist, "1 in 20"), (Phase::RelistAll, "all")] {
        let figure = |figure| results.median_with(phase, DEFAULT, usual, figure);
        rows.push(Row {
            measure: format!("Peak heap in a relist, {changed} changed"),
            unit: Unit::Megabytes,
            ours: figure(|costs, _| costs.sync.grown + costs.then.peak),
            other: ("steady", figure(|costs, _| costs.sync.grown)),
            second: None,
            goal: Goal::AtMost(1.1),
            floor: None,
        });
    }

    let scaled = |measure: &str, unit, encoding, figure, goal| {
        let (who, measure) = (
            Who::Ours(encoding),
            format!("{measure}, at {} objects", tenfold.objects),
        );
        let tenth = ("at a tenth", results.median(who, usual, figure));
        Row::new(
            measure,
            unit,
            results.median(who, tenfold, figure),
            tenth,
            Goal::AtMost(goal),
        )
    };
    rows.push(scaled(
        "Live heap per object",
        Unit::Bytes,
        Encoding::Protobuf,
        HEAP,
        1.2,
    ));
    for encoding in Encoding::ALL {
        for ((measure, figure), goal) in CPU.into_iter().zip([1.2, 1.3]) {
            let measure = format!("{measure}, {}", label(encoding));
            rows.push(Row {
                floor: Some(results.median(Who::Floor(encoding), usual, figure)),
                ..scaled(&measure, Unit::Microseconds, encoding, figure, goal)
            });
        }
    }
    rows.push(churn(usual)?);
    Ok(rows)
}

fn run_all(workloads: [Workload; 3], rounds: usize, go: Option<&ClientGo>) -> Result<Results> {
    let servers = workloads
        .map(Server::start)
        .into_iter()
        .collect::<Result<Vec<_>>>()?;
    let [usual, hostile, tenfold] = [0, 1, 2].map(|index| servers[index].remote);
    let mut jobs = Vec::new();
    let mut add = |who, remote, then| jobs.push(Job { who, remote, then });
    for encoding in Encoding::ALL {
        add(Who::Ours(encoding), tenfold, Phase::Events);
        add(Who::Ours(encoding), usual, Phase::Events);
        add(Who::Ours(encoding), hostile, Phase::Events);
        add(Who::Floor(encoding), usual, Phase::Events);
        add(Who::Floor(encoding), hostile, Phase::Events);
    }
    add(DEFAULT, usual, Phase::Relist);
    add(DEFAULT, usual, Phase::RelistAll);
    add(Who::Peer, usual, Phase::Events);
    add(Who::Peer, hostile, Phase::Events);
    add(Who::Go(Encoding::Protobuf), usual, Phase::Events);
    Results::of("informers", jobs, rounds, go)
}

fn churn(workload: Workload) -> Result<Row> {
    eprintln!("creates and deletes");
    let server = Server::start(workload)?;
    let costs: Costs = process::measure(&Job {
        who: DEFAULT,
        remote: server.remote,
        then: Phase::Churn,
    })?;
    Ok(Row {
        measure: format!("Live heap after {} creates and deletes", workload.churn),
        unit: Unit::Megabytes,
        ours: costs.sync.grown + costs.then.grown,
        other: ("before", costs.sync.grown),
        second: None,
        goal: Goal::AtMost(1.05),
        floor: None,
    })
}
