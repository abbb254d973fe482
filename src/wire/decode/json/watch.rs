//! A JSON watch, as it arrives. Events need not be lines.

use super::{
    metadata::{object, text},
    split::Splitter,
};
use crate::{
    model::{Limits, Result, Span},
    wire::decode::{
        decoder::Decoder,
        output::{Frame, broken},
    },
};

pub(crate) struct Watch(Splitter);

impl Watch {
    pub(crate) fn new(limits: Limits) -> Self {
        Self(Splitter::new(limits))
    }

    pub(crate) fn push(
        &mut self,
        mut chunk: &[u8],
        decoder: &mut Decoder,
        sink: &mut dyn FnMut(Frame<'_>),
    ) -> Result<()> {
        while let Some(first) = self.0.peek(&mut chunk) {
            if first != b'{' {
                return Err(broken("the watch sent something that is no event"));
            }
            let delivered = self.0.value(&mut chunk, |json| {
                let (mut kind, mut body, mut copied) = (Span::default(), None, Vec::new());
                json.each(b'{', |json| {
                    match json.key(&mut copied)?.get(json.input, &copied) {
                        b"type" => _ = text(json, &mut copied, &mut kind)?,
                        b"object" => body = Some(object(json, &mut decoder.draft)?),
                        _ => _ = json.skip()?,
                    }
                    Ok(())
                })?;
                let frame = match (kind.get(json.input, &copied), body) {
                    (_, None) => Err(broken("the watch sent something that is no event")),
                    (b"ERROR", Some(body)) => serde_json::from_slice(body)
                        .map(Frame::Error)
                        .map_err(|_| broken("the watch sent an error that is no Status")),
                    (kind, Some(body)) => decoder.frame(kind, json.input, body),
                };
                Ok(frame.map(&mut *sink))
            })?;
            delivered.transpose()?;
        }
        Ok(())
    }
}
