//! The virtual workspaces of initializers and terminators.

use super::auth::{User, unresolved};
use super::handlers::{self, Reply};
use super::request::{Request, Verb};
use super::{discovery, in_cluster, routing};
use crate::testing::api::collection::{Collection, Forwarded};
use crate::testing::api::selector::Selector;
use crate::testing::error::{Error, Result};
use crate::testing::json::Json;
use crate::testing::names::is_cluster_name;
use crate::testing::state::builtin::{self, LOGICAL_CLUSTERS};
use crate::testing::state::tenancy::{Hook, PHASE_LABEL};
use crate::testing::state::world::{ShardId, World};

pub(super) fn serve(
    world: &mut World,
    shard: ShardId,
    user: User,
    (hook, name): (Hook, &str),
    request: &Request,
) -> Result<Reply> {
    let cluster = request.cluster.as_deref().filter(|c| is_cluster_name(c));
    let cluster =
        Some(cluster.ok_or_else(|| unresolved(request))?).filter(|cluster| *cluster != "*");
    user.authorize(name.rsplit_once(':').map_or("", |(home, _)| home), request)?;

    let address = request.address();
    let own = address.is_some_and(|address| address.resource.parts() == LOGICAL_CLUSTERS)
        || hook == Hook::Terminator && request.verb == Verb::Discovery;
    if let Some(cluster) = cluster.filter(|_| !own) {
        check_access(world, shard, cluster, hook, name)?;
        return in_cluster::serve(world, shard, Some(cluster.into()), request);
    }
    let served = [builtin::definition(LOGICAL_CLUSTERS).clone()];
    let Some(address) = address else {
        return discovery::of_virtual_workspace(&served, request, |_| true);
    };
    if !own {
        return Err(Error::page_not_found());
    }
    let reads = matches!(request.verb, Verb::Get | Verb::List | Verb::Watch);
    if cluster.is_none() {
        routing::check_wildcard_verb(address, request)?;
    } else if !reads && address.subresource != "status" {
        return Err(routing::unsupported(address, request, ""));
    }
    let place = (shard, cluster.map(Into::into));
    let collection = Collection {
        forwarded: Some(Forwarded {
            visible: waiting_for(hook, name),
            hook: Some(Box::new((hook, name.into()))),
            ..Forwarded::default()
        }),
        ..routing::collection(world, place, address, request.verb, false)?
    };
    handlers::handle(world, request, address, collection)
}

fn waiting_for(hook: Hook, name: &str) -> Selector {
    let (key, value) = hook.label(name);
    let listed = Selector::label_in(key, vec![value]);
    let phase = match hook {
        Hook::Initializer => "Initializing",
        Hook::Terminator => "Terminating",
    };
    listed.and(&Selector::label_in(PHASE_LABEL.into(), vec![phase.into()]))
}

fn check_access(
    world: &World,
    shard: ShardId,
    cluster: &str,
    hook: Hook,
    name: &str,
) -> Result<()> {
    let object = Collection::builtin(shard, cluster, LOGICAL_CLUSTERS).find(world, "cluster");
    let object = object.ok_or_else(|| {
        let why = r#"logicalclusters.core.kcp.io "cluster" not found"#;
        Error::text(
            500,
            format!("error getting logicalcluster {cluster}|cluster: {why}"),
        )
    })?;
    if !waiting_for(hook, name).matches(&object.value) {
        let message = format!("{} {name:?} cannot access this workspace", hook.noun());
        return Err(Error::text(403, message));
    }
    // Unless the type grants rights of its own, kcp acts as the workspace's creator.
    let (home, kind) = name.rsplit_once(':').unwrap_or_default();
    let rules = format!("{}Permissions", hook.noun());
    let kind = world.workspace_type(home, kind);
    if object.value["spec"]["createdBy"].is_null()
        && kind.is_none_or(|kind| kind.spec[&rules].items().is_empty())
    {
        let message = format!("LogicalCluster {cluster}|cluster had no createdBy recorded");
        return Err(Error::text(500, message));
    }
    Ok(())
}
