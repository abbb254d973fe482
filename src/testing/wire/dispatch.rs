//! Hands a request to the part of the server that answers it.

use super::auth::{User, forbidden};
use super::handlers::Reply;
use super::request::{Request, Verb};
use super::{in_cluster, lifecycle, routing, virtual_workspace};
use crate::testing::error::{Error, Result};
use crate::testing::state::tenancy::Hook;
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
    world.by_shard_admin = matches!(user, User::Admin);
    let (shard, segment) = match shard {
        Some(shard) => (shard, request.cluster.as_deref()),
        None => proxy(world, request)?,
    };
    let strict = request.strict;
    // A starting shard has not read its RBAC rules yet.
    let too_early = world.shards[shard].starting && matches!(user, User::Provider(_));
    if let Some(service) = &request.service {
        return match (
            &service[..],
            service.first().and_then(|s| Hook::of_service(s)),
        ) {
            _ if too_early => Err(forbidden(request, "access denied")),
            ([_, name], Some(hook)) if strict => {
                lifecycle::serve(world, shard, user, (hook, name), request)
            }
            _ => virtual_workspace::serve(world, shard, user, service, request),
        };
    }
    let cluster = routing::cluster(world, shard, segment)?;
    if request.verb != Verb::Other {
        let name = cluster.as_deref().unwrap_or("*");
        user.authorize(name, request)?;
        let elsewhere = match user {
            User::Admin => false,
            User::Provider(_) if !strict => false,
            _ => !world.hosts(shard, name),
        };
        if too_early || elsewhere {
            return Err(forbidden(request, "access denied"));
        }
    }
    in_cluster::serve(world, shard, cluster, request)
}

/// The shard to which the front proxy forwards, and the cluster's name. It never fans out.
fn proxy<'a>(world: &'a World, request: &Request) -> Result<(ShardId, Option<&'a str>)> {
    let path = request.cluster.as_deref();
    let (shard, cluster) = match path.filter(|_| request.service.is_none()) {
        Some(path) => {
            let (cluster, location) = world
                .locate(path)
                .ok_or_else(|| forbidden(request, "workspace access not permitted"))?;
            (location.shard, Some(cluster))
        }
        None => (ROOT_SHARD, None),
    };
    if world.shards[shard].down {
        Err(Error::text(502, "Bad Gateway"))
    } else {
        Ok((shard, cluster))
    }
}
