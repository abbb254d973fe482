use super::rules::WrongLabel;
use crate::{Error, Key};
use std::fmt;

/// One thing that keeps the labels from being true to an APIBinding.
#[derive(Clone, Debug)]
pub struct Problem {
    pub(super) kind: ProblemKind,
    pub(super) binding: Option<Key>,
    pub(super) object: Option<(Key, WrongLabel)>,
    pub(super) error: Option<Error>,
}

/// What a [`Problem`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ProblemKind {
    /// An audit found a wrong label.
    WrongLabel,
    /// The patch, or an audit's second look, failed. A patch is retried.
    Failed,
    /// The server accepted the patch but kept other labels: its admission has the last word.
    Overruled,
    /// Objects or bindings cannot be listed or decoded, so their labels are unknown.
    Unlistable,
}

impl Problem {
    pub(super) fn unlistable(binding: Option<Key>, error: Error) -> Self {
        Self {
            kind: ProblemKind::Unlistable,
            binding,
            object: None,
            error: Some(error),
        }
    }

    /// One problem for each wrong label, since each belongs to another binding.
    pub(super) fn of_labels(
        kind: ProblemKind,
        object: &Key,
        labels: Vec<WrongLabel>,
        error: Option<&Error>,
    ) -> Vec<Self> {
        let problem = |label: WrongLabel| Self {
            kind,
            binding: label.binding().cloned(),
            object: Some((object.clone(), label)),
            error: error.cloned(),
        };
        labels.into_iter().map(problem).collect()
    }

    /// What it is about.
    pub fn kind(&self) -> ProblemKind {
        self.kind
    }

    /// The binding concerned. There is none for a label whose binding is gone, nor for a failure
    /// that concerns all.
    pub fn binding(&self) -> Option<&Key> {
        self.binding.as_ref()
    }

    /// The object whose label is wrong.
    pub fn object(&self) -> Option<&Key> {
        self.object.as_ref().map(|(key, _)| key)
    }

    /// How it is wrong.
    pub fn label(&self) -> Option<&WrongLabel> {
        self.object.as_ref().map(|(_, label)| label)
    }

    /// What failed.
    pub fn error(&self) -> Option<&Error> {
        self.error.as_ref()
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            self.binding()
                .map(|key| format!("binding {}|{}", key.cluster(), key.name())),
            self.object
                .as_ref()
                .map(|(key, label)| format!("{key} {label}")),
            (self.kind == ProblemKind::Overruled)
                .then(|| "the server overrules the patch".to_owned()),
            self.error().map(Error::to_string),
        ];
        f.write_str(&Vec::from_iter(parts.into_iter().flatten()).join(": "))
    }
}
