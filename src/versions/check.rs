//! What a proposed definition would lose, found before anything is switched.

use super::{
    census::{Census, WorkspaceCensus},
    definition::{Definition, join},
    retirement::{Blocker, BlockerKind},
    scan::{Scan, WORKSPACES_AT_ONCE},
    schema,
};
use crate::{Error, ErrorKind, Result};
use futures_util::{StreamExt, stream};
use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

/// What a proposed definition would do to today's objects; see
/// [`Versions::check`](super::Versions::check).
#[derive(Clone, Debug)]
pub struct Check {
    census: Census,
    pruned: Vec<PrunedField>,
    blockers: Vec<Blocker>,
}

/// A field that writes would drop without any error. It prints as a sentence.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PrunedField {
    path: String,
    version: String,
    lacking: BTreeSet<String>,
    objects: Option<usize>,
    /// Whether a tenant could still set it, and lose it at once.
    stays_writable: bool,
}

impl PrunedField {
    /// Such as `spec.ports[].name`. A `*` stands for any key that the schema does not name.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// Today's version that has it.
    pub fn version(&self) -> &str {
        &self.version
    }

    /// How many living objects have it; `None` if not all could be read.
    pub fn objects(&self) -> Option<usize> {
        self.objects
    }

    /// False only if no object has it, and nobody could set it any more.
    pub fn is_loss(&self) -> bool {
        self.objects != Some(0) || self.stays_writable
    }
}

impl fmt::Display for PrunedField {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (path, lacking) = (self.path.escape_debug(), join(&self.lacking));
        write!(
            f,
            "{path} of {} would be pruned, since the proposed {lacking} lacks it: ",
            self.version
        )?;
        match self.objects {
            None => f.write_str("it is unknown how many objects have it"),
            Some(0) if self.stays_writable => {
                f.write_str("no object has it yet, but tenants could set it")
            }
            Some(count) => write!(f, "{count} objects have it"),
        }
    }
}

impl Check {
    pub(super) async fn run(mut scan: Scan, proposed: &Definition) -> Result<Self> {
        let resource = scan.reader.resource.group_resource();
        if proposed.resource != resource {
            let message = format!(
                "the definition is of {}, not of {resource}",
                proposed.resource
            );
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        // A CRD does not change a bound API of the same name, nor a schema a tenant's own CRD.
        if scan
            .apis
            .iter()
            .any(|api| api.bound.is_none() == proposed.is_crd)
        {
            scan.apis
                .retain(|api| api.bound.is_none() == proposed.is_crd);
        }
        let census = Census::take(&scan).await;
        let checks = census
            .workspaces
            .iter()
            .map(|it| pruned_in(&scan, it, proposed));
        let checks = stream::iter(Vec::from_iter(checks)).buffered(WORKSPACES_AT_ONCE);
        let mut pruned = BTreeMap::<_, PrunedField>::new();
        for field in checks.concat().await {
            let key = (field.version.clone(), field.path.clone());
            let add = |sum: &mut PrunedField| {
                sum.objects = sum.objects.zip(field.objects).map(|(a, b)| a + b);
                sum.lacking.extend(field.lacking.iter().cloned());
            };
            pruned.entry(key).and_modify(add).or_insert(field);
        }
        let mut pruned = Vec::from_iter(pruned.into_values());
        if !census.unseen().is_empty() {
            for field in pruned.iter_mut().filter(|field| field.objects == Some(0)) {
                field.objects = None;
            }
        }
        Ok(Self {
            blockers: blockers(&census, proposed),
            census,
            pruned,
        })
    }

    /// Whether the definition can be put in force without loss.
    pub fn is_safe(&self) -> bool {
        self.blockers.is_empty() && !self.pruned.iter().any(PrunedField::is_loss)
    }

    /// The fields that writes would drop.
    pub fn pruned(&self) -> &[PrunedField] {
        &self.pruned
    }

    /// Why versions that it drops or stops serving have to stay, and what could not be seen.
    pub fn blockers(&self) -> &[Blocker] {
        &self.blockers
    }

    /// The census that it rests on.
    pub fn census(&self) -> &Census {
        &self.census
    }
}

fn blockers(census: &Census, proposed: &Definition) -> Vec<Blocker> {
    let (mut blockers, mut retires_any) = (Vec::new(), false);
    for workspace in &census.workspaces {
        if let Err(error) = workspace.api.definition() {
            blockers.push(workspace.blocker(BlockerKind::Unknown, error.to_string()));
        }
        let mut versions = may_be_stored(workspace);
        versions.extend(workspace.served());
        for version in versions {
            let is_dropped = !proposed.has(version);
            let is_unserved =
                !proposed.serves(version) && workspace.served().any(|it| it == version);
            if is_dropped || is_unserved {
                retires_any = true;
                // managedFields keep working while their version is defined.
                let matters = |it: &Blocker| is_dropped || it.kind() != BlockerKind::ManagedFields;
                blockers.extend(workspace.blockers(version).into_iter().filter(matters));
            }
        }
    }
    if retires_any || !census.gaps.is_empty() {
        blockers.extend(census.unseen());
    }
    blockers
}

fn may_be_stored(workspace: &WorkspaceCensus) -> BTreeSet<&str> {
    let versions = workspace.on_record().iter().chain(workspace.stored.keys());
    versions
        .map(String::as_str)
        .chain(workspace.storage())
        .collect()
}

async fn pruned_in(
    scan: &Scan,
    workspace: &WorkspaceCensus,
    proposed: &Definition,
) -> Vec<PrunedField> {
    let Ok(today) = workspace.api.definition() else {
        return Vec::new();
    };
    let mut pruned = Vec::new();
    for version in may_be_stored(workspace) {
        let from = today.schema(version);
        // An object passes through its own version's new schema and, without a webhook, through
        // the storage version's and that of the request.
        let passes_through = |other: &&str| *other == version || !proposed.has_webhook;
        let others = proposed
            .served()
            .chain([proposed.storage.as_str(), version]);
        let mut lacking = BTreeMap::<String, BTreeSet<String>>::new();
        let others = BTreeSet::from_iter(others.filter(passes_through));
        for other in &others {
            let mut paths = schema::pruned(from, proposed.schema(other), None);
            // That a served version lacks another's field is no news if it does today.
            if *other != proposed.storage && today.serves(other) && !today.has_webhook {
                paths = &paths - &schema::pruned(from, today.schema(other), None);
            }
            for path in paths {
                lacking.entry(path).or_default().insert((*other).to_owned());
            }
        }
        if lacking.is_empty() {
            continue;
        }
        let list = async { workspace.api.workspace.list(scan.reader.at(version)?).await };
        let losses = list.await.ok().map(|objects| {
            let lost = |object| {
                others
                    .iter()
                    .flat_map(move |it| schema::pruned(from, proposed.schema(it), Some(object)))
            };
            Vec::from_iter(
                objects
                    .iter()
                    .map(|object| BTreeSet::from_iter(lost(&**object))),
            )
        });
        for (path, lacking) in lacking {
            let has_it = |lost: &&BTreeSet<String>| lost.contains(&path);
            pruned.push(PrunedField {
                objects: losses.as_ref().map(|all| all.iter().filter(has_it).count()),
                stays_writable: proposed.serves(version) && !lacking.contains(version),
                version: version.to_owned(),
                path,
                lacking,
            });
        }
    }
    pruned
}
