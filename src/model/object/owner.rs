use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

/// One of an [`Object`](crate::Object)'s owner references. The owner is in the same cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner<'a> {
    api_version: &'a str,
    kind: &'a str,
    name: &'a str,
    uid: &'a str,
    controller: Option<bool>,
    block_owner_deletion: Option<bool>,
}

/// How a shape spells an optional flag.
pub(super) fn letter(flag: Option<bool>) -> u8 {
    match flag {
        None => b'-',
        Some(false) => b'n',
        Some(true) => b'y',
    }
}

impl<'a> Owner<'a> {
    /// Joins the next three parts of a shape and the next two of an object's values.
    pub(super) fn read(
        types: &mut impl Iterator<Item = &'a str>,
        values: &mut impl Iterator<Item = &'a str>,
    ) -> Option<Self> {
        let (api_version, kind) = (types.next()?, types.next()?);
        let mut flags = types
            .next()?
            .bytes()
            .map(|byte| (byte != letter(None)).then_some(byte == letter(Some(true))));
        Some(Self {
            api_version,
            kind,
            name: values.next()?,
            uid: values.next()?,
            controller: flags.next()?,
            block_owner_deletion: flags.next()?,
        })
    }

    /// The owner's group and version, such as `apps/v1`.
    pub fn api_version(&self) -> &'a str {
        self.api_version
    }

    /// The owner's kind.
    pub fn kind(&self) -> &'a str {
        self.kind
    }

    /// The owner's name.
    pub fn name(&self) -> &'a str {
        self.name
    }

    /// The owner's UID.
    pub fn uid(&self) -> &'a str {
        self.uid
    }

    /// Whether this owner is the managing controller.
    pub fn is_controller(&self) -> bool {
        self.controller == Some(true)
    }

    /// Whether a foreground deletion of the owner waits for this dependent.
    pub fn blocks_owner_deletion(&self) -> bool {
        self.block_owner_deletion == Some(true)
    }

    /// The reference as the server sent it.
    pub fn to_reference(&self) -> OwnerReference {
        OwnerReference {
            api_version: self.api_version.into(),
            kind: self.kind.into(),
            name: self.name.into(),
            uid: self.uid.into(),
            controller: self.controller,
            block_owner_deletion: self.block_owner_deletion,
        }
    }
}
