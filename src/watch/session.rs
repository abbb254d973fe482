//! One list, and the watches that follow from it.

use super::{
    intake::Intake,
    settings::Context,
    stream::{Notice, WatchStream, broken},
};
use crate::{
    decode::Decoder,
    error::{Error, ErrorKind, Result},
    item::Item,
    list::{self, Collector, Pager, Query},
    name::{EndpointKind, syntax},
};
use std::time::Duration;
use tokio::time::timeout;

/// A streaming list that is quiet for this long comes from a server that does not know them.
const STREAMING_PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Session<T> {
    pub(super) query: Query,
    decoder: Decoder,
    /// Where the next watch resumes.
    pub(super) resource_version: String,
    /// Set after a watch that told nothing, or could not connect.
    pub(super) may_be_ahead: bool,
    /// The rest of a streaming list, which goes on as the first watch.
    open: Option<WatchStream<T>>,
}

/// How newer virtual workspaces say that nobody has bound the export. A watch there stays silent
/// even once somebody has.
fn no_resource_version() -> Error {
    Error::new(ErrorKind::NotServed, "the list has no resourceVersion")
}

impl<T: Item> Session<T> {
    pub(super) async fn from_pages(
        context: &Context,
        query: Query,
        intake: &mut Intake<T>,
    ) -> Result<Self> {
        let mut session = Self::new(context, query);
        let mut listing = intake.begin_list();
        session.resource_version = session.pager(context).list(&mut listing).await?;
        if session.resource_version.is_empty() {
            return Err(no_resource_version());
        }
        listing.commit(&session.resource_version);
        Ok(session)
    }

    pub(super) async fn from_stream(
        context: &Context,
        query: Query,
        intake: &mut Intake<T>,
    ) -> Result<Self> {
        let mut session = Self::new(context, query);
        let mut stream = WatchStream::open(context, &session.query, None).await?;
        let (mut listing, mut count) = (intake.begin_list(), 0);
        while session.resource_version.is_empty() {
            let is_overdue = stream.is_overdue();
            let chunk = timeout(STREAMING_PATIENCE, stream.chunk()).await.ok();
            let chunk = chunk
                .filter(|_| !is_overdue)
                .ok_or_else(|| Error::new(ErrorKind::Timeout, "the streaming list did not end"))?;
            stream.read(
                &chunk.ok_or_else(|| broken("the streaming list was cut"))?,
                &session.query,
                &mut session.decoder,
            );
            let mut notices = std::mem::take(&mut stream.notices).into_iter();
            let mut items = Vec::with_capacity(notices.len());
            for notice in notices.by_ref() {
                match notice {
                    Notice::Object {
                        item,
                        deleted: false,
                    } => items.push(item),
                    Notice::Object { .. } => {
                        return Err(broken("the streaming list has a deletion before its end"));
                    }
                    Notice::Failed(error) => return Err(error),
                    Notice::Listed { resource_version } if resource_version.is_empty() => {
                        return Err(no_resource_version());
                    }
                    Notice::Listed { resource_version } => {
                        session.resource_version = resource_version;
                        break;
                    }
                }
            }
            stream.notices.extend(notices);
            count += items.len();
            list::check_count(count, context.transport.limits.list_objects)?;
            listing.take(items.into_iter());
        }
        listing.commit(&session.resource_version);
        stream.last_heard = None;
        session.open = Some(stream);
        Ok(session)
    }

    fn new(context: &Context, query: Query) -> Self {
        Self {
            decoder: query.decoder(context.transport.limits),
            query,
            resource_version: String::new(),
            may_be_ahead: false,
            open: None,
        }
    }

    fn pager<'a>(&'a mut self, context: &'a Context) -> Pager<'a> {
        Pager {
            transport: &context.transport,
            query: &self.query,
            decoder: &mut self.decoder,
            page_size: context.options.page_size,
        }
    }

    /// The next watch. `resumed` says that time has passed since the list.
    pub(super) async fn watch(
        &mut self,
        context: &Context,
        resumed: bool,
    ) -> Result<WatchStream<T>> {
        if let Some(stream) = self.open.take() {
            return Ok(stream);
        }
        if resumed {
            self.expect_binding(context).await?;
        }
        if self.may_be_ahead {
            self.expect_server_ahead(context).await?;
        }
        let stream = WatchStream::open(context, &self.query, Some(&self.resource_version)).await?;
        self.expect_binding(context).await?;
        Ok(stream)
    }

    /// A server restored from a backup accepts a watch from its future, and says nothing.
    async fn expect_server_ahead(&mut self, context: &Context) -> Result<()> {
        let current = self.pager(context).probe::<T>().await?;
        match syntax::is_older(&current, &self.resource_version) {
            true => Err(Error::new(
                ErrorKind::Expired,
                "the server has gone back to an older resourceVersion",
            )),
            false => Ok(()),
        }
    }

    /// Only a virtual workspace that has a binding both before and after a watch opens is known
    /// not to have given a silent one.
    async fn expect_binding(&mut self, context: &Context) -> Result<()> {
        let is_export = self.query.view.endpoint.kind() == EndpointKind::Export;
        match is_export && self.pager(context).probe::<T>().await?.is_empty() {
            true => Err(no_resource_version()),
            false => Ok(()),
        }
    }

    /// Puts `chunk`, and whatever `stream` had read before, into the store.
    pub(super) fn absorb(
        &mut self,
        stream: &mut WatchStream<T>,
        chunk: &[u8],
        intake: &mut Intake<T>,
        problems_changed: &mut bool,
    ) -> Result<()> {
        stream.read(chunk, &self.query, &mut self.decoder);
        let mut result = Ok(());
        let mut changes = Vec::with_capacity(stream.notices.len());
        for notice in std::mem::take(&mut stream.notices) {
            match notice {
                Notice::Object { item, deleted } => {
                    // Without a key, only a new list can tell what this was about.
                    if let Some(bad) = item.as_ref().err().filter(|bad| bad.key.is_none()) {
                        result = Err(bad.error.clone().with_kind(ErrorKind::Decode));
                    }
                    changes.extend(intake.event(item, deleted, problems_changed));
                }
                Notice::Listed { .. } => {}
                Notice::Failed(error) => result = result.and(Err(error)),
            }
        }
        self.resource_version.clone_from(&stream.resource_version);
        intake.cache.apply(
            &intake.endpoint,
            changes.into_iter(),
            &self.resource_version,
        );
        result
    }
}
