//! Keeps object bodies and credentials out of messages.

const MAX_MESSAGE: usize = 600;

/// Words after which a server quotes a name rather than a value.
const BEFORE_NAMES: &[&str] = &[
    "User ",
    "resource ",
    "API group ",
    "namespace ",
    "webhook ",
    "unknown field ",
    "duplicate field ",
    "conflict with ",
    "conflicts with ",
    "path ",
    "cluster: ",
];

/// A server's message without what it quotes: strings, and anything in braces.
///
/// `name` is the object's own name, which may stay.
pub(crate) fn server_message(message: &str, name: &str) -> String {
    let mut out = String::new();
    let mut rest = message;
    while let Some(start) = rest.find(['"', '{']).filter(|_| out.len() < MAX_MESSAGE) {
        out.push_str(&rest[..start]);
        let (quoted, after) = rest[start..].split_at(quoted_len(&rest[start..]));
        let inner = quoted
            .strip_prefix('"')
            .and_then(|text| text.strip_suffix('"'));
        let is_name = inner.is_some_and(|inner| {
            let introduced = BEFORE_NAMES.iter().any(|word| out.ends_with(word));
            inner.is_empty() || inner == name || (introduced && !inner.contains(['{', '\\']))
        });
        out.push_str(if is_name { quoted } else { "[redacted]" });
        rest = after;
    }
    if out.len() < MAX_MESSAGE {
        out.push_str(rest);
    }
    if let Some(at) = out.to_ascii_lowercase().find("bearer ") {
        out.replace_range(at.., "[redacted]");
    }
    out.truncate(out.floor_char_boundary(MAX_MESSAGE));
    out.replace(char::is_control, " ")
}

/// The length of the string or braced group that `text` starts with; all of it if unclosed.
fn quoted_len(text: &str) -> usize {
    let (mut depth, mut in_string, mut escaped) = (0_usize, false, false);
    for (index, byte) in text.bytes().enumerate() {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = true,
            b'"' => in_string = !in_string,
            b'{' if !in_string => depth += 1,
            b'}' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth == 0 && !in_string && !escaped && text.is_char_boundary(index + 1) {
            return index + 1;
        }
    }
    text.len()
}

/// Why JSON did not fit a type. serde's own message quotes the offending value.
pub(crate) fn json_error(error: &serde_json::Error) -> String {
    if !error.is_data() {
        return error.to_string();
    }
    let message = error.to_string();
    let message = message
        .rsplit_once(" at line ")
        .map_or(&*message, |(before, _)| before);
    match message.rsplit_once(", expected ") {
        Some((_, expected)) => format!("expected {expected}"),
        None if message.starts_with("missing field `") => message.to_owned(),
        None => "the value does not fit the type".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_objects_and_values_go() {
        for (message, expected) in [
            (
                r#" "" is invalid: patch: Invalid value: "{\"data\":{\"k\":\"s3cret\"}}": strict decoding error: unknown field "spec.x""#,
                r#" "" is invalid: patch: Invalid value: [redacted]: strict decoding error: unknown field "spec.x""#,
            ),
            (
                r#"Widget "a" is invalid: spec: Invalid value: map[string]string{"k":"}s3cret"}: no"#,
                r#"Widget "a" is invalid: spec: Invalid value: map[string]string[redacted]: no"#,
            ),
            (r#"cut off: "s3cret"#, "cut off: [redacted]"),
            ("bad header Bearer s3cret", "bad header [redacted]"),
            (
                r#"User "u" cannot list resource "w""#,
                r#"User "u" cannot list resource "w""#,
            ),
        ] {
            assert_eq!(server_message(message, "a"), expected);
        }
        assert_eq!(server_message(&"é".repeat(1000), "").len(), MAX_MESSAGE);
    }

    #[test]
    fn serde_errors_keep_only_the_expectation() {
        let error = serde_json::from_str::<u8>(r#""s3cret, expected x""#).unwrap_err();
        assert_eq!(json_error(&error), "expected u8");
    }
}
