//! Hands a request to the part of the server that answers it.

use http::header::ACCEPT;
use serde_json::json;

use super::accept::{Encoding, routes_as_partial};
use super::auth::{User, forbidden};
use super::handlers::{self, Reply};
use super::request::{Request, Target, Verb};
use super::{discovery, openapi, routing, virtual_workspace};
use crate::testing::error::{Error, Result};
use crate::testing::state::builtin;
use crate::testing::state::world::{ROOT_SHARD, ShardId, World};

/// `shard` is `None` for a request to the front proxy.
pub(super) fn dispatch(
    world: &mut World,
    shard: Option<ShardId>,
    request: &Request,
) -> Result<Reply> {
    let user = User::authenticate(
        request,
        shard.and_then(|shard| world.shards[shard].token.as_deref()),
    )?;
    let shard = shard.map_or_else(|| proxy(world, request), Ok)?;
    if let Some(service) = &request.service {
        return virtual_workspace::serve(world, shard, user, service, request);
    }
    let cluster = routing::cluster(world, shard, request.cluster.as_deref())?;
    if request.verb != Verb::Other {
        user.authorize(cluster.as_deref().unwrap_or("*"), request)?;
    }
    let Some(address) = request.address() else {
        return describe(world, shard, cluster.as_deref().unwrap_or("*"), request);
    };
    if cluster.is_none() {
        routing::check_wildcard_verb(address, request.verb)?;
    }
    if request.verb == Verb::Other {
        return Err(Error::method_not_allowed());
    }
    let partial = routes_as_partial(request.header(ACCEPT));
    let collection = routing::collection(world, (shard, cluster), address, request.verb, partial)?;
    handlers::handle(world, request, address, collection)
}

/// The shard to which the front proxy forwards. It never fans out.
fn proxy(world: &World, request: &Request) -> Result<ShardId> {
    let shard = match request
        .cluster
        .as_deref()
        .filter(|_| request.service.is_none())
    {
        Some(path) => {
            world
                .locate(path)
                .ok_or_else(|| forbidden(request, "workspace access not permitted"))?
                .1
                .shard
        }
        None => ROOT_SHARD,
    };
    if world.shards[shard].down {
        Err(Error::text(502, "Bad Gateway"))
    } else {
        Ok(shard)
    }
}

/// Discovery, and the other paths that are no resources.
fn describe(world: &World, shard: ShardId, cluster: &str, request: &Request) -> Result<Reply> {
    if request.method != http::Method::GET {
        return Err(Error::method_not_allowed());
    }
    if request.verb == Verb::Discovery {
        Encoding::negotiate(request.header(ACCEPT))?;
    }
    let served = world.shards[shard].catalog.served(cluster);
    let document = match &request.target {
        Target::Groups => Some(discovery::groups(&served)),
        Target::Group(group) => discovery::group(&served, group),
        Target::GroupVersion(group, version) => {
            let list = discovery::resources(&served, group, version, |_| false);
            let reserved = group.ends_with(".k8s.io") || group.ends_with(".kubernetes.io");
            match list["resources"][0].is_null() {
                true if builtin::is_builtin_group(group) => return Err(Error::no_such_resource()),
                true if reserved => None,
                _ => Some(list),
            }
        }
        Target::Other(path) => match *path.iter().map(String::as_str).collect::<Vec<_>>() {
            ["healthz" | "livez" | "readyz"] => return Ok(Reply::Text("ok")),
            ["openapi", "v3", ref rest @ ..] => Some(openapi::document(&served, &rest.join("/"))),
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
