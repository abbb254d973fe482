//! kube-rs: a watcher into a reflector, with managedFields dropped before they are stored.

use crate::{
    contender::Contender,
    real::{Follower, SENT},
    widget::Widget,
};
use anyhow::{Context, Result, bail, ensure};
use futures_util::{StreamExt, stream::BoxStream};
use kube::{
    Api, Resource, ResourceExt,
    core::PartialObjectMeta,
    runtime::{
        WatchStreamExt,
        reflector::{self, Store, store::Writer},
        watcher::{self, Event, watcher},
    },
};
use serde::de::DeserializeOwned;
use std::{fmt::Debug, hash::Hash};

pub(crate) type Metadata = PartialObjectMeta<Widget>;

pub(crate) trait Watched:
    Resource<DynamicType: Clone + Eq + Hash + Send + Sync>
    + Clone
    + Debug
    + DeserializeOwned
    + Send
    + Sync
    + 'static
{
}

impl<K> Watched for K where
    K: Resource<DynamicType: Clone + Eq + Hash + Send + Sync>
        + Clone
        + Debug
        + DeserializeOwned
        + Send
        + Sync
        + 'static
{
}

pub(crate) struct Peer<K: Watched = Metadata> {
    pub(crate) store: Store<K>,
    pub(crate) events: BoxStream<'static, watcher::Result<Event<K>>>,
}

impl<K: Watched> Peer<K> {
    pub(crate) fn new(config: kube::Config, kind: K::DynamicType) -> Result<Self> {
        let api = Api::<K>::all_with(config.try_into()?, &kind);
        let writer = Writer::new(kind);
        let store = writer.as_reader();
        let events = watcher(api, watcher::Config::default())
            .modify(|widget| widget.meta_mut().managed_fields = None);
        Ok(Self {
            store,
            events: reflector::reflector(writer, events).boxed(),
        })
    }
}

impl<K: Watched> Contender for Peer<K> {
    async fn list(&mut self, _version: usize) -> Result<()> {
        loop {
            match self.events.next().await.context("the watcher ended")? {
                Ok(Event::InitDone) => return Ok(()),
                Err(watcher::Error::WatchError(status)) if status.code == 410 => {}
                other => drop(other?),
            }
        }
    }

    async fn watch(&mut self, _since: usize, events: usize) -> Result<()> {
        for _ in 0..events {
            let event = self.events.next().await.context("the watcher ended")??;
            ensure!(matches!(event, Event::Apply(_) | Event::Delete(_)));
        }
        Ok(())
    }

    fn holds(&self) -> Option<usize> {
        Some(self.store.len())
    }
}

impl Follower for Peer {
    async fn sync(&mut self) -> Result<Option<usize>> {
        self.list(0).await?;
        Ok(self.holds())
    }

    async fn next_sent(&mut self) -> Result<u64> {
        let Event::Apply(widget) = self.events.next().await.context("the watcher ended")?? else {
            bail!("a foreign event");
        };
        Ok(widget
            .annotations()
            .get(SENT)
            .context("a foreign event")?
            .parse()?)
    }
}
