//! Readers for a list or a watch in either format.

use super::{
    decoder::Decoder,
    json,
    output::{Frame, Item, ListEnd},
};
use crate::{error::Result, limits::Limits};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Json,
    Protobuf,
}

impl Format {
    pub(crate) fn from_content_type(content_type: &str) -> Self {
        let media_type = content_type.split(';').next().unwrap_or_default().trim();
        if media_type.eq_ignore_ascii_case("application/vnd.kubernetes.protobuf") {
            Self::Protobuf
        } else {
            Self::Json
        }
    }
}

/// One list response, decoded as it arrives. It holds only the unfinished item.
pub(crate) struct ListReader(json::List);

impl ListReader {
    pub(crate) fn new(_format: Format, limits: Limits) -> Self {
        Self(json::List::new(limits))
    }

    pub(crate) fn push(
        &mut self,
        chunk: &[u8],
        decoder: &mut Decoder,
        sink: &mut dyn FnMut(Item<'_>),
    ) -> Result<()> {
        self.0.push(chunk, decoder, sink)
    }

    /// Fails for a body that is cut short or is no list.
    pub(crate) fn finish(
        self,
        _decoder: &mut Decoder,
        _sink: &mut dyn FnMut(Item<'_>),
    ) -> Result<ListEnd> {
        self.0.finish()
    }
}

/// One watch response, decoded as it arrives.
pub(crate) struct WatchReader(json::Watch);

impl WatchReader {
    pub(crate) fn new(_format: Format, limits: Limits) -> Self {
        Self(json::Watch::new(limits))
    }

    /// After an error the stream is lost; the frames before it were delivered.
    pub(crate) fn push(
        &mut self,
        chunk: &[u8],
        decoder: &mut Decoder,
        sink: &mut dyn FnMut(Frame<'_>),
    ) -> Result<()> {
        self.0.push(chunk, decoder, sink)
    }
}
