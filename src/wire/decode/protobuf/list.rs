//! A protobuf list, as it arrives: the magic, then an envelope with a type and the list itself.

use super::{
    metadata::object,
    split::{Progress, Splitter},
    wire::{Head, MAGIC, Message, Step, Stop},
};
use crate::{
    model::{Limits, Result},
    wire::decode::{
        decoder::Decoder,
        output::{Item, ListEnd, broken},
    },
};

const NO_LIST: &str = "the reply is not a Kubernetes list in protobuf";

pub(crate) struct List {
    splitter: Splitter,
    place: Place,
    end: ListEnd,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Start,
    BeforeType,
    BeforeList,
    InList { bytes_left: usize },
    AfterList,
}

impl Place {
    fn in_list(bytes_left: usize) -> Self {
        if bytes_left == 0 {
            Self::AfterList
        } else {
            Self::InList { bytes_left }
        }
    }
}

impl List {
    pub(crate) fn new(limits: Limits) -> Self {
        Self {
            splitter: Splitter::new(limits),
            place: Place::Start,
            end: ListEnd::default(),
        }
    }

    pub(crate) fn push(
        &mut self,
        chunk: &[u8],
        decoder: &mut Decoder,
        sink: &mut dyn FnMut(Item<'_>),
    ) -> Result<()> {
        let Self {
            splitter,
            place,
            end,
        } = self;
        splitter.push(chunk, |bytes| {
            unit(bytes, place, end, decoder, sink).map_err(|_| broken(NO_LIST))
        })
    }

    pub(crate) fn finish(self) -> Result<ListEnd> {
        match self.place {
            Place::AfterList if self.splitter.is_between_units() => Ok(self.end),
            Place::Start => Err(broken(NO_LIST)),
            _ => Err(broken("the list was cut short")),
        }
    }
}

/// Reads one field, of the envelope or of the list. Of the list itself it reads only the head.
fn unit(
    bytes: &[u8],
    place: &mut Place,
    end: &mut ListEnd,
    decoder: &mut Decoder,
    sink: &mut dyn FnMut(Item<'_>),
) -> Step<Progress> {
    if *place == Place::Start {
        match bytes.get(..MAGIC.len()) {
            None => return Ok(Progress::Needs(MAGIC.len())),
            Some(MAGIC) => *place = Place::BeforeType,
            Some(_) => return Err(Stop::Malformed),
        }
        return Ok(Progress::Used(MAGIC.len()));
    }
    let mut rest = Message::new(bytes);
    let (number, length) = match rest.head() {
        Ok((2, Head::Bytes(length))) if *place == Place::BeforeList => {
            *place = Place::in_list(length);
            return Ok(Progress::Used(rest.at));
        }
        Ok((number, Head::Bytes(length))) => (number, length),
        Ok((1 | 2, _)) | Err(Stop::Malformed) => return Err(Stop::Malformed),
        Ok((number, Head::Fixed(length))) => (number, length),
        Ok((number, Head::Number(_))) => (number, 0),
        Err(Stop::Incomplete) => return Ok(Progress::Needs(bytes.len() + 1)),
    };
    let total = rest.at.saturating_add(length);
    let Ok(field) = rest.take(length) else {
        return Ok(Progress::Needs(total));
    };
    match (*place, number) {
        (Place::InList { bytes_left }, _) => {
            *place = Place::in_list(bytes_left.checked_sub(total).ok_or(Stop::Malformed)?);
            if number == 1 {
                list_metadata(field, end)?;
            } else if number == 2 {
                object(Ok(field), &mut decoder.draft);
                sink(decoder.item(bytes, &[]));
            }
        }
        (Place::BeforeType, 1) if field.field(2)?.bytes().ends_with(b"List") => {
            *place = Place::BeforeList
        }
        (_, 1 | 2) => return Err(Stop::Malformed),
        _ => {}
    }
    Ok(Progress::Used(total))
}

fn list_metadata(message: Message<'_>, end: &mut ListEnd) -> Step {
    message.each(|number, value| {
        match number {
            2 => end.resource_version = value.string()?,
            3 => end.continue_token = value.string()?,
            _ => {}
        }
        Ok(())
    })
}
