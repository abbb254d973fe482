//! One shard's virtual workspace for APIExports.

use std::sync::Arc;

use http::header::ACCEPT;
use serde_json::{Value, json};

use super::accept::Encoding;
use super::auth::{User, forbidden, unresolved};
use super::handlers::{self, Reply};
use super::request::{Address, Request, Verb};
use super::{discovery, options, routing};
use crate::testing::api::claims::{self, EXPORT_LABEL, REFLEXIVE};
use crate::testing::api::collection::{Collection, Forwarded};
use crate::testing::api::selector::Selector;
use crate::testing::api::view::View;
use crate::testing::api::watch::Watch;
use crate::testing::error::{Cause, Error, Result};
use crate::testing::json::Json;
use crate::testing::names::{is_cluster_name, is_workspace_path};
use crate::testing::settings::NoBinding;
use crate::testing::state::builtin::{self, BINDINGS, EXPORTS};
use crate::testing::state::definition::{Definition, GroupResource};
use crate::testing::state::exports::bound_export;
use crate::testing::state::store::Stored;
use crate::testing::state::world::{ShardId, World};

pub(super) fn serve(
    world: &mut World,
    shard: ShardId,
    user: User,
    service: &[String],
    request: &Request,
) -> Result<Reply> {
    let is_name = |cluster: &str| is_workspace_path(cluster) && is_cluster_name(cluster);
    let (export_cluster, name, cluster) = match (service, request.cluster.as_deref()) {
        ([kind, export_cluster, name], Some(cluster))
            if kind == "apiexport" && (cluster == "*" || is_name(cluster)) =>
        {
            (
                export_cluster,
                name,
                Some(cluster).filter(|cluster| *cluster != "*"),
            )
        }
        _ => return Err(unresolved(request)),
    };
    user.authorize(export_cluster, request)?;
    // The segment is a lookup key, so a path finds nothing.
    let export = match (
        world
            .export(export_cluster, name)
            .filter(|_| is_name(export_cluster)),
        user,
    ) {
        (Some(export), _) => export.clone(),
        (None, User::Admin) => return Err(Error::page_not_found()),
        (None, _) if request.strict => {
            let why = format!("API export not found: apiexport.apis.kcp.io {name:?} not found");
            return Err(Error::text(
                500,
                format!("Internal Server Error: {:?}: {why}", request.path),
            ));
        }
        (None, _) => return Err(Error::new(500, "API export not found")),
    };
    let served = served(world, &export);
    let Some(address) = request.address() else {
        return discovery::of_virtual_workspace(&served, request, |d| is_read_only(&export, d));
    };
    let own = |binding: &&Arc<Stored>| bound_export(&binding.value) == Some((export_cluster, name));
    let binding = cluster
        .and_then(|cluster| world.bindings(shard, cluster).find(own))
        .cloned();
    if !matches!(user, User::Admin)
        && cluster.is_some()
        && !binding
            .as_ref()
            .is_some_and(|b| allows(b, &export, address, request.verb))
    {
        return Err(forbidden(request, "access denied"));
    }

    let definition = served
        .iter()
        .find(|d| d.resource == address.resource && d.serves(&address.version));
    let definition = definition
        .filter(|_| address.identity.is_none())
        .ok_or_else(Error::page_not_found)?;
    if cluster.is_none() {
        routing::check_wildcard_verb(address, request)?;
        if !address.namespace.is_empty() {
            return Err(not_across_namespaces(address, request));
        }
    }
    if is_read_only(&export, definition)
        && !matches!(request.verb, Verb::Get | Verb::List | Verb::Watch)
    {
        return Err(Error::method_not_allowed());
    }
    if let Err(error) = routing::check_active(world, shard, cluster.unwrap_or("*"), request) {
        if cluster.is_some() {
            return Err(error);
        }
        // The shard breaks off the virtual workspace's own request.
        let (url, why) = (
            &world.shards[shard].url,
            "stream error: stream ID 1; INTERNAL_ERROR; received from peer",
        );
        let (_, path) = request.path.split_once("/clusters/*").unwrap_or_default();
        return Err(
            Error::new(500, format!("Get \"{url}/clusters/%2A{path}\": {why}")).with_reason(""),
        );
    }
    let late = routing::late_apis(world, shard, cluster.unwrap_or("*"), request);
    let forwarded = Some(restriction(
        world,
        &export,
        binding.as_deref(),
        &address.resource,
    ));
    let on_shard = Address {
        identity: Some(definition.identity.clone()).filter(|i| !i.is_empty()),
        ..address.clone()
    };
    match routing::collection(
        world,
        (shard, cluster.map(Into::into)),
        &on_shard,
        request.verb,
        false,
    ) {
        Ok(collection) if !late.contains(&address.resource) => handlers::handle(
            world,
            request,
            address,
            Collection {
                forwarded,
                ..collection
            },
        ),
        _ if request.verb.reads_collection() && world.settings.no_binding == NoBinding::Empty => {
            let collection = Collection {
                version: address.version.clone(),
                ..Collection::new(shard, "*", definition)
            };
            nothing(world, request, collection)
        }
        _ if request.strict => Err(unserved(address, request)),
        _ => Err(Error::no_such_resource()),
    }
}

fn not_across_namespaces(address: &Address, request: &Request) -> Error {
    let why = "cross-cluster LIST and WATCH are required to be cross-namespace";
    if request.strict {
        let message = format!("{why}, not scoped to namespace {}", address.namespace);
        Error::new(400, message).with_reason("")
    } else {
        Error::new(400, why)
    }
}

/// What becomes of the shard's plain 404. For a patch it looks just like a missing object.
fn unserved(address: &Address, request: &Request) -> Error {
    let (group, plural) = address.resource.parts();
    if request.verb == Verb::Patch {
        return Error::not_found(group, plural, &address.name);
    }
    let cause = Cause::new("UnexpectedServerResponse", "", "404 page not found");
    Error::no_such_resource().with_causes(&[cause])
}

fn asked<'a>(export: &'a Stored, resource: &GroupResource) -> Option<&'a Value> {
    export.value["spec"]["permissionClaims"]
        .items()
        .iter()
        .find(|claim| claims::covers(claim, resource))
}

fn is_read_only(export: &Stored, definition: &Definition) -> bool {
    definition.resource.parts() == BINDINGS && asked(export, &definition.resource).is_none()
}

/// The exported resources, the claimed ones whether accepted or not, and `apibindings`.
fn served(world: &World, export: &Stored) -> Vec<Arc<Definition>> {
    let mut served = world.exported(export);
    served.extend(
        builtin::all()
            .filter(|d| d.resource.parts() == BINDINGS || asked(export, &d.resource).is_some())
            .cloned(),
    );
    for claim in export.value["spec"]["permissionClaims"]
        .items()
        .iter()
        .filter(|c| !c["identityHash"].text().is_empty())
    {
        let source = world
            .everywhere(EXPORTS)
            .find(|(_, other)| other.value["status"]["identityHash"] == claim["identityHash"]);
        let offered = source
            .map(|(_, other)| world.exported(other))
            .unwrap_or_default();
        served.extend(
            offered
                .into_iter()
                .filter(|definition| claims::covers(claim, &definition.resource)),
        );
    }
    served
}

/// Whether a consumer's binding lets the provider do this.
fn allows(binding: &Stored, export: &Stored, address: &Address, verb: Verb) -> bool {
    let (resource, name) = (&address.resource, verb.name());
    let binds =
        |entry: &Value| (entry["group"].text(), entry["resource"].text()) == resource.parts();
    let grants = |claim: &Value| {
        let asked = asked(export, resource).map_or(&[][..], |asked| asked["verbs"].items());
        claim["verbs"]
            .items()
            .iter()
            .any(|verb| asked.contains(verb) && (*verb == name || verb == "*"))
    };
    binding.value["status"]["boundResources"]
        .items()
        .iter()
        .any(binds)
        || claims::accepted(&binding.value, resource).any(grants)
        || resource.parts() == BINDINGS && matches!(verb, Verb::Get | Verb::List | Verb::Watch)
}

/// Claimed objects are found by their claim label, which is hashed from the export's claim.
fn restriction(
    world: &World,
    export: &Stored,
    binding: Option<&Stored>,
    resource: &GroupResource,
) -> Forwarded {
    let is_bindings = resource.parts() == BINDINGS;
    let visible = match asked(export, resource) {
        Some(claim) => {
            let value = claims::label_value(world.settings.claim_label_form, &export.value, claim);
            let values = [value]
                .into_iter()
                .chain(is_bindings.then(|| REFLEXIVE.into()));
            Selector::label_in(claims::label_key(export), values.collect())
        }
        None if is_bindings => Selector::label_in(
            EXPORT_LABEL.into(),
            vec![claims::export_hash(&export.key.cluster, &export.key.name)],
        ),
        None => Selector::default(),
    };
    let accepted = binding.and_then(|binding| claims::accepted(&binding.value, resource).next());
    Forwarded {
        visible,
        claim_selector: accepted
            .map(|claim| claim["selector"].clone())
            .unwrap_or_default(),
        hook: None,
    }
}

/// An empty list without a resourceVersion, or a watch that never reports anything.
fn nothing(world: &mut World, request: &Request, collection: Collection) -> Result<Reply> {
    let partial =
        Encoding::negotiate(request.header(ACCEPT))?.partial(request.verb == Verb::List)?;
    let view = View {
        collection,
        partial,
    };
    if request.verb == Verb::List {
        let bare = request.strict && partial.is_none();
        let metadata = if bare { Value::Null } else { json!({}) };
        return Ok(Reply::Json {
            code: 200,
            body: view.list(&metadata, std::iter::empty()),
            warnings: Vec::new(),
        });
    }
    // No cluster is named `*`, so no object ever falls into this collection.
    let mut options = options::list(request, &view.collection)?;
    (options.bookmarks, options.resource_version) = (false, None);
    Ok(Reply::Watch(Box::new(Watch::open(world, view, options)?)))
}
