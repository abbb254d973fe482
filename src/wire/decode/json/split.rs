//! Takes whole values from a stream of chunks.

use super::{
    cursor::{Cursor, Step, is_space},
    skip::{Skipper, Stop},
};
use crate::{
    model::{Limits, Result},
    wire::decode::output::too_large,
};

/// A buffer that grew beyond this is freed after use.
const KEEP_BYTES: usize = 16 << 10;

pub(super) struct Splitter {
    limits: Limits,
    /// Present while a value is unfinished; `buffer` then has its beginning.
    skipper: Option<Skipper>,
    buffer: Vec<u8>,
}

impl Splitter {
    pub(super) fn new(limits: Limits) -> Self {
        Self {
            limits,
            skipper: None,
            buffer: Vec::new(),
        }
    }

    /// Drops the space before the next token, and returns the first byte of that token or of the
    /// unfinished value. `None` once the chunk is used up.
    #[inline]
    pub(super) fn peek(&self, chunk: &mut &[u8]) -> Option<u8> {
        if self.skipper.is_some() {
            return chunk.first().and(self.buffer.first()).copied();
        }
        *chunk = &chunk[chunk.iter().take_while(|byte| is_space(**byte)).count()..];
        chunk.first().copied()
    }

    /// Has `read` read the value that [`peek`](Self::peek) found; `None` if it goes on in the next
    /// chunk. `read` is tried on the chunk itself and, if that is too short, once more when the
    /// value is whole. So it must have no effect until it has reached the value's end.
    #[inline]
    pub(super) fn value<T>(
        &mut self,
        chunk: &mut &[u8],
        mut read: impl FnMut(&mut Cursor<'_>) -> Step<T>,
    ) -> Result<Option<T>> {
        let limits = &self.limits;
        let fail = |stop: Stop| stop.into_error(limits);
        let allowed = &chunk[..chunk.len().min(limits.object_bytes - self.buffer.len())];
        let skipper = match &mut self.skipper {
            Some(skipper) => skipper,
            None => {
                let mut cursor = Cursor::new(allowed, limits.nesting);
                match read(&mut cursor) {
                    Ok(value) => {
                        *chunk = &chunk[cursor.at..];
                        return Ok(Some(value));
                    }
                    Err(Stop::Incomplete) => {}
                    Err(stop) => return Err(fail(stop)),
                }
                self.skipper
                    .insert(Skipper::new(chunk[0], limits.nesting).map_err(fail)?)
            }
        };
        match skipper.feed(allowed) {
            Ok(length) => {
                self.buffer.extend_from_slice(&chunk[..length]);
                *chunk = &chunk[length..];
                self.buffer.push(b' '); // Shows where a number ends.
                let value = read(&mut Cursor::new(&self.buffer, limits.nesting));
                self.skipper = None;
                self.buffer.clear();
                self.buffer.shrink_to(KEEP_BYTES);
                value.map(Some).map_err(fail)
            }
            Err(Stop::Incomplete) if allowed.len() < chunk.len() => Err(too_large(limits)),
            Err(Stop::Incomplete) => {
                self.buffer.extend_from_slice(std::mem::take(chunk));
                Ok(None)
            }
            Err(stop) => Err(fail(stop)),
        }
    }
}
