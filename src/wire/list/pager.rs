//! Reads a whole list, page by page, within the limits.

use super::{
    budget::ListBudget,
    query::{Encoding, Query, is_built_in},
};
use crate::{
    model::{Error, ErrorKind, Item, Key, Object, Result},
    wire::{
        decode::{self, Decoder, Format, ListEnd, ListReader, Undecodable},
        transport::Transport,
    },
};

pub(crate) const PAGE_SIZE: usize = 500;
/// Paged attempts before a list whose token keeps expiring is asked for in one piece.
const PAGED_ATTEMPTS: usize = 2;

pub(crate) type Listed<T> = Result<T, Undecodable>;

/// Receives a list's items.
pub(crate) trait ItemSink<T>: Send {
    /// The list begins again; forget what came before.
    fn restart(&mut self);

    fn take(&mut self, items: impl Iterator<Item = Listed<T>>);
}

impl<T: Send> ItemSink<T> for Vec<Listed<T>> {
    fn restart(&mut self) {
        self.clear();
    }

    fn take(&mut self, items: impl Iterator<Item = Listed<T>>) {
        self.extend(items);
    }
}

/// Finishes decoding an item as `T`, or drops it if the client-side filter says so.
pub(crate) fn accept<T: Item>(query: &Query, item: decode::Item<'_>) -> Option<Listed<T>> {
    match item {
        Ok(decoded) if !query.filter.admits_object(&decoded.object) => None,
        Ok(decoded) => {
            let object = T::FULL.then(|| decoded.object.clone());
            let undecodable = |error| Undecodable {
                key: object.as_ref().map(Object::key),
                resource_version: object.as_ref().map(|it| it.resource_version().to_owned()),
                metadata: object.map(Box::new),
                error,
            };
            let item = if T::LAZY {
                let json = decoded.without_metadata();
                T::decode(decoded.object, &json)
            } else if T::FULL && query.filter.drop_managed_fields {
                let json = decoded.without_managed_fields();
                T::decode_tight(decoded.object, &json)
            } else {
                T::decode(decoded.object, decoded.json)
            };
            Some(item.map_err(undecodable))
        }
        Err(bad) => {
            let is_wanted = |key: &Key| query.filter.admits(key.namespace(), key.name());
            bad.key.as_ref().is_none_or(is_wanted).then_some(Err(bad))
        }
    }
}

/// All items of `query`. One that cannot be decoded fails the list, and so does an empty answer
/// without a resourceVersion.
pub(crate) async fn list_all<T: Item>(transport: &Transport, query: &Query) -> Result<Vec<T>> {
    let mut query = query.clone();
    if query.is_wildcard_metadata() && is_built_in(&query.resource) {
        query.encoding = Encoding::Full;
    }
    let mut items = Vec::new();
    let mut pager = Pager {
        transport,
        query: &query,
        decoder: &mut query.decoder(transport.limits),
        page_size: PAGE_SIZE,
    };
    if pager.list(&mut items).await?.is_empty() && items.is_empty() {
        return Err(no_resource_version());
    }
    items
        .into_iter()
        .map(|item| item.map_err(Undecodable::into_error))
        .collect()
}

/// A virtual workspace's answer when its shard does not serve the resource. A watch there stays
/// silent even once it does.
pub(crate) fn no_resource_version() -> Error {
    Error::new(
        ErrorKind::NotServed,
        "the list has no resourceVersion, so it does not tell which objects exist; \
         the export may be unbound, or its schema changing",
    )
}

impl Undecodable {
    pub(crate) fn into_error(self) -> Error {
        match self.key {
            Some(key) => self.error.context(key),
            None => self.error,
        }
    }
}

/// The resourceVersion of a list of at most one item.
pub(crate) async fn probe<T: Item>(transport: &Transport, query: &Query) -> Result<String> {
    let mut query = query.clone();
    if query.is_wildcard_metadata() && is_built_in(&query.resource) {
        // No object matches, so kcp writes to none.
        query.filter.add_labels("probe,!probe")?;
    }
    let mut pager = Pager {
        transport,
        query: &query,
        decoder: &mut query.decoder(transport.limits),
        page_size: 1,
    };
    let (mut budget, mut items) = (ListBudget::new(transport), Vec::new());
    match pager
        .page::<T>(Some(1), "", &mut budget, &mut items)
        .await?
    {
        Page::Read { end, .. } => Ok(end.resource_version),
        Page::TooLarge => Err(pager.page_too_large()),
    }
}

pub(crate) struct Pager<'a> {
    pub(crate) transport: &'a Transport,
    pub(crate) query: &'a Query,
    pub(crate) decoder: &'a mut Decoder,
    pub(crate) page_size: usize,
}

enum Page {
    Read { end: ListEnd, bytes: usize },
    TooLarge,
}

impl Pager<'_> {
    /// Returns the list's resourceVersion, which is empty if the server gave none.
    pub(crate) async fn list<T: Item>(&mut self, sink: &mut impl ItemSink<T>) -> Result<String> {
        let budget = ListBudget::new(self.transport);
        if self.query.is_wildcard_metadata() {
            return self.pages(None, budget, sink).await;
        }
        for _ in 0..PAGED_ATTEMPTS {
            match self.pages(Some(self.page_size.max(1)), budget, sink).await {
                Err(error) if error.kind() == ErrorKind::Expired => sink.restart(),
                done => return done,
            }
        }
        tracing::warn!("the continue token keeps expiring; listing without pages");
        self.pages(None, budget, sink).await
    }

    async fn pages<T: Item>(
        &mut self,
        mut limit: Option<usize>,
        mut budget: ListBudget,
        sink: &mut impl ItemSink<T>,
    ) -> Result<String> {
        let limits = self.transport.limits;
        let mut token = String::new();
        let mut retry = self.transport.retries();
        // Comparing with the token of page 1, 2, 4, 8... finds a cycle of any length.
        let (mut checkpoint, mut pages) = (String::new(), 0_usize);
        for _ in 0..limits.list_pages {
            match self.page(limit, &token, &mut budget, sink).await {
                Ok(Page::Read { end, .. }) if end.continue_token.is_empty() => {
                    return Ok(end.resource_version);
                }
                Ok(Page::Read { end, .. })
                    if [&token, &checkpoint].contains(&&end.continue_token) =>
                {
                    return Err(Error::new(
                        ErrorKind::LimitExceeded,
                        "the server repeats its continue token",
                    ));
                }
                Ok(Page::Read { end, bytes }) => {
                    // One tenant's large objects should not shrink the pages of all who follow.
                    if bytes < limits.page_bytes / 4 {
                        limit =
                            limit.map(|limit| limit.saturating_mul(2).min(self.page_size.max(1)));
                    }
                    token = end.continue_token;
                    pages += 1;
                    if pages.is_power_of_two() {
                        checkpoint.clone_from(&token);
                    }
                    retry = self.transport.retries();
                }
                Ok(Page::TooLarge) => match limit {
                    Some(items @ 2..) => limit = Some(items.div_ceil(4)),
                    _ => return Err(self.page_too_large()),
                },
                // An unpaged list may have delivered a part of itself.
                Err(error) if retry.wait_if_retryable(&error).await => {
                    if limit.is_none() {
                        sink.restart();
                    }
                }
                Err(error) => return Err(error),
            }
        }
        let message = format!(
            "the list did not end within the limit of {} pages; see Limits",
            limits.list_pages
        );
        Err(Error::new(ErrorKind::LimitExceeded, message))
    }

    /// Delivers a page whole or not at all, and an unpaged list as it arrives.
    async fn page<T: Item>(
        &mut self,
        limit: Option<usize>,
        token: &str,
        budget: &mut ListBudget,
        sink: &mut impl ItemSink<T>,
    ) -> Result<Page> {
        let (query, limits) = (self.query, self.transport.limits);
        let mut response = self.transport.open(&query.page(limit, token)?).await?;
        let mut reader =
            ListReader::new(Format::from_content_type(response.content_type()), limits);
        let (mut items, mut bytes, mut spent) = (Vec::new(), 0, *budget);
        spent.begin_page();
        while let Some(chunk) = spent.read(response.chunk()).await?? {
            bytes += chunk.len();
            if limit.is_some() && bytes > limits.page_bytes {
                return Ok(Page::TooLarge);
            }
            let mut count = 0;
            reader.push(&chunk, self.decoder, &mut |item| {
                count += 1;
                items.extend(accept(query, item));
            })?;
            spent.spend(chunk.len(), count)?;
            if limit.is_none() {
                sink.take(items.drain(..));
                // Without pages, the limit is on the bytes from one item to the next.
                if count > 0 {
                    bytes = 0;
                } else if bytes > limits.page_bytes {
                    return Ok(Page::TooLarge);
                }
            }
        }
        let end = reader.finish()?;
        sink.take(items.into_iter());
        *budget = spent;
        Ok(Page::Read { end, bytes })
    }

    fn page_too_large(&self) -> Error {
        let limit = self.transport.limits.page_bytes;
        let message = format!(
            "even a page of one item is larger than the limit of {limit} bytes; see Limits"
        );
        Error::new(ErrorKind::LimitExceeded, message)
    }
}
