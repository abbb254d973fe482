//! Both controllers on metadata, with their default settings and a reconciler that only counts.

use crate::{
    contender::Contender,
    peer::{Metadata, Peer},
    widget::WIDGETS,
};
use anyhow::{Result, ensure};
use futures_util::StreamExt;
use kcp_kube::{Client, controller};
use kube::runtime::{self, WatchStreamExt};
use std::{
    convert::Infallible,
    future::ready,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};
use tokio::sync::Notify;

#[derive(Default)]
struct Tally {
    reconciles: AtomicUsize,
    wanted: AtomicUsize,
    reached: Notify,
}

impl Tally {
    fn count(&self) {
        if self.reconciles.fetch_add(1, Relaxed) + 1 == self.wanted.load(Relaxed) {
            self.reached.notify_one();
        }
    }
}

pub(crate) struct Reconciling {
    tally: Arc<Tally>,
    objects: usize,
}

impl Reconciling {
    pub(crate) fn ours(config: kube::Config, objects: usize) -> Result<Self> {
        let (tally, client) = (Arc::<Tally>::default(), Client::from_config(config)?);
        let counted = tally.clone();
        let widgets = controller::Controller::new(client.informer(WIDGETS).start()?);
        tokio::spawn(widgets.run(move |_| {
            counted.count();
            ready(Ok(controller::Action::await_change()))
        }));
        Ok(Self { tally, objects })
    }

    pub(crate) fn peer(config: kube::Config, objects: usize) -> Result<Self> {
        let (tally, Peer { store, events }) = (Arc::default(), Peer::<Metadata>::new(config, ())?);
        let rest = runtime::controller::Action::await_change;
        let reconcile = move |_, tally: Arc<Tally>| {
            tally.count();
            ready(Ok::<_, Infallible>(rest()))
        };
        let widgets = runtime::Controller::for_stream(events.applied_objects(), store);
        let results = widgets.run(reconcile, move |_, _, _| rest(), Arc::clone(&tally));
        tokio::spawn(results.for_each(|_| ready(())));
        Ok(Self { tally, objects })
    }

    async fn expect(&self, reconciles: usize) -> Result<()> {
        let wanted = self.tally.wanted.fetch_add(reconciles, Relaxed) + reconciles;
        self.tally.reached.notified().await;
        ensure!(
            self.tally.reconciles.load(Relaxed) == wanted,
            "a key was reconciled twice"
        );
        Ok(())
    }
}

impl Contender for Reconciling {
    async fn list(&mut self, _version: usize) -> Result<()> {
        self.expect(self.objects).await
    }

    async fn watch(&mut self, _since: usize, events: usize) -> Result<()> {
        self.expect(events).await
    }

    fn holds(&self) -> Option<usize> {
        None
    }
}
