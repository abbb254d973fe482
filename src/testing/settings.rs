//! Behaviour that a test chooses.

/// What a virtual workspace answers to a list or watch while its shard has no binding to the export.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum NoBinding {
    /// 404, as up to kcp 0.32.3.
    #[default]
    NotFound,
    /// An empty list without a resourceVersion, and a watch that stays silent even once bindings appear.
    Empty,
}

/// How a permission claim is hashed into its label.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ClaimLabelForm {
    /// As before kcp 0.28.
    V1alpha1,
    /// As from kcp 0.28.
    #[default]
    V1alpha2,
}

#[derive(Default)]
pub(crate) struct Settings {
    /// Answers as a real kcp does, where the lenient server is kinder.
    pub(crate) strict: bool,
    pub(crate) collect_garbage: bool,
    pub(crate) bindings_held: bool,
    pub(crate) no_binding: NoBinding,
    pub(crate) claim_label_form: ClaimLabelForm,
    pub(crate) skip_claim_admission: bool,
    pub(crate) legacy_export_urls: bool,
}

impl Settings {
    pub(crate) fn strict() -> Self {
        Self {
            strict: true,
            collect_garbage: true,
            no_binding: NoBinding::Empty,
            ..Self::default()
        }
    }
}
