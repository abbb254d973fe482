//! Answers a request that a shard has let in, for one logical cluster or for all.

use std::sync::Arc;

use http::header::ACCEPT;
use serde_json::json;

use super::accept::{Encoding, routes_as_partial};
use super::handlers::{self, Reply};
use super::request::{Request, Target, Verb};
use super::{discovery, openapi, reviews, routing};
use crate::testing::error::{Error, Result};
use crate::testing::state::builtin;
use crate::testing::state::definition::Definition;
use crate::testing::state::world::{ShardId, World};

/// `cluster` is `None` for `*`.
pub(super) fn serve(
    world: &mut World,
    shard: ShardId,
    cluster: Option<String>,
    request: &Request,
) -> Result<Reply> {
    let name = cluster.as_deref().unwrap_or("*");
    routing::check_active(world, shard, name, request)?;
    let late = routing::late_apis(world, shard, name, request);
    let Some(address) = request.address() else {
        let state = &world.shards[shard];
        if state.starting && matches!(&request.target, Target::Other(path) if path == &["readyz"]) {
            return Err(Error::text(
                500,
                "[-]informer-sync failed: reason withheld\nreadyz check failed",
            ));
        }
        let mut served = state.catalog.served(name);
        served
            .retain(|d| !late.contains(&d.resource) && (d.identity.is_empty() || !state.starting));
        if request.strict {
            served.extend(reviews::definitions());
        }
        return describe(&served, request);
    };
    if cluster.is_none() {
        routing::check_wildcard_verb(address, request)?;
    }
    if request.verb == Verb::Other {
        return Err(Error::method_not_allowed());
    }
    if late.contains(&address.resource) {
        return Err(Error::page_not_found());
    }
    if request.strict && reviews::is_review_group(&address.resource.group) {
        return reviews::serve(request, address);
    }
    let partial = routes_as_partial(request.header(ACCEPT));
    let collection = routing::collection(world, (shard, cluster), address, request.verb, partial)?;
    handlers::handle(world, request, address, collection)
}

/// Discovery, and the other paths that are no resources.
fn describe(served: &[Arc<Definition>], request: &Request) -> Result<Reply> {
    if request.method != http::Method::GET {
        return Err(Error::method_not_allowed());
    }
    if request.verb == Verb::Discovery {
        Encoding::negotiate(request.header(ACCEPT))?;
    }
    let document = match &request.target {
        Target::Groups => Some(discovery::groups(served)),
        Target::Group(group) => discovery::group(served, group),
        Target::GroupVersion(group, version) => {
            let list = discovery::resources(served, group, version, |_| false);
            let reserved = group.ends_with(".k8s.io") || group.ends_with(".kubernetes.io");
            match list["resources"][0].is_null() {
                true if builtin::is_builtin_group(group) => return Err(Error::no_such_resource()),
                true if reserved => None,
                _ => Some(list),
            }
        }
        Target::Other(path) => match *path.iter().map(String::as_str).collect::<Vec<_>>() {
            ["healthz" | "livez" | "readyz"] => return Ok(Reply::Text("ok")),
            ["openapi", "v3", ref rest @ ..] => Some(openapi::document(served, &rest.join("/"))),
            ["version"] => Some(json!({
                "major": "1", "minor": "34", "gitVersion": "v1.34.0+kcp-embedded", "gitCommit": "", "gitTreeState": "",
                "buildDate": "1970-01-01T00:00:00Z", "goVersion": "", "compiler": "rustc", "platform": std::env::consts::OS,
            })),
            _ => None,
        },
        Target::Resource(_) => None,
    };
    document
        .as_ref()
        .map(Reply::ok)
        .ok_or_else(Error::page_not_found)
}
