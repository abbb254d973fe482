//! Finds where a JSON value ends by its quotes and brackets, without checking what is between.

use crate::{
    model::{Error, Limits},
    wire::decode::output::{broken, too_deep},
};
use wide::{u8x16, u8x32};

/// Bytes are classified so many at a time, into one bit each.
const BLOCK: usize = 64;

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
    kind: Kind,
    in_string: bool,
    escaped: bool,
    depth: usize,
    max_depth: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Scalar,
    String,
    Container,
}

fn is_scalar(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'+' | b'.')
}

impl Skipper {
    /// For the value that begins with `first`, which is still to be fed.
    #[inline]
    pub(super) fn new(first: u8, max_depth: usize) -> Result<Self, Stop> {
        let kind = match first {
            b'{' | b'[' => Kind::Container,
            b'"' => Kind::String,
            b'-' | b'0'..=b'9' | b't' | b'f' | b'n' => Kind::Scalar,
            _ => return Err(Stop::Malformed),
        };
        Ok(Self {
            kind,
            in_string: false,
            escaped: false,
            depth: 0,
            max_depth,
        })
    }

    /// How many of `bytes` finish the value.
    pub(super) fn feed(&mut self, bytes: &[u8]) -> Result<usize, Stop> {
        if self.kind == Kind::Scalar {
            return bytes
                .iter()
                .position(|byte| !is_scalar(*byte))
                .ok_or(Stop::Incomplete);
        }
        let (blocks, tail) = bytes.as_chunks::<BLOCK>();
        for (index, block) in blocks.iter().enumerate() {
            if let Some(length) = self.block(block, BLOCK)? {
                return Ok(index * BLOCK + length);
            }
        }
        self.tail(tail).map(|length| blocks.len() * BLOCK + length)
    }

    #[cold]
    fn tail(&mut self, tail: &[u8]) -> Result<usize, Stop> {
        if tail.is_empty() {
            return Err(Stop::Incomplete);
        }
        let mut padded = [b' '; BLOCK];
        padded[..tail.len()].copy_from_slice(tail);
        self.block(&padded, tail.len())?.ok_or(Stop::Incomplete)
    }

    /// Where the value ends, if it does in this block, of which `length` bytes are no padding.
    #[inline(always)]
    fn block(&mut self, block: &[u8; BLOCK], length: usize) -> Result<Option<usize>, Stop> {
        let escaped = self.escaped_bytes(mask(block, 0, b'\\'), length);
        let quotes = mask(block, 0, b'"') & !escaped;
        let in_string = running_parity(quotes) ^ if self.in_string { u64::MAX } else { 0 };
        self.in_string = in_string >> (BLOCK - 1) == 1;
        let past_first = |bits: u64| bits.trailing_zeros() as usize + 1;
        if self.kind == Kind::String {
            let closing = quotes & !in_string;
            return Ok((closing != 0).then(|| past_first(closing)));
        }
        // Square and curly brackets differ in this one bit.
        let opening = mask(block, 0x20, b'{');
        let mut brackets = (opening | mask(block, 0x20, b'}')) & !in_string;
        let mut depth = self.depth;
        while brackets != 0 {
            let opens = opening >> brackets.trailing_zeros() & 1;
            depth = depth + 2 * opens as usize - 1;
            if depth == 0 {
                return Ok(Some(past_first(brackets)));
            }
            if depth > self.max_depth {
                return Err(Stop::TooDeep);
            }
            brackets &= brackets - 1;
        }
        self.depth = depth;
        Ok(None)
    }

    /// The bytes that follow a backslash which is not itself escaped.
    #[inline(always)]
    fn escaped_bytes(&mut self, mut backslashes: u64, length: usize) -> u64 {
        let mut escaped = u64::from(std::mem::take(&mut self.escaped));
        backslashes &= !escaped;
        while backslashes != 0 {
            let first = backslashes & backslashes.wrapping_neg();
            escaped |= first << 1;
            backslashes &= !(first | first << 1);
            self.escaped = first == 1 << (length - 1);
        }
        escaped
    }
}

/// A bit for each byte that equals `wanted` once the bits of `ignored` are set in it.
#[inline(always)]
fn mask(block: &[u8; BLOCK], ignored: u8, wanted: u8) -> u64 {
    let mut bits = 0;
    for (index, lane) in block.as_chunks::<16>().0.iter().enumerate() {
        let equal =
            (u8x16::from_array(*lane) | u8x16::splat(ignored)).simd_eq(u8x16::splat(wanted));
        bits |= u64::from(equal.to_bitmask()) << (16 * index);
    }
    bits
}

/// Sets each bit at or below which an odd number of `bits` is set.
#[inline(always)]
fn running_parity(bits: u64) -> u64 {
    [1, 2, 4, 8, 16, 32]
        .iter()
        .fold(bits, |bits, shift| bits ^ bits << shift)
}

/// The first quote or backslash, with its position.
#[inline(always)]
pub(super) fn find_quote_or_backslash(bytes: &[u8]) -> Option<(usize, u8)> {
    let mut at = 0;
    while let Some(lane) = bytes.get(at..at + 32) {
        let lane = u8x32::from_array(lane.try_into().ok()?);
        let found = lane.simd_eq(u8x32::splat(b'"')) | lane.simd_eq(u8x32::splat(b'\\'));
        let bits = found.to_bitmask();
        if bits != 0 {
            at += bits.trailing_zeros() as usize;
            return Some((at, *bytes.get(at)?));
        }
        at += 32;
    }
    (at..)
        .zip(bytes[at..].iter().copied())
        .find(|(_, byte)| matches!(byte, b'"' | b'\\'))
}
