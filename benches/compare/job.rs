//! One run of one informer or controller on the synthetic server, and the medians of many.

use crate::{
    common::{
        server::Phase,
        workload::{Encoding, Workload},
    },
    contender::{Costs, run},
    controllers::Reconciling,
    cost::median,
    floor::Floor,
    go::ClientGo,
    ours::Ours,
    peer::{Metadata, Peer},
    process::{self, Remote},
    widget::Widget,
};
use anyhow::Result;
use kube::core::{ApiResource, DynamicObject};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Who {
    Ours(Encoding),
    OursTyped,
    OursDynamic,
    OursLazy,
    OursController,
    Peer,
    PeerTyped,
    PeerDynamic,
    PeerController,
    Go(Encoding),
    Floor(Encoding),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Job {
    pub(crate) who: Who,
    pub(crate) remote: Remote,
    pub(crate) then: Phase,
}

impl Job {
    pub(crate) fn events(who: Who, remote: Remote) -> Self {
        let then = Phase::Events;
        Self { who, remote, then }
    }

    /// In the measured process.
    pub(crate) fn run(&self) -> Result<Costs> {
        let Self { who, remote, then } = self;
        let (json, whole) = (
            remote.config(Encoding::Json)?,
            remote.config(Encoding::Whole)?,
        );
        let objects = remote.workload.objects;
        macro_rules! run {
            ($contender:expr) => {
                run(remote, *then, async || $contender)
            };
        }
        match *who {
            Who::Ours(encoding) => run!(Ours::new(remote.config(encoding)?, |it| it)),
            Who::OursTyped => run!(Ours::new(whole, |it| it
                .typed::<Widget>()
                .drop_managed_fields())),
            Who::OursDynamic => run!(Ours::new(whole, |it| it.dynamic().drop_managed_fields())),
            Who::OursLazy => run!(Ours::new(whole, |it| it.lazy::<Widget>())),
            Who::OursController => run!(Reconciling::ours(
                remote.config(Encoding::Protobuf)?,
                objects
            )),
            Who::Peer => run!(Peer::<Metadata>::new(json, ())),
            Who::PeerTyped => run!(Peer::<Widget>::new(whole, ())),
            Who::PeerDynamic => run!(Peer::<DynamicObject>::new(
                whole,
                ApiResource::erase::<Widget>(&())
            )),
            Who::PeerController => run!(Reconciling::peer(json, objects)),
            Who::Floor(encoding) => run!(Floor::new(remote, encoding)),
            Who::Go(_) => unreachable!("client-go is a program of its own"),
        }
    }

    /// `None` for client-go where there is none.
    fn measure(&self, go: Option<&ClientGo>) -> Result<Option<Costs>> {
        let (Who::Go(encoding), remote) = (self.who, self.remote) else {
            return process::measure(self).map(Some);
        };
        let Some(go) = go else {
            return Ok(None);
        };
        let mut informer = go.informer(remote.workload.objects, remote.workload.events);
        informer.arg(format!("-server={}", remote.config(encoding)?.cluster_url));
        informer.arg(format!("-whole={}", encoding == Encoding::Whole));
        remote.begin(Phase::Sync)?;
        process::follow(informer, || remote.begin(self.then).map(drop)).map(Some)
    }
}

/// Takes a figure from one run.
pub(crate) type Figure = fn(&Costs, &Workload) -> f64;

pub(crate) const HEAP: Figure = |costs, workload| costs.sync.grown / workload.objects as f64;
pub(crate) const SYNC_CPU: Figure =
    |costs, workload| costs.sync.cpu_seconds / workload.objects as f64;
pub(crate) const EVENT_CPU: Figure =
    |costs, workload| costs.then.cpu_seconds / workload.events as f64;

pub(crate) struct Results(Vec<(Job, Vec<Costs>)>);

impl Results {
    /// Each round runs every job once, so that a noisy minute hits all alike.
    pub(crate) fn of(
        part: &str,
        jobs: Vec<Job>,
        rounds: usize,
        go: Option<&ClientGo>,
    ) -> Result<Self> {
        let mut jobs = Vec::from_iter(jobs.into_iter().map(|job| (job, Vec::new())));
        for round in 1..=rounds {
            eprintln!("{part}, round {round} of {rounds}");
            for (job, runs) in &mut jobs {
                runs.extend(job.measure(go)?);
            }
        }
        Ok(Self(jobs))
    }

    pub(crate) fn median(&self, who: Who, workload: Workload, figure: Figure) -> f64 {
        self.median_with(Phase::Events, who, workload, figure)
    }

    pub(crate) fn client_go(
        &self,
        encoding: Encoding,
        workload: Workload,
        figure: Figure,
    ) -> Option<(&'static str, f64)> {
        let who = Who::Go(encoding);
        let has_run = self.runs(Phase::Events, who, workload).next().is_some();
        has_run.then(|| ("client-go", self.median(who, workload, figure)))
    }

    pub(crate) fn median_with(
        &self,
        then: Phase,
        who: Who,
        workload: Workload,
        figure: Figure,
    ) -> f64 {
        median(
            self.runs(then, who, workload)
                .map(|costs| figure(costs, &workload)),
        )
    }

    fn runs(&self, then: Phase, who: Who, workload: Workload) -> impl Iterator<Item = &Costs> {
        let is_it =
            move |job: &Job| (job.then, job.who, job.remote.workload) == (then, who, workload);
        let wanted = self.0.iter().filter(move |(job, _)| is_it(job));
        wanted.flat_map(|(_, runs)| runs)
    }
}
