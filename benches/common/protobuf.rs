//! Writes protobuf as the API server does, empty fields included.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};

pub(crate) const CONTENT_TYPE: &str = "application/vnd.kubernetes.protobuf";

#[derive(Default)]
pub(crate) struct Message(pub(crate) Vec<u8>);

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Message {
    fn varint(mut self, mut number: u64) -> Self {
        while number >= 0x80 {
            self.0.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.0.push(number as u8);
        self
    }

    pub(crate) fn number(self, field: u64, number: i64) -> Self {
        self.varint(field << 3).varint(number.cast_unsigned())
    }

    pub(crate) fn bytes(self, field: u64, bytes: impl AsRef<[u8]>) -> Self {
        let bytes = bytes.as_ref();
        let mut message = self.varint(field << 3 | 2).varint(bytes.len() as u64);
        message.0.extend_from_slice(bytes);
        message
    }

    /// An optional or repeated string or message.
    pub(crate) fn each(self, field: u64, values: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
        values
            .into_iter()
            .fold(self, |message, value| message.bytes(field, value))
    }

    fn optional(self, field: u64, number: Option<impl Into<i64>>) -> Self {
        number
            .into_iter()
            .fold(self, |message, number| message.number(field, number.into()))
    }
}

pub(crate) fn message() -> Message {
    Message::default()
}

pub(crate) fn time(time: &Time) -> Message {
    message().number(1, time.0.as_second()).number(2, 0)
}

/// Everything but managedFields, which are field 17.
pub(crate) fn metadata(meta: &ObjectMeta) -> Message {
    let text = |text: &Option<String>| text.clone().unwrap_or_default();
    let entry = |(key, value)| message().bytes(1, key).bytes(2, value);
    let owners = meta.owner_references.iter().flatten().map(|owner| {
        message()
            .bytes(1, &owner.kind)
            .bytes(3, &owner.name)
            .bytes(4, &owner.uid)
            .bytes(5, &owner.api_version)
            .optional(6, owner.controller)
            .optional(7, owner.block_owner_deletion)
    });
    message()
        .bytes(1, text(&meta.name))
        .bytes(2, text(&meta.generate_name))
        .bytes(3, text(&meta.namespace))
        .bytes(4, text(&meta.self_link))
        .bytes(5, text(&meta.uid))
        .bytes(6, text(&meta.resource_version))
        .number(7, meta.generation.unwrap_or_default())
        .bytes(
            8,
            meta.creation_timestamp
                .as_ref()
                .map(time)
                .unwrap_or_default(),
        )
        .each(9, meta.deletion_timestamp.as_ref().map(time))
        .optional(10, meta.deletion_grace_period_seconds)
        .each(11, meta.labels.iter().flatten().map(entry))
        .each(12, meta.annotations.iter().flatten().map(entry))
        .each(13, owners)
        .each(14, meta.finalizers.iter().flatten())
}

pub(crate) fn envelope(api_version: &str, kind: &str, body: Message) -> Vec<u8> {
    Message(b"k8s\0".to_vec())
        .bytes(1, message().bytes(1, api_version).bytes(2, kind))
        .bytes(2, body)
        .bytes(3, "")
        .bytes(4, "")
        .0
}

/// A list of objects with this metadata.
pub(crate) fn list(
    resource_version: &str,
    token: &str,
    metadata: impl IntoIterator<Item: AsRef<[u8]>>,
) -> Vec<u8> {
    let body = message()
        .bytes(
            1,
            message()
                .bytes(1, "")
                .bytes(2, resource_version)
                .bytes(3, token),
        )
        .each(2, metadata.into_iter().map(|meta| message().bytes(1, meta)));
    envelope("meta.k8s.io/v1", "PartialObjectMetadataList", body)
}

/// An event about the object with this metadata.
pub(crate) fn event(kind: &str, metadata: impl AsRef<[u8]>) -> Vec<u8> {
    let object = message().bytes(1, metadata);
    frame(
        kind,
        &envelope("meta.k8s.io/v1", "PartialObjectMetadata", object),
    )
}

pub(crate) fn frame(kind: &str, envelope: &[u8]) -> Vec<u8> {
    let event = message()
        .bytes(1, kind)
        .bytes(2, message().bytes(1, envelope));
    [&(event.0.len() as u32).to_be_bytes(), event.as_ref()].concat()
}
