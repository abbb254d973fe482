//! Protobuf's wire format, read from a slice.

use crate::model::Span;

/// Precedes the envelope (`runtime.Unknown`) around each object or list.
pub(super) const MAGIC: &[u8] = b"k8s\0";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Stop {
    /// The message ends inside a field.
    Incomplete,
    Malformed,
}

pub(super) type Step<T = ()> = Result<T, Stop>;

/// What a field's tag says of the rest of it.
pub(super) enum Head {
    Number(u64),
    /// So many bytes of a string or message follow.
    Bytes(usize),
    /// So many bytes of a fixed-width number follow; no field of ours is one.
    Fixed(usize),
}

pub(super) enum Value<'a> {
    Number(u64),
    Bytes(Message<'a>),
    Fixed,
}

/// The unread part of a message or string. Positions count from the start of the whole input.
#[derive(Clone, Copy, Default)]
pub(super) struct Message<'a> {
    /// The input up to the message's end.
    input: &'a [u8],
    pub(super) at: usize,
}

impl<'a> Message<'a> {
    pub(super) fn new(input: &'a [u8]) -> Self {
        Self { input, at: 0 }
    }

    #[inline]
    pub(super) fn bytes(self) -> &'a [u8] {
        &self.input[self.at..]
    }

    #[inline(always)]
    fn varint(&mut self) -> Step<u64> {
        let (number, length) = match *self.bytes() {
            [only @ ..0x80, ..] => (only.into(), 1),
            [low, high @ ..0x80, ..] => (u64::from(low & 0x7f) | u64::from(high) << 7, 2),
            _ => long_varint(self.bytes())?,
        };
        self.at += length;
        Ok(number)
    }

    /// Reads the next field's number, and its value or length.
    #[inline(always)]
    pub(super) fn head(&mut self) -> Step<(u64, Head)> {
        let tag = self.varint()?;
        if tag & 7 == 2 {
            let length = usize::try_from(self.varint()?).unwrap_or(usize::MAX);
            return Ok((tag >> 3, Head::Bytes(length)));
        }
        let head = match tag & 7 {
            0 => Head::Number(self.varint()?),
            1 => Head::Fixed(8),
            5 => Head::Fixed(4),
            _ => return Err(Stop::Malformed),
        };
        Ok((tag >> 3, head))
    }

    #[inline(always)]
    pub(super) fn take(&mut self, length: usize) -> Step<Self> {
        let input = self
            .input
            .get(..self.at.saturating_add(length))
            .ok_or(Stop::Incomplete)?;
        let at = std::mem::replace(&mut self.at, input.len());
        Ok(Self { input, at })
    }

    /// Hands `each` the number and value of every field.
    #[inline(always)]
    pub(super) fn each(mut self, mut each: impl FnMut(u64, Value<'a>) -> Step) -> Step {
        while self.at < self.input.len() {
            let (number, head) = self.head()?;
            let value = match head {
                Head::Number(number) => Value::Number(number),
                Head::Bytes(length) => Value::Bytes(self.take(length)?),
                Head::Fixed(length) => self.take(length).map(|_| Value::Fixed)?,
            };
            each(number, value)?;
        }
        Ok(())
    }

    /// The string or message with that number; empty if absent.
    #[inline]
    pub(super) fn field(self, wanted: u64) -> Step<Self> {
        let mut found = Self::default();
        self.each(|number, value| {
            if number == wanted {
                found = value.message()?;
            }
            Ok(())
        })?;
        Ok(found)
    }

    /// What is inside this envelope.
    #[inline]
    pub(super) fn unwrap_envelope(mut self) -> Step<Self> {
        if self.take(MAGIC.len())?.bytes() != MAGIC {
            return Err(Stop::Malformed);
        }
        self.field(2)
    }
}

/// A number and its length.
fn long_varint(bytes: &[u8]) -> Step<(u64, usize)> {
    let mut number = 0;
    for index in 0..10 {
        let byte = *bytes.get(index).ok_or(Stop::Incomplete)?;
        number |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Ok((number, index + 1));
        }
    }
    Err(Stop::Malformed)
}

impl<'a> Value<'a> {
    #[inline]
    pub(super) fn message(self) -> Step<Message<'a>> {
        match self {
            Self::Bytes(message) => Ok(message),
            _ => Err(Stop::Malformed),
        }
    }

    #[inline]
    pub(super) fn span(self) -> Step<Span> {
        self.message()
            .map(|text| Span::new(text.at, text.input.len()))
    }

    pub(super) fn string(self) -> Step<String> {
        String::from_utf8(self.message()?.bytes().into()).or(Err(Stop::Malformed))
    }

    #[inline]
    pub(super) fn integer(self) -> Step<i64> {
        match self {
            Self::Number(number) => Ok(number.cast_signed()),
            _ => Err(Stop::Malformed),
        }
    }
}
