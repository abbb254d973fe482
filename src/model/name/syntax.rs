//! Kubernetes' lexical rules.

use crate::model::{Error, Result};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use std::fmt::Display;

/// Lower-case letters, digits and inner dashes, at most 63 of them.
pub(crate) fn is_dns_label(text: &str) -> bool {
    text.len() <= 63 && is_dns_word(text)
}

/// Kubernetes limits only the whole, not each part.
pub(crate) fn is_dns_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_word)
}

fn is_dns_word(text: &str) -> bool {
    is_word(
        text,
        |byte| byte.is_ascii_lowercase() || byte.is_ascii_digit(),
        b"-",
    )
}

pub(crate) fn is_label_value(text: &str) -> bool {
    text.is_empty()
        || (text.len() <= 63 && is_word(text, |byte| byte.is_ascii_alphanumeric(), b"-_."))
}

pub(crate) fn is_label_key(text: &str) -> bool {
    let (prefix, name) = match text.split_once('/') {
        Some((prefix, name)) => (Some(prefix), name),
        None => (None, text),
    };
    prefix.is_none_or(is_dns_subdomain) && !name.is_empty() && is_label_value(name)
}

fn is_word(text: &str, edge: impl Fn(u8) -> bool, inner: &[u8]) -> bool {
    let bytes = text.as_bytes();
    bytes.first().is_some_and(|&byte| edge(byte))
        && bytes.last().is_some_and(|&byte| edge(byte))
        && bytes
            .iter()
            .all(|&byte| edge(byte) || inner.contains(&byte))
}

/// Checks that `text`, a `what`, is a DNS label.
pub(crate) fn dns_label<'a>(what: &str, text: &'a str) -> Result<&'a str> {
    if is_dns_label(text) {
        return Ok(text);
    }
    Err(Error::invalid(format!(
        "{text:?} is not a valid {what}: use at most 63 lower-case letters, digits and inner dashes"
    )))
}

/// Escapes an object's name as one path segment.
///
/// Servers decode the path before they split it, so escaping alone cannot protect `/`, `.` and
/// `..`. No object can have such a name, and they are refused.
pub(crate) fn path_segment(name: &str) -> Result<impl Display + '_> {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
        .remove(b'-')
        .remove(b'.')
        .remove(b'_')
        .remove(b'~');
    if matches!(name, "" | "." | "..") || name.contains(['/', '%']) {
        return Err(Error::invalid(format!(
            "{name:?} is not a valid object name: it may not be empty, \".\" or \"..\", nor contain \"/\" or \"%\""
        )));
    }
    Ok(utf8_percent_encode(name, ESCAPED))
}

/// Splits `example.io/v1` or `v1` into group and version.
pub(crate) fn split_api_version(api_version: &str) -> (&str, &str) {
    api_version.split_once('/').unwrap_or(("", api_version))
}

/// Compares two resourceVersions of one server: decimal numbers of any length, without leading zeros.
pub(crate) fn is_older(resource_version: &str, than: &str) -> bool {
    (resource_version.len(), resource_version) < (than.len(), than)
}

pub(crate) fn join_api_version(group: &str, version: &str) -> String {
    match group {
        "" => version.to_owned(),
        _ => format!("{group}/{version}"),
    }
}

/// Lets a name be parsed with `parse`, and passed as text wherever `TryInto` is accepted.
macro_rules! parse_from_text {
    ($name:ty) => {
        impl TryFrom<&str> for $name {
            type Error = $crate::model::Error;
            fn try_from(text: &str) -> Result<Self, Self::Error> {
                text.parse()
            }
        }
        impl TryFrom<&String> for $name {
            type Error = $crate::model::Error;
            fn try_from(text: &String) -> Result<Self, Self::Error> {
                text.parse()
            }
        }
        impl TryFrom<String> for $name {
            type Error = $crate::model::Error;
            fn try_from(text: String) -> Result<Self, Self::Error> {
                text.parse()
            }
        }
        impl From<&$name> for $name {
            fn from(name: &$name) -> Self {
                name.clone()
            }
        }
    };
}
pub(crate) use parse_from_text;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_one_segment() {
        let escaped = path_segment("a b?c#d:é*").unwrap().to_string();
        assert_eq!(escaped, "a%20b%3Fc%23d%3A%C3%A9%2A");
        for name in ["", ".", "..", "a/b", "a%2Fb", "../x"] {
            assert!(path_segment(name).is_err(), "{name}");
        }
    }

    #[test]
    fn label_keys() {
        for key in [
            "a",
            "example.io/A_b.c",
            "x/y",
            &format!("{}.io/a", "a".repeat(64)),
        ] {
            assert!(is_label_key(key), "{key}");
        }
        for key in [
            "",
            "/a",
            "a/",
            "a/b/c",
            "a,b",
            "-a",
            "UP/a",
            &"a".repeat(64),
        ] {
            assert!(!is_label_key(key), "{key}");
        }
    }
}
