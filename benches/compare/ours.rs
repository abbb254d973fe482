//! This crate's informer with its default settings, and one subscriber.

use crate::{
    contender::Contender,
    real::{Follower, SENT},
    widget::WIDGETS,
};
use anyhow::{Context, Result, ensure};
use futures_util::{FutureExt, StreamExt};
use kcp_kube::{Client, Event, Events, Informer, InformerBuilder, Item, Object, WatchOptions};

pub(crate) struct Ours<T = Object> {
    informer: Informer<T>,
    events: Events<T>,
}

impl<T: Item> Ours<T> {
    pub(crate) fn new(
        config: kube::Config,
        form: impl FnOnce(InformerBuilder) -> InformerBuilder<T>,
    ) -> Result<Self> {
        Self::with_options(config, WatchOptions::default(), form)
    }

    pub(crate) fn with_options(
        config: kube::Config,
        options: WatchOptions,
        form: impl FnOnce(InformerBuilder) -> InformerBuilder<T>,
    ) -> Result<Self> {
        let client = Client::builder().watch_options(options).config(config)?;
        let informer = form(client.informer(WIDGETS)).start()?;
        Ok(Self {
            events: informer.subscribe(),
            informer,
        })
    }

    /// Takes events up to the one with that resourceVersion, and counts them.
    async fn until(&mut self, version: usize) -> Result<usize> {
        let (version, mut count) = (version.to_string(), 0);
        loop {
            let event = self.events.next().await.context("the events ended")?;
            count += usize::from(!matches!(event, Event::Synced));
            if event
                .object()
                .is_some_and(|object| object.as_ref().resource_version() == version)
            {
                return Ok(count);
            }
        }
    }
}

impl<T: Item> Contender for Ours<T> {
    async fn list(&mut self, version: usize) -> Result<()> {
        // The last object of each list has the list's resourceVersion.
        self.until(version).await?;
        // Only `Synced` may be left.
        if let Some(event) = self.events.next().now_or_never().flatten() {
            ensure!(
                matches!(event, Event::Synced),
                "an event came after the list"
            );
        }
        Ok(())
    }

    async fn watch(&mut self, since: usize, events: usize) -> Result<()> {
        let seen = self.until(since + events).await?;
        ensure!(
            seen == events,
            "the subscriber saw {seen} of {events} events"
        );
        Ok(())
    }

    fn holds(&self) -> Option<usize> {
        Some(self.informer.store().len())
    }
}

impl Follower for Ours {
    async fn sync(&mut self) -> Result<Option<usize>> {
        while !matches!(self.events.next().await, Some(Event::Synced) | None) {}
        Ok(self.holds())
    }

    async fn next_sent(&mut self) -> Result<u64> {
        let event = self.events.next().await.context("the events ended")?;
        let sent = event.object().and_then(|object| object.annotation(SENT));
        Ok(sent.context("a foreign event")?.parse()?)
    }
}
