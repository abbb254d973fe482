//! JSON's tokens, read from a slice.

use super::{
    skip::{Skipper, Stop, find_quote_or_backslash},
    unescape::unescape,
};
use crate::model::Span;

pub(super) type Step<T = ()> = Result<T, Stop>;

pub(super) fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\n' | b'\r' | b'\t')
}

pub(super) struct Cursor<'a> {
    pub(super) input: &'a [u8],
    pub(super) at: usize,
    /// How many more levels may be opened.
    levels: usize,
}

impl<'a> Cursor<'a> {
    pub(super) fn new(input: &'a [u8], levels: usize) -> Self {
        Self {
            input,
            at: 0,
            levels,
        }
    }

    /// The first byte of the next token.
    #[inline(always)]
    pub(super) fn peek(&mut self) -> Step<u8> {
        match self.input.get(self.at) {
            Some(&byte) if byte > b' ' => Ok(byte),
            _ => self.peek_past_space(),
        }
    }

    /// Servers send no space between tokens.
    #[cold]
    fn peek_past_space(&mut self) -> Step<u8> {
        while let Some(&byte) = self.input.get(self.at) {
            if !is_space(byte) {
                return Ok(byte);
            }
            self.at += 1;
        }
        Err(Stop::Incomplete)
    }

    /// Passes over `byte` if it is the next token.
    #[inline(always)]
    fn eat(&mut self, byte: u8) -> Step<bool> {
        if self.input.get(self.at) == Some(&byte) || self.peek()? == byte {
            self.at += 1;
            return Ok(true);
        }
        Ok(false)
    }

    #[inline(always)]
    fn expect(&mut self, byte: u8) -> Step {
        self.eat(byte)?.then_some(()).ok_or(Stop::Malformed)
    }

    /// Passes over any value, and returns its text.
    #[inline]
    pub(super) fn skip(&mut self) -> Step<&'a [u8]> {
        let start = self.at;
        if let Some([b'"', rest @ ..]) = self.input.get(start..)
            && let Some((length, b'"')) = find_quote_or_backslash(rest)
        {
            self.at += length + 2;
            return Ok(&self.input[start..self.at]);
        }
        self.skip_any()
    }

    fn skip_any(&mut self) -> Step<&'a [u8]> {
        let mut skipper = Skipper::new(self.peek()?, self.levels)?;
        let rest = &self.input[self.at..];
        let length = skipper.feed(rest)?;
        self.at += length;
        Ok(&rest[..length])
    }

    /// Reads a string. One with escapes is appended to `copied` without them.
    #[inline(always)]
    pub(super) fn string(&mut self, copied: &mut Vec<u8>) -> Step<Span> {
        self.expect(b'"')?;
        let start = self.at;
        let (length, found) =
            find_quote_or_backslash(&self.input[start..]).ok_or(Stop::Incomplete)?;
        if found == b'\\' {
            return self.escaped_string(copied);
        }
        self.at = start + length + 1;
        Ok(Span::new(start, start + length))
    }

    #[cold]
    fn escaped_string(&mut self, copied: &mut Vec<u8>) -> Step<Span> {
        self.at -= 1;
        let quoted = self.skip_any()?;
        Ok(Span::copy(copied, |out| {
            unescape(&quoted[1..quoted.len() - 1], out)
        }))
    }

    /// Reads a member's name and the colon behind it.
    #[inline(always)]
    pub(super) fn key(&mut self, copied: &mut Vec<u8>) -> Step<Span> {
        let key = self.string(copied)?;
        self.expect(b':')?;
        Ok(key)
    }

    /// Reads an object or array, by its opening bracket. `each` reads one member or element.
    /// `null` counts as empty; a value of another type is skipped and gives `false`.
    #[inline]
    pub(super) fn each(&mut self, open: u8, mut each: impl FnMut(&mut Self) -> Step) -> Step<bool> {
        if !self.eat(open)? {
            return Ok(self.skip()? == b"null");
        }
        let close = if open == b'{' { b'}' } else { b']' };
        self.levels = self.levels.checked_sub(1).ok_or(Stop::TooDeep)?;
        if !self.eat(close)? {
            loop {
                each(self)?;
                if !self.eat(b',')? {
                    break self.expect(close)?;
                }
            }
        }
        self.levels += 1;
        Ok(true)
    }
}
