//! A census as a person reads it.

use crate::{connection::paths::Paths, sweep::confirm::count};
use kcp_kube::versions::{BlockerKind, Census, WorkspaceCensus};
use kube::core::Version;
use std::collections::BTreeSet;

const HEADER: [&str; 7] = [
    "WORKSPACE",
    "SERVED",
    "STORAGE",
    "ON RECORD",
    "STORED",
    "UNKNOWN",
    "IDENTITY",
];
const BAR: usize = 30;

/// Whether every object of the source was at least counted.
pub(super) fn is_complete(census: &Census) -> bool {
    census.gaps().is_empty() && census.workspaces().iter().all(|it| it.unknown().is_some())
}

pub(super) fn lines(census: &Census, paths: &Paths) -> Vec<String> {
    [table(census, paths), vec![String::new()], totals(census)].concat()
}

/// A plain CRD has no binding to tell it.
pub(super) fn path(workspace: &WorkspaceCensus, paths: &Paths) -> Option<String> {
    let told = workspace.path().map(str::to_owned);
    told.or_else(|| paths.get(workspace.cluster()))
}

fn table(census: &Census, paths: &Paths) -> Vec<String> {
    let mut rows = vec![HEADER.map(String::from)];
    rows.extend(census.workspaces().iter().map(|it| cells(it, paths)));
    // The identity is long, and matters only where there are several.
    let identities = BTreeSet::from_iter(census.workspaces().iter().map(|it| it.identity()));
    let columns = HEADER.len() - usize::from(identities.len() < 2);
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let widths = Vec::from_iter((0..columns).map(width));
    let line = |row: &[String; 7]| {
        let cells = row.iter().map(|it| if it.is_empty() { "-" } else { it });
        let padded = (cells.zip(&widths)).map(|(cell, width)| format!("{cell:width$}  "));
        padded.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

fn cells(workspace: &WorkspaceCensus, paths: &Paths) -> [String; 7] {
    let stored = workspace.stored().iter();
    let stored = stored.map(|(version, count)| format!("{version}={count}"));
    [
        path(workspace, paths).unwrap_or_else(|| workspace.cluster().to_string()),
        Vec::from_iter(workspace.served()).join(","),
        workspace.storage().unwrap_or("?").to_owned(),
        workspace.on_record().join(","),
        Vec::from_iter(stored).join(" "),
        (workspace.unknown()).map_or("?".to_owned(), |count| count.to_string()),
        workspace.identity().unwrap_or("a plain CRD").to_owned(),
    ]
}

fn totals(census: &Census) -> Vec<String> {
    let (workspaces, mut stored) = (census.workspaces(), census.stored());
    let unknown = workspaces.iter().filter_map(WorkspaceCensus::unknown).sum();
    if unknown == 0 && is_complete(census) {
        for version in workspaces.iter().flat_map(WorkspaceCensus::served) {
            stored.entry(version).or_default();
        }
    }
    let mut totals = Vec::from_iter(stored);
    totals.extend((unknown > 0).then_some(("unknown", unknown)));
    let all: usize = totals.iter().map(|(_, count)| count).sum();
    let total = format!(
        "{} in {}",
        count(all, "object"),
        count(workspaces.len(), "workspace")
    );
    let mut lines = vec![if is_complete(census) {
        total
    } else {
        format!("At least {total}; the rest could not be counted")
    }];
    for (version, count) in totals {
        let bar = "█".repeat((count * BAR).div_ceil(all.max(1)));
        lines.push(format!("{version:10} {bar:BAR$} {count}"));
    }
    lines
}

pub(super) fn next_step(census: &Census) -> String {
    let workspaces = census.workspaces();
    if !census.gaps().is_empty() || workspaces.iter().any(|it| !it.problems().is_empty()) {
        return "Next: see to the problems that are reported above, and ask again".to_owned();
    }
    let oldest = workspaces.iter().flat_map(old_versions);
    let Some(old) = oldest.min_by_key(|it| Version::parse(it).generation()) else {
        let is_hidden = |it: &WorkspaceCensus| it.sees_storage() && it.unknown() != Some(0);
        return if workspaces.iter().any(is_hidden) {
            "Next: run `migrate`, which removes the annotations that hide stored versions"
        } else {
            "Next: nothing is left to migrate. Before a change, run `versions --check FILE`"
        }
        .to_owned();
    };
    let cannot_trim = |it: &WorkspaceCensus| {
        !it.sees_storage() && it.identity().is_some() && it.on_record().iter().any(|it| it == old)
    };
    let blockers = census.blockers(old);
    let blocks = |kind| blockers.iter().any(|it| it.kind() == kind);
    if workspaces.iter().any(cannot_trim) {
        format!(
            "Next: run `migrate` if you have not, and keep serving {old}; only a shard's admin can trim it from the records"
        )
    } else if blocks(BlockerKind::StorageVersion) {
        format!(
            "Next: switch the storage version where it is still {old}, after `versions --check FILE`"
        )
    } else if blockers.iter().any(|it| it.cluster().is_some()) {
        format!("Next: run `migrate --trim`, and then `versions --retire {old}`")
    } else {
        format!("Next: run `versions --retire {old}`")
    }
}

/// Those that it has left behind, and that are still in use or served.
fn old_versions(workspace: &WorkspaceCensus) -> impl Iterator<Item = &str> {
    let storage = workspace.storage().unwrap_or_default();
    let is_older =
        move |it: &&str| Version::parse(it).generation() < Version::parse(storage).generation();
    let used = workspace
        .on_record()
        .iter()
        .chain(workspace.stored().keys());
    let used = used.map(String::as_str).filter(move |it| *it != storage);
    used.chain(workspace.served().filter(is_older))
}
