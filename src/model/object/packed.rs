//! Strings packed into one, each behind its length.
//!
//! A length is written in ASCII, six bits to a byte. So the whole is UTF-8 exactly if every part
//! is: it is checked once, and parts are handed out without another check.

const MORE: u8 = 0x40;

#[inline]
pub(super) fn push_number(out: &mut Vec<u8>, mut number: usize) {
    while number >= usize::from(MORE) {
        out.push(MORE | (number as u8 % MORE));
        number /= usize::from(MORE);
    }
    out.push(number as u8);
}

#[inline(always)]
pub(super) fn push(out: &mut Vec<u8>, part: &[u8]) {
    push_number(out, part.len());
    out.extend_from_slice(part);
}

/// Reads back what [`push`] and [`push_number`] wrote.
#[derive(Clone)]
pub(super) struct Parts<'a>(pub(super) &'a str);

impl Parts<'_> {
    #[inline]
    pub(super) fn number(&mut self) -> Option<usize> {
        let mut number = 0;
        for (index, byte) in self.0.bytes().enumerate() {
            number |= usize::from(byte % MORE) << (6 * index);
            if byte < MORE {
                self.0 = self.0.get(index + 1..)?;
                return Some(number);
            }
        }
        None
    }

    pub(super) fn after(mut self, parts: usize) -> Self {
        self.by_ref().take(parts).for_each(drop);
        self
    }
}

impl<'a> Iterator for Parts<'a> {
    type Item = &'a str;

    #[inline]
    fn next(&mut self) -> Option<&'a str> {
        let length = self.number()?;
        let (part, rest) = self.0.split_at_checked(length)?;
        self.0 = rest;
        Some(part)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_of_every_length_come_back() {
        let parts = [0, 1, 31, 32, 2047, 2048, 200_000].map(|length| "é".repeat(length));
        let mut out = Vec::new();
        for part in &parts {
            push(&mut out, part.as_bytes());
        }
        assert!(Parts(str::from_utf8(&out).unwrap()).eq(&parts));
    }
}
