//! What a proposed definition would lose, found before anything is switched.

use super::{
    census::{Census, WorkspaceCensus},
    definition::Definition,
    retirement::{Blocker, BlockerKind},
    scan::{Scan, WORKSPACES_AT_ONCE},
    schema,
    text::{join, objects},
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
            Some(count) => write!(f, "it is set in {}", objects(count)),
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
        // A schema changes no tenant's own CRD. A CRD may be what a schema is made from.
        if !proposed.is_crd && scan.apis.iter().any(|api| api.bound.is_some()) {
            scan.apis.retain(|api| api.bound.is_some());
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
                sum.stays_writable |= field.stays_writable;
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
        match workspace.api.definition() {
            Err(error) => blockers.push(workspace.blocker(BlockerKind::Unknown, error.to_string())),
            Ok(today) if today.shape != proposed.shape => {
                let ([kind, scope], [new_kind, new_scope]) = (&today.shape, &proposed.shape);
                let why = format!(
                    "the kind and the scope would change from {kind} and {scope} to {new_kind} and {new_scope}, which no object can follow"
                );
                blockers.push(workspace.blocker(BlockerKind::KindOrScope, why));
            }
            Ok(_) => {}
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
        let (from, lacking) = (today.schema(version), proposed.lacks(today, version));
        if lacking.is_empty() {
            continue;
        }
        let others = BTreeSet::from_iter(lacking.values().flatten().cloned());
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
