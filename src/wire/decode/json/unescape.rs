//! The escapes in JSON strings.

/// Stands in for a bad escape. It is never UTF-8, so the string is refused when it is checked.
const INVALID: u8 = 0xff;

/// Appends what the text between a string's quotes stands for.
pub(super) fn unescape(mut text: &[u8], out: &mut Vec<u8>) {
    while let Some(at) = memchr::memchr(b'\\', text) {
        out.extend_from_slice(&text[..at]);
        text = &text[at + 1..];
        match escape(&mut text) {
            Some(c) => out.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes()),
            None => out.push(INVALID),
        }
    }
    out.extend_from_slice(text);
}

fn escape(text: &mut &[u8]) -> Option<char> {
    Some(match *text.split_off_first()? {
        byte @ (b'"' | b'\\' | b'/') => byte.into(),
        b'b' => '\u{8}',
        b'f' => '\u{c}',
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        b'u' => {
            let first = code_unit(text)?;
            if let Some(c) = char::from_u32(first.into()) {
                return Some(c);
            }
            *text = text.strip_prefix(b"\\u")?;
            char::decode_utf16([first, code_unit(text)?]).next()?.ok()?
        }
        _ => return None,
    })
}

fn code_unit(text: &mut &[u8]) -> Option<u16> {
    text.split_off(..4)?.iter().try_fold(0, |unit, digit| {
        Some(unit << 4 | char::from(*digit).to_digit(16)? as u16)
    })
}
