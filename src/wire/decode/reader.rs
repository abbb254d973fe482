//! Readers for a list or a watch in either format.

use super::{
    decoder::Decoder,
    json,
    output::{Frame, Item, ListEnd},
    protobuf,
};
use crate::model::{Limits, Result};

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
pub(crate) struct ListReader(Either<json::List, protobuf::List>);

/// One watch response, decoded as it arrives.
pub(crate) struct WatchReader(Either<json::Watch, protobuf::Watch>);

enum Either<J, P> {
    Json(J),
    Protobuf(P),
}

impl ListReader {
    pub(crate) fn new(format: Format, limits: Limits) -> Self {
        Self(match format {
            Format::Json => Either::Json(json::List::new(limits)),
            Format::Protobuf => Either::Protobuf(protobuf::List::new(limits)),
        })
    }

    pub(crate) fn push(
        &mut self,
        chunk: &[u8],
        decoder: &mut Decoder,
        sink: &mut dyn FnMut(Item<'_>),
    ) -> Result<()> {
        match &mut self.0 {
            Either::Json(list) => list.push(chunk, decoder, sink),
            Either::Protobuf(list) => list.push(chunk, decoder, sink),
        }
    }

    /// Fails for a body that is cut short or is no list.
    pub(crate) fn finish(self) -> Result<ListEnd> {
        match self.0 {
            Either::Json(list) => list.finish(),
            Either::Protobuf(list) => list.finish(),
        }
    }
}

impl WatchReader {
    pub(crate) fn new(format: Format, limits: Limits) -> Self {
        Self(match format {
            Format::Json => Either::Json(json::Watch::new(limits)),
            Format::Protobuf => Either::Protobuf(protobuf::Watch::new(limits)),
        })
    }

    /// After an error the stream is lost; the frames before it were delivered.
    pub(crate) fn push(
        &mut self,
        chunk: &[u8],
        decoder: &mut Decoder,
        sink: &mut dyn FnMut(Frame<'_>),
    ) -> Result<()> {
        match &mut self.0 {
            Either::Json(watch) => watch.push(chunk, decoder, sink),
            Either::Protobuf(watch) => watch.push(chunk, decoder, sink),
        }
    }
}
