//! The rows about informers.

use crate::{
    common::{
        server::Phase,
        workload::{Encoding, Workload},
    },
    contender::{self, Costs},
    cost::median,
    floor::Floor,
    ours::Ours,
    peer::Peer,
    process::{self, Remote, Server},
    table::{Goal, Row, Unit},
};
use anyhow::Result;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Who {
    Ours(Encoding),
    Peer,
    Floor(Encoding),
}

/// One run of one informer.
#[derive(Serialize, Deserialize)]
pub(crate) struct Job {
    who: Who,
    remote: Remote,
    then: Phase,
}

impl Job {
    pub(crate) fn run(&self) -> Result<Costs> {
        let Self { who, remote, then } = self;
        match *who {
            Who::Ours(encoding) => {
                contender::run(remote, *then, async || Ours::new(remote.config(encoding)?))
            }
            Who::Peer => contender::run(remote, *then, async || {
                Peer::new(remote.config(Encoding::Json)?)
            }),
            Who::Floor(encoding) => {
                contender::run(remote, *then, async || Floor::new(remote, encoding))
            }
        }
    }
}

/// Takes a figure from one run.
type Figure = fn(&Costs, &Workload) -> f64;

const HEAP: Figure = |costs, workload| costs.sync.grown / workload.objects as f64;
const SYNC_CPU: Figure = |costs, workload| costs.sync.cpu_seconds / workload.objects as f64;
const EVENT_CPU: Figure = |costs, workload| costs.then.cpu_seconds / workload.events as f64;
const CPU: [(&str, Figure); 2] = [
    ("CPU to sync, per object", SYNC_CPU),
    ("CPU per event", EVENT_CPU),
];

const DEFAULT: Who = Who::Ours(Encoding::Protobuf);

struct Results(Vec<(Job, Vec<Costs>)>);

impl Results {
    fn median(&self, who: Who, workload: Workload, figure: Figure) -> f64 {
        self.median_with(Phase::Events, who, workload, figure)
    }

    fn median_with(&self, then: Phase, who: Who, workload: Workload, figure: Figure) -> f64 {
        let wanted = self
            .0
            .iter()
            .filter(|(job, _)| (job.then, job.who, job.remote.workload) == (then, who, workload));
        median(
            wanted
                .flat_map(|(_, runs)| runs)
                .map(|costs| figure(costs, &workload)),
        )
    }
}

fn label(encoding: Encoding) -> &'static str {
    match encoding {
        Encoding::Json => "JSON",
        Encoding::Protobuf => "protobuf",
    }
}

pub(crate) fn rows(usual: Workload, rounds: usize) -> Result<Vec<Row>> {
    let hostile = Workload {
        hostile: true,
        ..usual
    };
    let tenfold = Workload {
        objects: 10 * usual.objects,
        workspaces: 10 * usual.workspaces,
        ..usual
    };
    let results = run_all([usual, hostile, tenfold], rounds)?;

    let mut rows = Vec::new();
    for (workload, shape, one_in) in [(usual, "", 7.0), (hostile, ", hostile", 3.0)] {
        let values = (0..workload.objects).map(|index| workload.listed(index).value_bytes());
        rows.push(Row {
            measure: format!("Live heap per object{shape}"),
            unit: Unit::Bytes,
            ours: results.median(DEFAULT, workload, HEAP),
            other: ("kube-rs", results.median(Who::Peer, workload, HEAP)),
            goal: Goal::AtMostOneIn(one_in),
            floor: Some(values.sum::<usize>() as f64 / workload.objects as f64),
        });
        for (encoding, one_in) in [(Encoding::Json, 4.0), (Encoding::Protobuf, 6.0)] {
            rows.extend(CPU.map(|(measure, figure)| Row {
                measure: format!("{measure}, {}{shape}", label(encoding)),
                unit: Unit::Microseconds,
                ours: results.median(Who::Ours(encoding), workload, figure),
                other: ("kube-rs", results.median(Who::Peer, workload, figure)),
                goal: Goal::AtMostOneIn(one_in),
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
            goal: Goal::AtMost(1.1),
            floor: None,
        });
    }

    let scaled = |measure: &str, unit, who, figure| Row {
        measure: format!("{measure}, at {} objects", tenfold.objects),
        unit,
        ours: results.median(who, tenfold, figure),
        other: ("at a tenth", results.median(who, usual, figure)),
        goal: Goal::AtMost(1.2),
        floor: None,
    };
    rows.push(scaled("Live heap per object", Unit::Bytes, DEFAULT, HEAP));
    for encoding in Encoding::ALL {
        rows.extend(CPU.map(|(measure, figure)| {
            scaled(
                &format!("{measure}, {}", label(encoding)),
                Unit::Microseconds,
                Who::Ours(encoding),
                figure,
            )
        }));
    }
    rows.push(churn(usual)?);
    Ok(rows)
}

/// Each round runs every job once, so that a noisy minute hits all alike.
fn run_all(workloads: [Workload; 3], rounds: usize) -> Result<Results> {
    let servers = workloads
        .map(Server::start)
        .into_iter()
        .collect::<Result<Vec<_>>>()?;
    let [usual, hostile, tenfold] = [0, 1, 2].map(|index| servers[index].remote);
    let mut jobs = Vec::new();
    let mut add = |who, remote, then| jobs.push((Job { who, remote, then }, Vec::new()));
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

    for round in 1..=rounds {
        eprintln!("informers, round {round} of {rounds}");
        for (job, runs) in &mut jobs {
            runs.push(process::measure(job)?);
        }
    }
    Ok(Results(jobs))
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
        goal: Goal::AtMost(1.05),
        floor: None,
    })
}
