//! What may be shown of a reply about a Secret.
//!
//! Others may quote its data in any form, so only the API server's own sentences pass.

use super::{REDACTED, syntax};

const OPENINGS: &[&str] = &[
    "404 page not found",
    "Apply failed with ",
    "Internal error occurred: failed calling webhook ",
    "Not available.",
    "Not found on this shard",
    "Operation cannot be fulfilled ",
    "Precondition failed",
    "Timeout: ",
    "Too many requests",
    "admission webhook ",
    "failed to create typed patch object ",
    "forbidden: ",
    "the name of the object ",
    "the namespace of the ",
    "the object provided ",
    "the server ",
    "too old resource version",
];

/// What follows the subject in `Secret "name" is invalid` and its like.
const PREDICATES: &[&str] = &[
    "already exists",
    "in version ",
    "is forbidden: ",
    "is invalid: ",
    "not found",
];

/// The part of `message` that is the API server's own, still with what it quotes.
pub(crate) fn secret_message(message: &str) -> Option<String> {
    let after_kind = message[syntax::word_len(message)..].trim_start();
    let predicate = if after_kind.starts_with('"') {
        after_kind[syntax::group_len(after_kind)..].trim_start()
    } else {
        after_kind
    };
    let is_known = OPENINGS.iter().any(|words| message.starts_with(words))
        || PREDICATES.iter().any(|words| predicate.starts_with(words));
    is_known.then(|| match syntax::denial_end(message) {
        Some(end) => format!("{}: {REDACTED}, as it may quote a Secret", &message[..end]),
        None => message.to_owned(),
    })
}

/// `warning`, if it is the API server's own.
pub(crate) fn secret_warning(warning: &str) -> &str {
    let openings = ["unknown field ", "duplicate field ", "metadata.", "tls: "];
    if openings.iter().any(|words| warning.starts_with(words)) {
        return warning;
    }
    "[redacted], as it may quote a Secret"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_servers_own_words_pass() {
        for message in ["denied: s3cret is invalid: no", "s3cret", ""] {
            assert_eq!(secret_message(message), None);
        }
        let policy = r#"secrets "s" is forbidden: ValidatingAdmissionPolicy 'p' with binding 'b' denied request"#;
        assert_eq!(
            secret_message(&format!("{policy}: s3cret")).unwrap(),
            format!("{policy}: [redacted], as it may quote a Secret")
        );
    }
}
