//! Keeps the values of objects, and credentials, out of messages.

mod secret;
mod syntax;
mod text;

pub(crate) use secret::{secret_message, secret_warning};
pub(crate) use text::Redactor;

const REDACTED: &str = "[redacted]";

/// A message about an unknown object, without any quoted text that may be a value.
///
/// `name` is the object's own name, which may stay.
pub(crate) fn server_message(message: &str, name: &str) -> String {
    Redactor::cautious().name(name).message(message)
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
    fn serde_errors_keep_only_the_expectation() {
        let error = serde_json::from_str::<u8>(r#""s3cret, expected x""#).unwrap_err();
        assert_eq!(json_error(&error), "expected u8");
    }
}
