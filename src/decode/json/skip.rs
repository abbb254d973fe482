//! Finds where a JSON value ends by its quotes and brackets, without checking what is between.

use crate::{
    decode::output::{broken, too_deep},
    error::Error,
    limits::Limits,
};

/// Why a value could not be read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Stop {
    /// The input ends inside it.
    Incomplete,
    Malformed,
    TooDeep,
}

impl Stop {
    pub(super) fn into_error(self, limits: &Limits) -> Error {
        match self {
            Self::Incomplete | Self::Malformed => broken("the reply is not well-formed JSON"),
            Self::TooDeep => too_deep(limits),
        }
    }
}

/// Skips one value, which may come in pieces.
pub(super) struct Skipper {
    scalar: bool,
    in_string: bool,
    escaped: bool,
    depth: usize,
    max_depth: usize,
}

fn is_scalar(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'+' | b'.')
}

impl Skipper {
    /// For the value that begins with `first`, which is still to be fed.
    #[inline]
    pub(super) fn new(first: u8, max_depth: usize) -> Result<Self, Stop> {
        let scalar = match first {
            b'"' | b'{' | b'[' => false,
            b'-' | b'0'..=b'9' | b't' | b'f' | b'n' => true,
            _ => return Err(Stop::Malformed),
        };
        Ok(Self {
            scalar,
            in_string: false,
            escaped: false,
            depth: 0,
            max_depth,
        })
    }

    /// How many of `bytes` finish the value.
    pub(super) fn feed(&mut self, bytes: &[u8]) -> Result<usize, Stop> {
        if self.scalar {
            return bytes
                .iter()
                .position(|byte| !is_scalar(*byte))
                .ok_or(Stop::Incomplete);
        }
        for (index, byte) in bytes.iter().enumerate() {
            let escaped = std::mem::take(&mut self.escaped);
            match byte {
                b'\\' => self.escaped = !escaped,
                b'"' if !escaped => self.in_string = !self.in_string,
                _ if self.in_string => {}
                b'{' | b'[' if self.depth == self.max_depth => return Err(Stop::TooDeep),
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' => self.depth -= 1,
                _ => {}
            }
            if self.depth == 0 && !self.in_string {
                return Ok(index + 1);
            }
        }
        Err(Stop::Incomplete)
    }
}
