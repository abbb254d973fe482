//! From a URL to the logical cluster and the collection that it means on a shard.

use super::request::{Address, Request, Target, Verb};
use crate::testing::api::collection::Collection;
use crate::testing::error::{Error, Result, qualified};
use crate::testing::names::{is_cluster_name, is_workspace_path};
use crate::testing::state::builtin::{self, LOGICAL_CLUSTERS};
use crate::testing::state::definition::GroupResource;
use crate::testing::state::world::{ShardId, World};

/// The cluster's name, or `None` for `*`. Nothing checks that a name exists.
pub(super) fn cluster(
    world: &World,
    shard: ShardId,
    segment: Option<&str>,
) -> Result<Option<String>> {
    match segment.unwrap_or("system:admin") {
        "*" => Ok(None),
        path if !is_workspace_path(path) => Err(Error::new(
            400,
            format!("invalid cluster: {path:?} does not match the regex"),
        )),
        name if is_cluster_name(name) => Ok(Some(name.into())),
        path => match world.locate(path).filter(|_| !world.shards[shard].starting) {
            Some((name, location)) if location.shard == shard => Ok(Some(name.into())),
            Some(_) if !world.settings.strict => {
                Err(Error::text(429, "Not found on this shard").with_retry_after(1))
            }
            _ => Err(Error::not_found("tenancy.kcp.io", "workspaces", path)),
        },
    }
}

/// An inactive cluster serves only its LogicalCluster, and stops all other wildcards of its shard.
pub(super) fn check_active(
    world: &World,
    shard: ShardId,
    cluster: &str,
    request: &Request,
) -> Result<()> {
    let inactive = &world.shards[shard].inactive;
    let exempt = request
        .address()
        .is_some_and(|address| address.resource.parts() == LOGICAL_CLUSTERS);
    if cluster == "*" && !inactive.is_empty() && !exempt {
        let why = "Timeout: request did not complete within the allotted timeout";
        Err(Error::new(504, why))
    } else if inactive.contains(cluster) && !exempt {
        let ((group, plural), why) = (LOGICAL_CLUSTERS, "logical cluster is marked inactive");
        Err(Error::forbidden(group, plural, cluster, why))
    } else {
        Ok(())
    }
}

/// The resources that a binding shows as bound, but that this request does not find yet.
pub(super) fn late_apis(
    world: &mut World,
    shard: ShardId,
    cluster: &str,
    request: &Request,
) -> Vec<GroupResource> {
    let (late, mut missed) = (&mut world.shards[shard].late, Vec::new());
    late.retain(|(bound_in, resource), misses| {
        let asked =
            matches!(request.target, Target::Groups) || request.group() == Some(&resource.group);
        if bound_in == cluster && asked {
            missed.push(resource.clone());
            *misses -= usize::from(!world.settings.bindings_held);
        }
        *misses > 0
    });
    missed
}

pub(super) fn check_wildcard_verb(address: &Address, request: &Request) -> Result<()> {
    if request.verb.reads_collection() {
        return Ok(());
    }
    Err(unsupported(address, request, " in the `*` logical cluster"))
}

pub(super) fn unsupported(address: &Address, request: &Request, place: &str) -> Error {
    let (verb, (group, plural)) = (request.verb.name(), address.resource.parts());
    let message = if request.strict {
        let resource = qualified(plural, group);
        format!("{verb} is not supported on resources of kind {resource:?}{place}")
    } else {
        format!("{verb} is not supported{place}")
    };
    Error::new(405, message).about(group, plural, "")
}

pub(super) fn collection(
    world: &World,
    (shard, cluster): (ShardId, Option<String>),
    address: &Address,
    verb: Verb,
    partial: bool,
) -> Result<Collection> {
    let (catalog, resource, identity) = (
        &world.shards[shard].catalog,
        &address.resource,
        address.identity.as_deref(),
    );
    if identity == Some("") {
        return Err(Error::new(
            500,
            format!(
                "invalid resource {}: the identity is empty",
                resource.plural
            ),
        ));
    }
    let definition = match (&cluster, builtin::find(resource)) {
        (_, Some(everywhere)) => Some(everywhere),
        (Some(cluster), _) => catalog
            .find(cluster, resource)
            .filter(|d| identity.is_none_or(|i| i == d.identity)),
        (None, _) if partial && world.settings.strict => catalog
            .first(resource)
            // An identity must be bound on this shard, though it does not narrow the list.
            .filter(|_| identity.is_none() || catalog.stand_in(resource, identity).is_some()),
        (None, _) => catalog
            .stand_in(resource, identity)
            .filter(|_| partial || identity.is_some()),
    };
    let missing = || {
        if builtin::is_builtin_group(&resource.group) {
            Error::no_such_resource()
        } else {
            Error::page_not_found()
        }
    };
    let definition = definition.ok_or_else(missing)?;
    let mixed = cluster.is_none() && partial && !definition.is_builtin();
    if !mixed && !definition.serves(&address.version) {
        return Err(missing());
    }
    match (definition.namespaced, address.namespace.is_empty()) {
        (true, true) if verb.reads_collection() => {}
        (true, true) if definition.is_builtin() && address.name.is_empty() => {
            return Err(Error::method_not_allowed());
        }
        (true, true) | (false, false) => return Err(missing()),
        _ => {}
    }
    let (version, namespace) = (address.version.clone(), address.namespace.clone());
    Ok(Collection {
        version,
        cluster,
        namespace,
        mixed,
        cached: mixed && world.settings.strict,
        ..Collection::new(shard, "", definition)
    })
}
