//! Reads and writes objects as their hub, at a version that loses nothing.

use super::{
    api::{ApiReader, WorkspaceApi},
    convert,
    definition::{Definition, join},
    hub::{AsHub, Conversions, Hub, Spoke},
    scan::{ANNOTATION, Scan, version_of},
    schema::ALWAYS_KEPT,
};
use crate::{
    BoxError, Client, Error, ErrorKind, Full, InformerBuilder, Lookup, Object, Resource, Result,
    Written,
};
use serde_json::{Map, Value};
use std::{collections::BTreeSet, fmt, sync::Arc};

/// Reads and updates that give a [`Hub`], whichever versions an object's workspace has.
///
/// # Guarantees
/// It loses no field that the caller did not change. That can be done where a webhook converts,
/// where the storage version keeps the fields of every version on record, and where the object's
/// stored version is known because it came from a shard's metadata informer. Anywhere else it
/// refuses with [`Rejected`](ErrorKind::Rejected), and names the fields.
///
/// # Assumptions
/// It may read the workspace's APIBindings, and its CRD or the bound APIResourceSchema. That takes
/// one or two more requests for each call.
pub struct HubClient<H> {
    reader: ApiReader,
    conversions: Arc<Conversions<H>>,
}

impl<H: Hub> HubClient<H> {
    /// For `H`'s resource in the client's source.
    pub fn new(client: &Client) -> Result<Self> {
        Ok(Self {
            reader: ApiReader::new(client, Resource::of::<H>()?),
            conversions: Arc::new(H::conversions()),
        })
    }

    /// An informer of hubs, at a version that is safe to read in every workspace as it is now.
    ///
    /// A shard serves whole objects across workspaces only for one export. For plain CRDs, and
    /// where the workspaces have no such version in common, watch the metadata and [`get`](Self::get).
    pub async fn informer(&self) -> Result<InformerBuilder<Full<AsHub<H>>>> {
        let scan = Scan::start(&self.reader).await?;
        if let Some(gap) = scan.gaps.first() {
            return Err(gap.clone());
        }
        let mut choices = BTreeSet::new();
        for api in &scan.apis {
            choices.insert((self.safe_version(api, None)?, api.identity()));
        }
        let client = &self.reader.client;
        let is_single = client.source_workspace().is_some();
        let resource = match Vec::from_iter(choices).as_slice() {
            [(version, None)] if is_single => self.reader.at(version)?,
            [(version, Some(identity))] => self.reader.at(version)?.with_identity(identity)?,
            _ => {
                let why = "the workspaces do not share one export and one version to read; watch the metadata, and get each object";
                return Err(Error::new(ErrorKind::Rejected, why));
            }
        };
        Ok(client.informer(resource).full())
    }

    /// Reads `object` as it is now.
    ///
    /// # Errors
    /// [`Conflict`](ErrorKind::Conflict) if only its stored version is safe to read, and it has
    /// changed since it was observed. Its informer is about to bring the new state.
    pub async fn get(&self, object: &impl AsRef<Object>) -> Result<Lookup<Full<AsHub<H>>>> {
        let object = object.as_ref();
        let api = self
            .reader
            .read(&self.reader.client.workspace_of(object))
            .await?;
        let read = self.read(&api, object).await;
        read.map_err(|error| error.context(format_args!("get {}", object.key())))
    }

    /// Reads `object`, runs `edit` on its hub, and writes the change back; again after a conflict.
    /// An object that is known to be stored at an old version is first converted to the storage
    /// version, as a migration would.
    ///
    /// # Errors
    /// As [`get`](Self::get), and if the workspace's version cannot hold what `edit` has set.
    pub async fn update(
        &self,
        object: &impl AsRef<Object>,
        edit: impl FnMut(&mut H) -> Result<(), BoxError> + Send,
    ) -> Result<Written> {
        self.write(object.as_ref(), edit, false).await
    }

    /// As [`update`](Self::update), on the status subresource.
    pub async fn update_status(
        &self,
        object: &impl AsRef<Object>,
        edit: impl FnMut(&mut H) -> Result<(), BoxError> + Send,
    ) -> Result<Written> {
        self.write(object.as_ref(), edit, true).await
    }

    /// The version at which an object that is `stored` so shows all its fields.
    fn safe_version<'a>(&self, api: &'a WorkspaceApi, stored: Option<&'a str>) -> Result<&'a str> {
        let definition = api.definition()?;
        let storage = definition.storage.as_str();
        let is_usable =
            |version: &&str| definition.serves(version) && self.conversions.at(version).is_ok();
        if definition.has_webhook {
            let version = [storage]
                .into_iter()
                .chain(definition.served())
                .find(is_usable);
            return Ok(version.unwrap_or(storage));
        }
        if let Some(stored) = stored.filter(is_usable) {
            return Ok(stored);
        }
        let on_record = api.on_record.iter().map(String::as_str);
        for old in stored.map_or_else(|| on_record.collect(), |stored| vec![stored]) {
            let lost = definition.pruned_by_storage(old, None);
            if !lost.is_empty() {
                let why = format!(
                    "in workspace {} objects may be stored at {old}, whose {} the storage version {storage} lacks, and no webhook converts; \
                     migrate and trim, or use a shard's metadata informer, which tells each object's stored version",
                    api.cluster(),
                    join(lost)
                );
                return Err(Error::new(ErrorKind::Rejected, why));
            }
        }
        self.conversions.at(storage).map(|_| storage)
    }

    async fn read<K>(&self, api: &WorkspaceApi, object: &Object) -> Result<Lookup<Full<K>>>
    where
        K: serde::de::DeserializeOwned + Send + Sync + 'static,
    {
        let get = |version: &str| {
            self.reader
                .client
                .get(object)
                .versions([version])
                .full::<K>()
        };
        let stored = stored_version(object);
        let version = self.safe_version(api, stored)?;
        let lookup = get(version).await?;
        let Lookup::Found(live) = &lookup else {
            return Ok(lookup);
        };
        // A workspace's own answer has the annotation only if a tenant has stored it.
        let is_persisted = live.object().annotation(ANNOTATION).is_some();
        let has_changed = live.object().resource_version() != object.resource_version();
        if stored.is_none() || !(is_persisted || (has_changed && stored != api.storage())) {
            return Ok(lookup);
        }
        match self.safe_version(api, None) {
            Ok(version) => get(version).await,
            Err(error) if is_persisted => Err(error),
            Err(_) => Err(Error::new(
                ErrorKind::Conflict,
                "it has changed since it was observed, so its stored version is unknown",
            )),
        }
    }

    async fn write(
        &self,
        object: &Object,
        mut edit: impl FnMut(&mut H) -> Result<(), BoxError> + Send,
        as_status: bool,
    ) -> Result<Written> {
        let client = &self.reader.client;
        let api = self.reader.read(&client.workspace_of(object)).await?;
        let prepare = async {
            let definition = api.definition()?;
            let version = if definition.has_webhook {
                self.safe_version(&api, None)?
            } else {
                &definition.storage
            };
            if !definition.has_webhook && api.on_record.iter().any(|it| it != version) {
                self.bring_to_storage(&api, object).await?;
            }
            self.conversions.at(version)
        };
        let context = |error: Error| error.context(format_args!("update {}", object.key()));
        let spoke = prepare.await.map_err(context)?;
        let checked = move |hub: &mut H| {
            let before = hub.clone();
            edit(hub)?;
            Ok(expect_representable(spoke, &before, hub)?)
        };
        let update = (spoke.update)(client, object, Box::new(checked));
        if as_status { update.status() } else { update }.await
    }

    /// Any write would prune the fields of an old stored version, so they are converted first.
    async fn bring_to_storage(&self, api: &WorkspaceApi, object: &Object) -> Result<()> {
        let definition = api.definition()?;
        let Some(raw) = self.read::<Value>(api, object).await?.found() else {
            return Ok(());
        };
        let old = version_of(raw["apiVersion"].as_str().unwrap_or_default());
        if old == definition.storage {
            return Ok(());
        }
        let spoke = self.conversions.at(old)?;
        let hub = (spoke.to_hub)(&raw)?;
        let known = (spoke.from_hub)(hub.clone())?;
        expect_carried_over(definition, old, &raw, &known)?;
        let storage = self.conversions.at(&definition.storage)?;
        let converted = (storage.from_hub)(hub)?;
        let back = (spoke.from_hub)((storage.to_hub)(&converted)?)?;
        expect_carried_over(definition, old, &known, &back)?;
        let patch = convert::content_patch(&known, &converted);
        let written = convert::write(&self.reader.client, definition, raw.object(), patch, false);
        written.await?.or_error().map(drop)
    }
}

impl<H> Clone for HubClient<H> {
    fn clone(&self) -> Self {
        Self {
            reader: self.reader.clone(),
            conversions: self.conversions.clone(),
        }
    }
}

impl<H> fmt::Debug for HubClient<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("HubClient").field(&self.conversions).finish()
    }
}

/// A virtual workspace's annotation only repeats the version of the URL.
fn stored_version(object: &Object) -> Option<&str> {
    let annotation = object.original_api_version().filter(|it| !it.is_empty());
    annotation
        .filter(|_| !object.endpoint().is_virtual_workspace())
        .map(version_of)
}

/// Fails if an edit has set something that the spoke's version has no place for.
fn expect_representable<H: Hub>(spoke: &Spoke<H>, before: &H, after: &H) -> Result<()> {
    let json = |hub: &H| serde_json::to_value(hub).unwrap_or_default();
    let back = (spoke.to_hub)(&(spoke.from_hub)(after.clone())?)?;
    let changed = remainder(&json(after), &json(before));
    match changed.and_then(|changed| remainder(&changed, &json(&back))) {
        None => Ok(()),
        Some(lost) => Err(refusal("the workspace's version cannot hold", &lost)),
    }
}

/// Fails if writing the conversion of `known` would lose something of `raw`. What `known` lacks
/// survives a merge patch if the storage version has it, and it is not inside a list.
fn expect_carried_over(
    definition: &Definition,
    old: &str,
    raw: &Value,
    known: &Value,
) -> Result<()> {
    let Some(rest) = remainder(raw, known) else {
        return Ok(());
    };
    let is_overwritten = overlaps(&rest, known);
    if is_overwritten || !definition.pruned_by_storage(old, Some(&rest)).is_empty() {
        return Err(refusal("the conversions do not carry over", &rest));
    }
    Ok(())
}

/// The content of `whole` that `part` lacks or has otherwise.
fn remainder(whole: &Value, part: &Value) -> Option<Value> {
    let mut rest = difference(whole, part)?;
    let fields = rest.as_object_mut()?;
    fields.retain(|key, _| !ALWAYS_KEPT.contains(&key.as_str()));
    (!fields.is_empty()).then_some(rest)
}

fn difference(whole: &Value, part: &Value) -> Option<Value> {
    let differs = match (whole, part) {
        (Value::Object(fields), _) => {
            let rest = fields
                .iter()
                .filter_map(|(key, it)| Some((key.clone(), difference(it, &part[key])?)));
            let rest = Map::from_iter(rest);
            return (!rest.is_empty()).then_some(rest.into());
        }
        (Value::Array(items), Value::Array(others)) => {
            items.len() != others.len()
                || items
                    .iter()
                    .zip(others)
                    .any(|(a, b)| difference(a, b).is_some())
        }
        (Value::Array(items), Value::Null) => !items.is_empty(),
        _ => !whole.is_null() && whole != part,
    };
    differs.then(|| whole.clone())
}

/// Whether `known` has a value of its own where `rest` has one.
fn overlaps(rest: &Value, known: &Value) -> bool {
    match rest.as_object() {
        Some(fields) => fields.iter().any(|(key, it)| overlaps(it, &known[key])),
        None => !known.is_null(),
    }
}

/// Names the first field of `lost`, and never its value.
fn refusal(why: &str, lost: &Value) -> Error {
    let first = |value: &'_ Value| {
        value
            .as_object()?
            .iter()
            .next()
            .map(|(key, it)| (key.clone(), it.clone()))
    };
    let path = std::iter::successors(first(lost), |(_, value)| first(value)).map(|(key, _)| key);
    let path = Vec::from_iter(path).join(".");
    Error::new(
        ErrorKind::Rejected,
        format!("{why} {}", path.escape_debug()),
    )
}
