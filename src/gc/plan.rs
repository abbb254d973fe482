//! The result of a dry run, and its two printed forms.

use super::{
    hold::Gap,
    reference::{ObjectId, OwnerAddress},
};
use crate::Key;
use std::{collections::BTreeMap, fmt};

/// What the collector would do to an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Effect {
    /// Delete it.
    Delete,
    /// Remove some of its references to owners.
    Detach,
    /// Make some of its references non-blocking, to break a cycle.
    Unblock,
    /// Take `orphan` or `foregroundDeletion` off it.
    Release,
    /// Nothing for now: this is a [`Hold`](super::Hold).
    Keep,
}

impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Delete => "delete",
            Self::Detach => "detach",
            Self::Unblock => "unblock",
            Self::Release => "release",
            Self::Keep => "keep",
        })
    }
}

/// One line of a [`Plan`]. An object can have several.
#[derive(Clone, Debug)]
pub struct PlanEntry {
    pub(super) key: Key,
    pub(super) id: ObjectId,
    pub(super) effect: Effect,
    pub(super) reason: String,
    /// The owners that the entry is about.
    pub(super) owners: Vec<OwnerAddress>,
}

impl PlanEntry {
    /// The object.
    pub fn key(&self) -> &Key {
        &self.key
    }

    /// The object's UID.
    pub fn uid(&self) -> &str {
        &self.id.uid
    }

    /// What would happen.
    pub fn effect(&self) -> Effect {
        self.effect
    }

    /// Why, in one line.
    pub fn reason(&self) -> &str {
        &self.reason
    }
}

impl fmt::Display for PlanEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:7} {}: {}", self.effect, self.key, self.reason)
    }
}

/// The whole cascade that a collector would start now. It prints as text, one line per entry.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub(super) entries: Vec<PlanEntry>,
    pub(super) gaps: Vec<Gap>,
}

impl Plan {
    /// The writes in an order in which they could happen, and then what is kept.
    pub fn entries(&self) -> &[PlanEntry] {
        &self.entries
    }

    /// What could not be listed, and why. The plan says nothing of objects there.
    pub fn unseen(&self) -> Vec<String> {
        self.gaps.iter().map(Gap::to_string).collect()
    }

    /// The plan in Graphviz's DOT language, with arrows from owners to dependents.
    pub fn to_graphviz(&self) -> String {
        let mut objects: BTreeMap<&ObjectId, Vec<&PlanEntry>> = BTreeMap::new();
        let mut arrows = BTreeMap::new();
        for entry in &self.entries {
            objects.entry(&entry.id).or_default().push(entry);
            let owners = entry.owners.iter();
            arrows.extend(owners.map(|owner| ((&owner.id, &entry.id), owner)));
        }
        let name = |id: &ObjectId| quote([format!("{}|{}", id.cluster, id.uid.escape_debug())]);

        let mut lines = vec!["rankdir=LR".to_owned(), "node [shape=box]".to_owned()];
        for (id, entries) in &objects {
            let has = |effect| entries.iter().any(|entry| entry.effect == effect);
            let colour = match (
                has(Effect::Keep),
                has(Effect::Delete) || has(Effect::Release),
            ) {
                (true, _) => "orange",
                (false, true) => "red",
                (false, false) => "blue",
            };
            let title = entries.first().map(|entry| entry.key.to_string());
            let effects = (entries.iter()).map(|it| format!("{}: {}", it.effect, it.reason));
            let label = quote(title.into_iter().chain(effects));
            lines.push(format!("{} [color={colour}, label={label}]", name(id)));
        }
        let outsiders = arrows.values().filter(|it| !objects.contains_key(&it.id));
        for (id, owner) in BTreeMap::from_iter(outsiders.map(|owner| (&owner.id, owner))) {
            let label = quote([owner.to_string()]);
            lines.push(format!("{} [style=dashed, label={label}]", name(id)));
        }
        let arrows = arrows.keys();
        lines.extend(arrows.map(|(from, to)| format!("{} -> {}", name(from), name(to))));
        if !self.gaps.is_empty() {
            let gaps = self.gaps.iter().map(|gap| format!("unseen: {gap}"));
            lines.push(format!("label={}", quote(gaps)));
        }
        format!("digraph gc {{\n  {};\n}}\n", lines.join(";\n  "))
    }
}

/// A DOT string that shows these lines as they are.
fn quote(lines: impl IntoIterator<Item = String>) -> String {
    let escaped = lines.into_iter().map(|line| {
        line.replace('\\', "\\\\")
            .replace('"', "\\\"")
            .replace('&', "&amp;")
            .replace(char::is_control, " ")
    });
    format!("\"{}\"", Vec::from_iter(escaped).join("\\n"))
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.entries.is_empty() {
            writeln!(f, "nothing to collect")?;
        }
        for entry in &self.entries {
            writeln!(f, "{entry}")?;
        }
        (self.gaps.iter()).try_for_each(|gap| writeln!(f, "unseen  {gap}"))
    }
}
