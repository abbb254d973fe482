//! A census as a person reads it.

use kcp_kube::versions::{Census, WorkspaceCensus};
use std::collections::BTreeSet;

const HEADER: [&str; 6] = [
    "WORKSPACE",
    "SERVED",
    "STORAGE",
    "ON RECORD",
    "STORED",
    "UNKNOWN",
];
const BAR: usize = 30;

pub(super) fn lines(census: &Census) -> Vec<String> {
    let mut rows = vec![HEADER.map(String::from)];
    rows.extend(census.workspaces().iter().map(cells));
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let widths: [usize; 6] = std::array::from_fn(width);
    let line = |row: &[String; 6]| {
        let cells = row
            .iter()
            .map(|cell| if cell.is_empty() { "-" } else { cell });
        let padded = cells
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}  "));
        padded.collect::<String>().trim_end().to_owned()
    };
    let mut lines = Vec::from_iter(rows.iter().map(line));

    let unknown = census
        .workspaces()
        .iter()
        .filter_map(WorkspaceCensus::unknown)
        .sum();
    let mut totals = Vec::from_iter(census.stored());
    totals.extend((unknown > 0).then_some(("unknown", unknown)));
    let all: usize = totals.iter().map(|(_, count)| count).sum();
    lines.push(String::new());
    lines.push(format!(
        "{all} objects in {} workspaces",
        census.workspaces().len()
    ));
    for (version, count) in totals {
        let bar = "█".repeat((count * BAR).div_ceil(all.max(1)));
        lines.push(format!("{version:10} {bar:BAR$} {count}"));
    }
    lines
}

fn cells(workspace: &WorkspaceCensus) -> [String; 6] {
    let stored = workspace
        .stored()
        .iter()
        .map(|(version, count)| format!("{version}={count}"));
    [
        workspace
            .path()
            .unwrap_or(workspace.cluster().as_str())
            .to_owned(),
        Vec::from_iter(workspace.served()).join(","),
        workspace.storage().unwrap_or("?").to_owned(),
        workspace.on_record().join(","),
        Vec::from_iter(stored).join(" "),
        workspace
            .unknown()
            .map_or("?".to_owned(), |count| count.to_string()),
    ]
}

pub(super) fn next_step(census: &Census) -> String {
    let (mut old, mut needs_migration) = (BTreeSet::new(), false);
    for workspace in census.workspaces() {
        let is_old = |version: &&String| Some(version.as_str()) != workspace.storage();
        let is_on_record = workspace.on_record().iter().any(|it| is_old(&it));
        needs_migration |= workspace.stored().keys().any(|it| is_old(&it))
            || (is_on_record && workspace.unknown() != Some(0));
        old.extend(workspace.on_record().iter().filter(is_old));
    }
    let step = match old.first() {
        _ if needs_migration => {
            "run `migrate` to bring every object to its storage version".to_owned()
        }
        Some(version) => format!("run `migrate --trim`, and then `versions --retire {version}`"),
        None => {
            "nothing is left to migrate. Before a change, run `versions --check FILE`".to_owned()
        }
    };
    format!("Next: {step}")
}
