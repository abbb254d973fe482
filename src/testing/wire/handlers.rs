//! One function per verb, on a collection that routing has found.

use http::header::ACCEPT;
use serde_json::{Value, json};

use super::accept::Encoding;
use super::options::{self, APPLY};
use super::request::{Address, Request, Verb};
use crate::testing::api::collection::Collection;
use crate::testing::api::delete::{self, Deletion};
use crate::testing::api::list::{self, ListOptions};
use crate::testing::api::patch::PatchKind;
use crate::testing::api::view::View;
use crate::testing::api::watch::Watch;
use crate::testing::api::write::Write;
use crate::testing::error::{Error, Result, details};
use crate::testing::json::Json;
use crate::testing::state::builtin::NAMESPACES;
use crate::testing::state::world::World;

pub(super) enum Reply {
    Json {
        code: u16,
        body: Vec<u8>,
        warnings: Vec<String>,
    },
    Text(&'static str),
    Watch(Box<Watch>),
}

impl Reply {
    pub(super) fn ok(body: &Value) -> Self {
        Self::Json {
            code: 200,
            body: body.to_string().into_bytes(),
            warnings: Vec::new(),
        }
    }
}

pub(super) fn handle(
    world: &mut World,
    request: &Request,
    address: &Address,
    collection: Collection,
) -> Result<Reply> {
    let version = collection.definition.version(&collection.version);
    let deprecation = version.and_then(|version| version.deprecation.clone());
    let mut reply = by_verb(world, request, address, collection)?;
    if let Reply::Json { warnings, .. } = &mut reply {
        warnings.extend(deprecation.filter(|_| world.settings.strict));
    }
    Ok(reply)
}

fn by_verb(
    world: &mut World,
    request: &Request,
    address: &Address,
    collection: Collection,
) -> Result<Reply> {
    let name = address.name.as_str();
    let status = match address.subresource.as_str() {
        "" => false,
        "status" if collection.has_status() => true,
        _ if collection.definition.is_builtin() => return Err(Error::no_such_resource()),
        // Just as if the object were missing.
        _ => return Err(collection.not_found(name)),
    };
    let encoding = Encoding::negotiate(request.header(ACCEPT))?;
    let partial = match request.verb {
        // A watch that asks for the wrong kind gets its events unconverted.
        Verb::Watch => encoding.partial(false).unwrap_or(None),
        verb => encoding.partial(matches!(verb, Verb::List | Verb::DeleteCollection))?,
    };
    let view = View {
        collection,
        partial,
    };
    let list_options = || options::list(request, &view.collection);
    match request.verb {
        Verb::Get => {
            list::check_reached(
                &world.shards[view.collection.shard].store,
                list_options()?.resource_version,
            )?;
            Ok(Reply::ok(&view.show(&*view.collection.get(world, name)?)))
        }
        Verb::List => {
            let mut page = list::list(world, &view.collection, &list_options()?)?;
            if request.strict && partial.is_some() && page.metadata["continue"] == "" {
                page.metadata.unset(&["continue"]);
            }
            let body = view.list(&page.metadata, page.items.iter().map(|item| &**item));
            Ok(Reply::Json {
                code: 200,
                body,
                warnings: Vec::new(),
            })
        }
        Verb::Watch => Ok(Reply::Watch(Box::new(Watch::open(
            world,
            view.clone(),
            list_options()?,
        )?))),
        Verb::Create if name.is_empty() => write(world, request, &view, name, false),
        Verb::Update | Verb::Patch if !name.is_empty() => {
            write(world, request, &view, name, status)
        }
        Verb::Delete if !status => delete_one(world, request, &view, name),
        Verb::DeleteCollection if !view.collection.is(NAMESPACES) => {
            delete_all(world, request, &view, &list_options()?)
        }
        _ => Err(Error::method_not_allowed()),
    }
}

fn write(
    world: &mut World,
    request: &Request,
    view: &View,
    name: &str,
    status: bool,
) -> Result<Reply> {
    let mut settings = options::write(request, status)?;
    // A virtual workspace writes with a client of its own, which knows no built-in types.
    let forwarded = request.strict && view.collection.forwarded.is_some();
    if forwarded && request.parameter("fieldManager").is_empty() {
        settings.manager = settings.manager.map(|_| "kcp".into());
    }
    if forwarded && request.verb != Verb::Patch && options::object(request)?["kind"].is_null() {
        return Err(untyped(request, &view.collection));
    }
    let mut write = Write::new(world, &view.collection).with(settings);
    let body = || options::body(request);
    let written = match (request.verb, request.media_type()) {
        (Verb::Create, _) => write.create(options::object(request)?),
        (Verb::Update, _) => write.update(name, options::object(request)?),
        (_, "application/merge-patch+json") => write.patch(name, PatchKind::Merge, body()?),
        (_, "application/json-patch+json") => write.patch(name, PatchKind::Json, body()?),
        (_, "application/strategic-merge-patch+json")
            if view.collection.definition.is_builtin() =>
        {
            write.patch(name, PatchKind::Strategic, body()?)
        }
        (_, APPLY) => write.apply(name, body()?),
        _ => Err(options::unknown_format(&format!(
            "application/json-patch+json, application/merge-patch+json, {APPLY}"
        ))),
    }?;
    let body = view.show(&written).to_string().into_bytes();
    Ok(Reply::Json {
        code: if write.created && !(forwarded && request.verb == Verb::Patch) {
            201
        } else {
            200
        },
        body,
        warnings: write.warnings,
    })
}

fn untyped(request: &Request, collection: &Collection) -> Error {
    let (kind, body) = (
        &collection.definition.kind,
        String::from_utf8_lossy(&request.body),
    );
    let more = if body.len() > 30 { " ..." } else { "" };
    let why = format!("Object 'Kind' is missing in '{body}' ({body:.30}{more})");
    Error::new(
        400,
        format!("the object provided is unrecognized (must be of type {kind}): {why}"),
    )
}

fn delete_one(world: &mut World, request: &Request, view: &View, name: &str) -> Result<Reply> {
    let (group, plural) = view.collection.resource().parts();
    Ok(Reply::ok(
        &match delete::delete(world, &view.collection, name, &options::delete(request)?)? {
            Deletion::Pending(object) => view.show(&object),
            Deletion::Gone(object) if view.collection.is(("", "serviceaccounts")) => {
                view.show(&object)
            }
            Deletion::Gone(object) => {
                let mut details = details(group, plural, name);
                details.set(&["uid"], object.value.meta("uid"));
                json!({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success", "details": details})
            }
        },
    ))
}

fn delete_all(
    world: &mut World,
    request: &Request,
    view: &View,
    selection: &ListOptions,
) -> Result<Reply> {
    let (options, page) = (
        options::delete(request)?,
        list::list(world, &view.collection, selection)?,
    );
    for object in &page.items {
        delete::delete(world, &view.collection, &object.key.name, &options)?;
    }
    let body = view.list(&page.metadata, page.items.iter().map(|item| &**item));
    Ok(Reply::Json {
        code: 200,
        body,
        warnings: Vec::new(),
    })
}
