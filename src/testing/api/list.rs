//! Lists, in pages that show one revision.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::{Value, json};

use super::collection::Collection;
use super::selector::Selector;
use crate::testing::error::{Cause, Error, Result};
use crate::testing::json::Json;
use crate::testing::state::store::{Key, Scope, Store, Stored};
use crate::testing::state::world::World;

/// The options of a list or a watch.
#[derive(Clone, Default)]
pub(crate) struct ListOptions {
    pub(crate) selector: Selector,
    pub(crate) resource_version: Option<u64>,
    pub(crate) resource_version_match: String,
    pub(crate) limit: Option<usize>,
    pub(crate) continue_token: String,
    pub(crate) bookmarks: bool,
    pub(crate) send_initial_events: Option<bool>,
    pub(crate) timeout_seconds: Option<u64>,
}

impl ListOptions {
    pub(super) fn scope(&self, collection: &Collection) -> Scope {
        collection.scope(
            self.selector.exact("metadata.namespace"),
            self.selector.exact("metadata.name"),
        )
    }
}

/// Where a page starts: the content of a continue token.
#[derive(serde::Serialize, serde::Deserialize)]
struct Position {
    revision: u64,
    after: Option<Key>,
    remaining: Option<usize>,
}

pub(crate) struct Page {
    pub(crate) items: Vec<Arc<Stored>>,
    pub(crate) metadata: Value,
}

pub(crate) fn forbidden_option(field: &str, why: &str) -> Error {
    Error::invalid(
        "meta.k8s.io",
        "ListOptions",
        "",
        &[Cause::forbidden(field, why)],
    )
}

/// Refuses a resourceVersion that the shard has not reached.
pub(crate) fn check_reached(store: &Store, resource_version: Option<u64>) -> Result<()> {
    match resource_version {
        Some(asked) if asked > store.revision() => {
            Err(Error::too_large_resource_version(asked, store.revision()))
        }
        _ => Ok(()),
    }
}

pub(crate) fn list(world: &World, collection: &Collection, options: &ListOptions) -> Result<Page> {
    let store = &world.shards[collection.shard].store;
    let Position {
        revision,
        after,
        remaining,
    } = starting_point(store, collection, options)?;
    let scope = options.scope(collection);
    // The watch cache answers resourceVersion 0, and does not page.
    let cached = options.resource_version == Some(0) && after.is_none();
    let limit = options.limit.filter(|_| !cached).unwrap_or(usize::MAX);
    // kcp takes the first page from its cache, ordered by cluster, and looks for the next in etcd,
    // ordered by identity. Here that always finds nothing.
    let lossy = collection.cached
        && world.shards[collection.shard]
            .catalog
            .is_spread(collection.resource());
    let mut items = store.snapshot(
        collection.resource(),
        &scope,
        (revision, after.as_ref()),
        if lossy {
            usize::MAX
        } else {
            limit.saturating_add(1)
        },
        |object| collection.shows(object) && options.selector.matches(&object.value),
    );
    if lossy && after.is_some() {
        items.clear();
    }
    let more = items.len() > limit;
    if !lossy {
        items.truncate(limit);
    }
    let last = items.last().map(|last| last.key.clone());
    collection.arrange(&mut items);
    items.truncate(limit);
    let mut metadata = json!({"resourceVersion": revision.to_string()});
    if more {
        // Counted once, for the first page, and then carried in the token.
        let countable =
            after.is_none() && revision == store.revision() && options.selector.selects_all();
        let remaining =
            remaining.or_else(|| countable.then(|| store.count(collection.resource(), scope)));
        let remaining = remaining.map(|before| before.saturating_sub(limit));
        metadata.set_or_omit(&["remainingItemCount"], remaining);
        let token = json!(Position {
            revision,
            after: last,
            remaining
        });
        metadata["continue"] = URL_SAFE_NO_PAD.encode(token.to_string()).into();
    } else if !collection.definition.is_builtin() && !collection.mixed {
        metadata["continue"] = "".into();
    }
    Ok(Page { items, metadata })
}

fn starting_point(
    store: &Store,
    collection: &Collection,
    options: &ListOptions,
) -> Result<Position> {
    let oldest = store.oldest(collection.resource());
    let matching = options.resource_version_match.as_str();
    if options.send_initial_events.is_some() {
        return Err(forbidden_option(
            "sendInitialEvents",
            "sendInitialEvents is forbidden for list",
        ));
    }
    if !matching.is_empty()
        && (options.resource_version.is_none() || !options.continue_token.is_empty())
    {
        return Err(forbidden_option(
            "resourceVersionMatch",
            "it needs a resourceVersion and no continue token",
        ));
    }
    let resource_version = options.resource_version.filter(|&asked| asked > 0);
    if !options.continue_token.is_empty() {
        if resource_version.is_some() {
            return Err(Error::new(
                400,
                "specifying resource version is not allowed when using continue",
            ));
        }
        let token = URL_SAFE_NO_PAD.decode(&options.continue_token).ok();
        let token = token.and_then(|json| serde_json::from_slice::<Position>(&json).ok());
        let position = token.ok_or_else(|| Error::new(400, "continue key is not valid"))?;
        check_reached(store, Some(position.revision))?;
        return if position.revision < oldest {
            Err(Error::expired_continue())
        } else {
            Ok(position)
        };
    }
    check_reached(store, resource_version)?;
    let exact = matching == "Exact" || matching.is_empty() && options.limit.is_some();
    match resource_version.filter(|_| exact) {
        Some(asked) if asked < oldest => Err(Error::new(
            410,
            "The resourceVersion for the provided list is too old.",
        )),
        asked => Ok(Position {
            revision: asked.unwrap_or(store.revision()),
            after: None,
            remaining: None,
        }),
    }
}
