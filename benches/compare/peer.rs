//! kube-rs: a metadata watcher into a reflector, with managedFields dropped before they are stored.

use crate::contender::Contender;
use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, stream::BoxStream};
use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Resource,
    core::{ObjectMeta, PartialObjectMeta},
    runtime::{
        WatchStreamExt,
        reflector::{self, Store},
        watcher::{self, Event, watcher},
    },
};
use std::borrow::Cow;

#[derive(Clone, Debug)]
pub(crate) struct Widget(ObjectMeta);

impl Resource for Widget {
    type DynamicType = ();
    type Scope = NamespaceResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        "Widget".into()
    }

    fn group((): &()) -> Cow<'_, str> {
        "example.io".into()
    }

    fn version((): &()) -> Cow<'_, str> {
        "v1".into()
    }

    fn plural((): &()) -> Cow<'_, str> {
        "widgets".into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.0
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.0
    }
}

type Partial = PartialObjectMeta<Widget>;

pub(crate) struct Peer {
    store: Store<Partial>,
    events: BoxStream<'static, watcher::Result<Event<Partial>>>,
}

impl Peer {
    pub(crate) fn new(config: kube::Config) -> Result<Self> {
        let (store, writer) = reflector::store();
        let events = watcher(
            Api::<Partial>::all(config.try_into()?),
            watcher::Config::default(),
        )
        .modify(|widget| widget.metadata.managed_fields = None)
        .reflect(writer);
        Ok(Self {
            store,
            events: events.boxed(),
        })
    }
}

impl Contender for Peer {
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
