//! Takes whole units, whose first bytes tell their length, from a stream of chunks.

use crate::{
    model::{Limits, Result},
    wire::decode::output::too_large,
};

/// A buffer that grew beyond this is freed after use.
const KEEP_BYTES: usize = 16 << 10;

/// What a reader made of the bytes that it was shown.
pub(super) enum Progress {
    /// It has dealt with a unit of this length.
    Used(usize),
    /// It did nothing, as the unit is at least this long.
    Needs(usize),
}

pub(super) struct Splitter {
    limits: Limits,
    /// The beginning of an unfinished unit.
    buffer: Vec<u8>,
    needed: usize,
}

impl Splitter {
    pub(super) fn new(limits: Limits) -> Self {
        Self {
            limits,
            buffer: Vec::new(),
            needed: 0,
        }
    }

    pub(super) fn is_between_units(&self) -> bool {
        self.buffer.is_empty()
    }

    /// Shows `read` each unit: in the chunk itself if it is whole there, or else put together.
    #[inline]
    pub(super) fn push(
        &mut self,
        mut chunk: &[u8],
        mut read: impl FnMut(&[u8]) -> Result<Progress>,
    ) -> Result<()> {
        while !chunk.is_empty() {
            let in_chunk = self.buffer.is_empty();
            let bytes = if in_chunk {
                &chunk[..chunk.len().min(self.limits.object_bytes)]
            } else {
                let (more, rest) = chunk.split_at(chunk.len().min(self.needed - self.buffer.len()));
                self.buffer.extend_from_slice(more);
                chunk = rest;
                if self.buffer.len() < self.needed {
                    break;
                }
                &self.buffer
            };
            match read(bytes)? {
                Progress::Used(length) if in_chunk => chunk = &chunk[length..],
                Progress::Used(_) => {
                    self.buffer.clear();
                    self.buffer.shrink_to(KEEP_BYTES);
                }
                Progress::Needs(length) if length > self.limits.object_bytes => {
                    return Err(too_large(&self.limits));
                }
                Progress::Needs(length) => {
                    self.needed = length;
                    if in_chunk {
                        self.buffer.extend_from_slice(std::mem::take(&mut chunk));
                    }
                }
            }
        }
        Ok(())
    }
}
