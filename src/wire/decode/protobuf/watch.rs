//! A protobuf watch, as it arrives: each event comes behind its length in four bytes.

use super::{
    metadata::object,
    split::{Progress, Splitter},
    status::status,
    wire::Message,
};
use crate::{
    model::{Limits, Result},
    wire::decode::{
        decoder::Decoder,
        output::{Frame, broken},
    },
};

const PREFIX: usize = 4;

pub(crate) struct Watch(Splitter);

impl Watch {
    pub(crate) fn new(limits: Limits) -> Self {
        Self(Splitter::new(limits))
    }

    pub(crate) fn push(
        &mut self,
        chunk: &[u8],
        decoder: &mut Decoder,
        sink: &mut dyn FnMut(Frame<'_>),
    ) -> Result<()> {
        self.0.push(chunk, |bytes| {
            let Some(length) = bytes.first_chunk::<PREFIX>() else {
                return Ok(Progress::Needs(PREFIX));
            };
            let total = PREFIX.saturating_add(u32::from_be_bytes(*length) as usize);
            let Some(event) = bytes.get(PREFIX..total) else {
                return Ok(Progress::Needs(total));
            };
            sink(frame(event, decoder)?);
            Ok(Progress::Used(total))
        })
    }
}

#[inline]
fn frame(event: &[u8], decoder: &mut Decoder) -> Result<Frame<'static>> {
    let (mut kind, mut extension) = (Message::default(), Message::default());
    Message::new(event)
        .each(|number, value| {
            match number {
                1 => kind = value.message()?,
                2 => extension = value.message()?,
                _ => {}
            }
            Ok(())
        })
        .map_err(|_| broken("the watch sent something that is no event"))?;
    let body = extension.field(1).and_then(Message::unwrap_envelope);
    if kind.bytes() == b"ERROR" {
        return body
            .and_then(status)
            .map(Frame::Error)
            .map_err(|_| broken("the watch sent an error that is no Status"));
    }
    object(body, &mut decoder.draft);
    decoder.frame(kind.bytes(), event, &[])
}
