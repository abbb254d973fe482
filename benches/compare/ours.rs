//! This crate's informer with its default settings, and one subscriber.

use crate::contender::Contender;
use anyhow::{Context, Result, ensure};
use futures_util::{FutureExt, StreamExt};
use kcp_kube::{Client, Event, Events, Informer};

pub(crate) struct Ours {
    informer: Informer,
    events: Events,
}

impl Ours {
    pub(crate) fn new(config: kube::Config) -> Result<Self> {
        let informer = Client::from_config(config)?
            .informer("widgets.v1.example.io")
            .start()?;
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
                .is_some_and(|object| object.resource_version() == version)
            {
                return Ok(count);
            }
        }
    }
}

impl Contender for Ours {
    async fn list(&mut self, version: usize) -> Result<()> {
        // The last object of each list has the list's resourceVersion.
        self.until(version).await?;
        // Only `Synced` may be left.
        if let Some(event) = self.events.next().now_or_never().flatten() {
            ensure!(
                matches!(event, Event::Synced),
                "{event:?} came after the list"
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
