//! What to sync: the file of `--config`, or the flags that stand in for it.

use anyhow::{Result, anyhow, ensure};
use kcp_kube::{
    Client, Resource, Selector,
    sync::{DeletionBrake, DeletionPolicy, Related, SyncedResource, Syncer},
};
use serde::{Deserialize, Deserializer, de::Error};
use std::{path::Path, time::Duration};

pub(super) const GRACE_PERIOD: u64 = 600;
pub(super) const BRAKE: Brake = Brake {
    percent: 20,
    minimum: 5,
    period_seconds: 3600,
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Config {
    pub(super) id: String,
    #[serde(default, deserialize_with = "text")]
    pub(super) namespace_template: Option<String>,
    #[serde(default = "grace_period")]
    pub(super) grace_period_seconds: u64,
    #[serde(default)]
    pub(super) keep_departed: bool,
    #[serde(default)]
    pub(super) retain: bool,
    #[serde(default)]
    pub(super) remove_revoked: bool,
    #[serde(default)]
    pub(super) brake: Brake,
    pub(super) resources: Vec<ResourceConfig>,
}

fn grace_period() -> u64 {
    GRACE_PERIOD
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Brake {
    pub(super) percent: u8,
    pub(super) minimum: usize,
    pub(super) period_seconds: u64,
}

impl Default for Brake {
    fn default() -> Self {
        BRAKE
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct ResourceConfig {
    #[serde(deserialize_with = "parsed")]
    pub(super) resource: Resource,
    #[serde(default, deserialize_with = "text")]
    pub(super) pin_version: Option<String>,
    #[serde(default, deserialize_with = "text")]
    pub(super) name_template: Option<String>,
    #[serde(default, deserialize_with = "parsed")]
    pub(super) labels: Selector,
    #[serde(default, deserialize_with = "parsed")]
    pub(super) namespace_labels: Selector,
    #[serde(default)]
    pub(super) remove_unselected: bool,
    #[serde(default)]
    pub(super) adopt_existing: bool,
    #[serde(default)]
    pub(super) related_down: Vec<Reference>,
    #[serde(default)]
    pub(super) related_up: Vec<Reference>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Reference {
    #[serde(deserialize_with = "parsed")]
    pub(super) resource: Resource,
    pub(super) pointer: String,
}

/// A key without a value is refused, since a filter that was left empty would select everything.
fn text<'de, D: Deserializer<'de>>(yaml: D) -> Result<Option<String>, D::Error> {
    let text = Option::<String>::deserialize(yaml)?.filter(|it| !it.trim().is_empty());
    let empty = || D::Error::custom("this key has no value; give it one, or remove it");
    text.map(Some).ok_or_else(empty)
}

fn parsed<'de, D, T>(yaml: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: std::str::FromStr<Err = kcp_kube::Error>,
{
    let text = text(yaml)?.unwrap_or_default();
    text.trim().parse().map_err(D::Error::custom)
}

impl Config {
    pub(super) fn read(path: &Path) -> Result<Self> {
        Self::parse(path).map_err(|error| anyhow!("{}: {error}", path.display()))
    }

    fn parse(path: &Path) -> Result<Self> {
        // Otherwise the selector `!legacy` would be dropped as a tag. A snippet could show a token,
        // if this is a kubeconfig by mistake.
        let options = serde_saphyr::options! { reject_unsupported_tags: true, with_snippet: false };
        let bytes = std::fs::read(path)?;
        let config: Self = serde_saphyr::from_reader_with_options(bytes.as_slice(), options)?;
        let percent = config.brake.percent;
        ensure!(
            percent <= 100,
            "the brake's percent is {percent}, which is more than 100"
        );
        Ok(config)
    }

    /// The library checks the rest when the syncer starts.
    pub(super) fn syncer(&self, source: &Client, target: &Client) -> Syncer {
        let brake = DeletionBrake::default()
            .percent(self.brake.percent)
            .minimum(self.brake.minimum)
            .period(Duration::from_secs(self.brake.period_seconds));
        let mut syncer = Syncer::new(&self.id, source, target)
            .brake(brake)
            .grace_period(Duration::from_secs(self.grace_period_seconds));
        if let Some(template) = &self.namespace_template {
            syncer = syncer.namespace_template(template);
        }
        if self.keep_departed {
            syncer = syncer.keep_departed();
        }
        if self.retain {
            syncer = syncer.deletion_policy(DeletionPolicy::Retain);
        }
        if self.remove_revoked {
            syncer = syncer.remove_revoked();
        }
        let resources = self.resources.iter().map(ResourceConfig::synced);
        resources.fold(syncer, Syncer::resource)
    }
}

impl ResourceConfig {
    fn synced(&self) -> SyncedResource {
        let mut synced = SyncedResource::new(&self.resource)
            .labels(&self.labels)
            .namespace_labels(&self.namespace_labels);
        if let Some(version) = &self.pin_version {
            synced = synced.pin_version(version);
        }
        if let Some(template) = &self.name_template {
            synced = synced.name_template(template);
        }
        if self.remove_unselected {
            synced = synced.remove_unselected();
        }
        if self.adopt_existing {
            synced = synced.adopt_existing();
        }
        for Reference { resource, pointer } in &self.related_down {
            synced = synced.related(Related::down(resource, pointer));
        }
        for Reference { resource, pointer } in &self.related_up {
            synced = synced.related(Related::up(resource, pointer));
        }
        synced
    }
}
