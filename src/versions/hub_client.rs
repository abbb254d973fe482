//! Reads and writes objects as their hub, at a version that loses nothing.

use super::{
    api::{ApiReader, WorkspaceApi},
    convert,
    definition::{Definition, version_of},
    hub::{AsHub, Conversions, Hub, Spoke},
    remainder::{first_path, overwritten, remainder, without_nulls},
    scan::Scan,
    stored::ANNOTATION,
    text::join,
};
use crate::{
    BoxError, Client, Error, ErrorKind, Full, InformerBuilder, Lookup, Object, Resource, Result,
    Written,
};
use serde_json::Value;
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
/// a few more requests for each call.
///
/// # Which version it uses
///
/// ```no_run
/// use kcp_kube::{Object, versions::{Hub, HubClient}};
///
/// async fn reconcile<Widget: Hub>(widgets: &HubClient<Widget>, observed: &Object) -> kcp_kube::Result<()> {
///     widgets.update(observed, |widget: &mut Widget| {
///         widget.meta_mut().labels.get_or_insert_default().insert("seen".into(), "yes".into());
///         Ok(())
///     }).await?;
///     Ok(())
/// }
/// ```
///
/// | Where | `HubClient` |
/// | --- | --- |
/// | A webhook converts | Reads and writes at the storage version |
/// | The storage version keeps the fields of every version on record | The same. An old object then shows its old fields, unconverted |
/// | The object comes from a shard's metadata informer, which tells its stored version | Reads it at that version, and converts it before the first update |
/// | Anywhere else | Refuses, and names the fields that would be lost |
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
    /// It keeps that version, so start a new one when the storage version changes.
    ///
    /// # Errors
    /// [`NotServed`](ErrorKind::NotServed) while no workspace has the resource.
    /// [`Rejected`](ErrorKind::Rejected) where the workspaces have no such version in common, and
    /// for plain CRDs across workspaces, which a shard serves only as metadata. Then watch the
    /// metadata, and [`get`](Self::get) each object.
    pub async fn informer(&self) -> Result<InformerBuilder<Full<AsHub<H>>>> {
        let scan = Scan::of_definitions(&self.reader).await?;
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
    /// [`Conflict`](ErrorKind::Conflict) if it is stored at an old version, and changes during the
    /// call.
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
    /// version. It keeps all its old fields that this version has.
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

    async fn get_at<K>(&self, object: &Object, version: &str) -> Result<Lookup<Full<K>>>
    where
        K: serde::de::DeserializeOwned + Send + Sync + 'static,
    {
        let get = self.reader.client.get(object);
        get.versions([version]).full::<K>().await
    }

    async fn read<K>(&self, api: &WorkspaceApi, object: &Object) -> Result<Lookup<Full<K>>>
    where
        K: serde::de::DeserializeOwned + Send + Sync + 'static,
    {
        let definition = api.definition()?;
        let stored = stored_version(object).filter(|_| !definition.has_webhook);
        let mut version = self.safe_version(api, stored)?;
        // A workspace's own answer has the annotation only if a tenant has stored it.
        let is_forged = |live: &Object| stored.is_some() && live.annotation(ANNOTATION).is_some();
        if stored.is_none() || version == definition.storage {
            return match self.get_at::<K>(object, version).await? {
                Lookup::Found(live) if is_forged(live.object()) => {
                    self.get_at(object, self.safe_version(api, None)?).await
                }
                lookup => Ok(lookup),
            };
        }
        // As JSON, since an object that has moved on may no longer fit the type of this version.
        let Some(live) = self.get_at::<Value>(object, version).await?.found() else {
            return self.get_at(object, version).await;
        };
        if is_forged(live.object()) {
            return self.get_at(object, self.safe_version(api, None)?).await;
        }
        let resource_version = live.object().resource_version();
        // A write has moved it to the storage version, unless that was before the switch.
        if resource_version != object.resource_version()
            && definition
                .pruned_by_storage(version, Some(&live))
                .is_empty()
        {
            version = &definition.storage;
        }
        match self.get_at::<K>(object, version).await? {
            Lookup::Found(now)
                if version != definition.storage
                    && now.object().resource_version() != resource_version =>
            {
                let why = "it changed while it was read, so its stored version is unknown";
                Err(Error::new(ErrorKind::Conflict, why))
            }
            lookup => Ok(lookup),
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
            let on_record = api.on_record.iter().map(String::as_str);
            let mut may_be_stored = on_record.chain(stored_version(object));
            if !definition.has_webhook && may_be_stored.any(|it| it != version) {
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
        let storage = self.conversions.at(&definition.storage)?;
        let converted = without_nulls((storage.from_hub)(hub)?);
        let back = (spoke.from_hub)((storage.to_hub)(&converted)?)?;
        for (whole, part) in [(&*raw, &known), (&known, &back)] {
            expect_carried_over(definition, old, remainder(whole, part), &converted)?;
        }
        let patch = convert::content_patch(&Value::Null, &converted);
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
        Some(lost) => {
            let why = format!("the workspace's version cannot hold {}", first_path(&lost));
            Err(Error::new(ErrorKind::Rejected, why))
        }
    }
}

/// Fails if writing `converted` would lose `rest`, which the conversions have left behind. It
/// survives if the storage version has it, and `converted` has nothing else in its place.
fn expect_carried_over(
    definition: &Definition,
    old: &str,
    rest: Option<Value>,
    converted: &Value,
) -> Result<()> {
    let Some(rest) = rest else {
        return Ok(());
    };
    let pruned = definition.pruned_by_storage(old, Some(&rest));
    let lost = match overwritten(&rest, converted) {
        Some(lost) => first_path(&lost),
        None if pruned.is_empty() => return Ok(()),
        None => join(pruned),
    };
    let why = format!("the conversions do not carry over {lost}");
    Err(Error::new(ErrorKind::Rejected, why))
}
