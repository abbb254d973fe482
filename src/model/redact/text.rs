//! Tells the values in a server's message from its names, fields, patterns and reasons.

use super::{REDACTED, syntax};
use serde_json::Value;
use std::collections::HashSet;

const MAX_MESSAGE: usize = 1000;
/// A shorter value, unquoted, is more likely a word of the message.
const MIN_BARE_VALUE: usize = 6;

const BEFORE_VALUES: &[&str] = &[
    "Invalid value: ",
    "Unsupported value: ",
    "Duplicate value: ",
];
const BEFORE_PATTERNS: &[&str] = &["should match ", "validation is "];
const BEFORE_NAMES: &[&str] = &[
    "API group ",
    "Not found: ",
    "User ",
    "cluster: ",
    "conflict with ",
    "conflicts with ",
    "export ",
    "field ",
    "in version ",
    "label ",
    "namespace ",
    "path ",
    "resource ",
    "webhook ",
];
const AFTER_NAMES: &[&str] = &[
    " already exists",
    " is forbidden",
    " is invalid",
    " not found",
];
/// The fields of a body whose strings are names.
const NAME_FIELDS: &[&str] = &[
    "apiVersion",
    "finalizers",
    "generateName",
    "kind",
    "name",
    "namespace",
];
/// What a validator gives in place of a value.
const TYPES: &[&str] = &[
    "", "array", "boolean", "integer", "null", "number", "object", "string",
];

/// What is known of a request, to judge what its reply quotes.
#[derive(Default)]
pub(crate) struct Redactor<'a> {
    /// Of objects and of fields.
    names: HashSet<&'a str>,
    values: HashSet<&'a str>,
    credential: Option<&'a str>,
    /// Whether a quoted string is a value unless it is known to be a name.
    is_cautious: bool,
}

impl<'a> Redactor<'a> {
    /// For a Secret, and for a request that is not at hand.
    pub(crate) fn cautious() -> Self {
        Self {
            is_cautious: true,
            ..Self::default()
        }
    }

    pub(crate) fn name(mut self, name: &'a str) -> Self {
        self.names.insert(name);
        self
    }

    pub(crate) fn credential(mut self, credential: Option<&'a str>) -> Self {
        self.credential = credential.filter(|credential| !credential.is_empty());
        self
    }

    /// Learns the names and values of the body that was sent.
    pub(crate) fn body(mut self, body: &'a Value) -> Self {
        let mut pending = vec![("", body, false)];
        while let Some((field, value, in_data)) = pending.pop() {
            match value {
                Value::String(text) if !in_data && NAME_FIELDS.contains(&field) => {
                    self.names.insert(text);
                }
                Value::String(text) => {
                    self.values.insert(text);
                }
                Value::Array(items) => {
                    pending.extend(items.iter().map(|item| (field, item, in_data)))
                }
                Value::Object(fields) => {
                    let in_data = in_data || matches!(field, "data" | "stringData");
                    self.names.extend(fields.keys().map(String::as_str));
                    pending.extend(fields.iter().map(|(key, value)| (&**key, value, in_data)));
                }
                _ => {}
            }
        }
        self
    }

    /// The message of a Status, as one line of bounded length.
    pub(crate) fn message(&self, message: &str) -> String {
        self.redact(
            message,
            syntax::denial_end(message).unwrap_or(message.len()),
        )
    }

    /// The same for text that may be anybody's, such as a proxy's echo of the request.
    pub(crate) fn plain_text(&self, text: &str) -> String {
        self.redact(text, 0)
    }

    /// The same for a warning, in which nothing tells a webhook's words from the server's.
    pub(crate) fn warning(&self, warning: &str) -> String {
        let is_own = ["would violate PodSecurity ", "metadata."]
            .iter()
            .any(|words| warning.starts_with(words));
        self.redact(warning, if is_own { warning.len() } else { 0 })
    }

    /// The first `own_len` bytes of `text` are the API server's own words.
    fn redact(&self, text: &str, own_len: usize) -> String {
        let (mut out, mut at) = (String::new(), 0);
        while at < text.len() && out.len() < MAX_MESSAGE {
            let (len, is_shown) = self.next_piece(&out, &text[at..], at >= own_len);
            let piece = &text[at..at + len];
            let has_credential = self.credential.is_some_and(|secret| piece.contains(secret));
            out.push_str(if is_shown && !has_credential {
                piece
            } else {
                REDACTED
            });
            at += len;
        }
        out.truncate(out.floor_char_boundary(MAX_MESSAGE));
        out.replace(char::is_control, " ")
    }

    /// The length, never 0, of what `rest` starts with, and whether that may be shown.
    fn next_piece(&self, before: &str, rest: &str, is_foreign: bool) -> (usize, bool) {
        let follows = |words: &[&str]| words.iter().any(|word| before.ends_with(word));
        if let Some(len) = self.credential_len(before, rest) {
            return (len, false);
        }
        if let Some(len) = follows(BEFORE_PATTERNS)
            .then(|| syntax::pattern_len(rest))
            .flatten()
        {
            return (len, true);
        }
        if follows(BEFORE_VALUES) && syntax::value_len(rest) > 0 {
            let value = &rest[..syntax::value_len(rest)];
            let is_name = syntax::unquoted(value)
                .is_some_and(|inner| TYPES.contains(&inner) || self.names.contains(inner));
            return (value.len(), is_name || value == "null");
        }
        if follows(&["supported values: "]) && rest.starts_with('"') {
            let mut len = syntax::group_len(rest);
            while rest[len..].starts_with(", \"") {
                len += 2 + syntax::group_len(&rest[len + 2..]);
            }
            return (len, true);
        }
        if rest.starts_with('"') {
            let (string, after) = rest.split_at(syntax::group_len(rest));
            let is_name =
                follows(BEFORE_NAMES) || AFTER_NAMES.iter().any(|words| after.starts_with(words));
            // As in `must be of type date-time: "the value"`.
            let is_value = before.rsplit(' ').nth(2) == Some("type") && before.ends_with(": ");
            let is_shown = syntax::unquoted(string).is_some_and(|inner| {
                let is_suspect =
                    self.is_cautious || is_foreign || is_value || self.values.contains(inner);
                !inner.contains(['{', '\\'])
                    && (is_name
                        || TYPES.contains(&inner)
                        || self.names.contains(inner)
                        || !is_suspect)
            });
            return (string.len(), is_shown);
        }
        if rest.starts_with('{') {
            let group = &rest[..syntax::group_len(rest)];
            let is_repetition = !follows(&["&", " "]) && syntax::is_repetition(group);
            return (
                group.len(),
                is_repetition || group.starts_with("{APIGroups:"),
            );
        }
        if rest.starts_with('[') && follows(&["map"]) && !rest.starts_with("[string]") {
            return (syntax::group_len(rest), false);
        }
        let echoed = is_foreign.then(|| self.value_len(rest)).flatten();
        echoed.map_or((rest.ceil_char_boundary(1), true), |len| (len, false))
    }

    /// Of the longest value of the body that `rest` starts with.
    fn value_len(&self, rest: &str) -> Option<usize> {
        let echoed = self.values.iter().filter(|value| rest.starts_with(**value));
        echoed
            .map(|value| value.len())
            .max()
            .filter(|len| *len >= MIN_BARE_VALUE)
    }

    /// Of our own credential, or of what looks like one: a ready-made client hides its own.
    fn credential_len(&self, before: &str, rest: &str) -> Option<usize> {
        if let Some(credential) = self.credential.filter(|secret| rest.starts_with(secret)) {
            return Some(credential.len());
        }
        let previous = before
            .strip_suffix([' ', '='])?
            .rsplit([' ', '?', '&'])
            .next()?;
        let word = &rest[..syntax::word_len(rest)];
        let is_credential = match &*previous.trim_end_matches(':').to_ascii_lowercase() {
            "bearer" => !word.starts_with("token"),
            "basic" | "token" => word.len() >= 16 || word.contains(char::is_numeric),
            _ => word.starts_with("eyJ"),
        };
        Some(word.len()).filter(|len| is_credential && *len > 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    /// What is between « and » must go, and all else must stay.
    fn check(redactor: &Redactor, marked: &str) {
        let pieces = marked.split(['«', '»']).enumerate();
        let expected = pieces.map(|(index, piece)| if index % 2 == 0 { piece } else { REDACTED });
        let message = marked.replace(['«', '»'], "");
        assert_eq!(redactor.message(&message), expected.collect::<String>());
    }

    #[test]
    fn values_go_and_the_rest_stays() {
        let body = json!({"metadata": {"name": "B_"}, "data": {"a b": "s3cret", "name": "other1"}});
        for marked in [
            r#" "" is invalid: patch: Invalid value: «"{\"data\":{\"k\":\"s3cret\"}}"»: strict decoding error: unknown field "spec.x""#,
            r#"Widget "a" is invalid: spec: Invalid value: «map[string]string{"k":"}s3cret"}»: no"#,
            r#"[metadata.name: Invalid value: "B_": (regex used for validation is '[a-z]{1,63}(\.x)*'), spec.n: Invalid value: «77»: too big]"#,
            r#"a: Invalid value: «"stored"»: a in body should match '^[a-z"]{3}$', e: Unsupported value: «"y"»: supported values: "x", "z""#,
            r#"t: Invalid value: «"stored"»: t in body must be of type date-time: «"stored"»"#,
            r#"n: Invalid value: "string": n in body must be of type integer: "string""#,
            r#"[data[a b]: Invalid value: "a b": no, l: Duplicate value: «["a","b"]»]"#,
            r#".data: expected map, got &«{123}», or map«[k:stored]»"#,
            r#"admission webhook "w" denied the request: «"stored"», «s3cret» and «other1» break ^a{2}$"#,
            r#"User "u" cannot list resource "w" in API group "": roles "r" not found"#,
            r#"parsing time «"s3cret"», cut off: «"stored»"#,
            "invalid bearer token, in Bearer «stored» or token=«0123» or «eyJhbGc.x»",
        ] {
            check(&Redactor::default().body(&body), marked);
            check(&Redactor::cautious().body(&body), marked);
        }
        check(&Redactor::default(), r#"no kind "Gadget" is registered"#);
        check(&Redactor::cautious(), r#"cannot use «"stored"»"#);
        check(
            &Redactor::default().credential(Some("abc")),
            r#"«abc» in path «"/abc"»"#,
        );
    }

    #[test]
    fn any_text_gives_one_bounded_line() {
        let parts = [
            "\"",
            "'",
            "{",
            "}",
            "[",
            "]",
            "\\",
            "é",
            "\n",
            ", ",
            ": ",
            "map",
            "Bearer ",
            "Invalid value: ",
            "should match ",
            "supported values: ",
            " denied request",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let text: String = (0..random.usize(..20))
                .map(|_| parts[random.usize(..parts.len())])
                .collect();
            assert!(!Redactor::default().message(&text).contains('\n'));
        }
        assert_eq!(
            Redactor::default().message(&"é".repeat(9000)).len(),
            MAX_MESSAGE
        );
    }
}
