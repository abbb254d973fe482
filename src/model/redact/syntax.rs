//! Where the pieces of a Kubernetes message end. Each function takes text that starts with one.

/// The length of a string or a bracketed group; all of `text` if it is not closed.
pub(super) fn group_len(text: &str) -> usize {
    let (mut depth, mut in_string, mut escaped) = (0_usize, false, false);
    for (index, character) in text.char_indices() {
        match character {
            _ if escaped => escaped = false,
            '\\' => escaped = true,
            '"' => in_string = !in_string,
            '{' | '[' if !in_string => depth += 1,
            '}' | ']' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth == 0 && !in_string && !escaped {
            return index + character.len_utf8();
        }
    }
    text.len()
}

/// The length of the value in a field error, be it in JSON or in Go's syntax.
pub(super) fn value_len(text: &str) -> usize {
    let mut rest = text;
    while !(rest.is_empty() || rest.starts_with([':', ',', ']'])) {
        rest = &rest[group_len(rest)..];
    }
    text.len() - rest.len()
}

/// The length of a pattern in single quotes, which escapes nothing.
pub(super) fn pattern_len(text: &str) -> Option<usize> {
    let inner = text.strip_prefix('\'')?;
    let mut ends = inner.match_indices('\'').map(|(index, _)| index + 2);
    ends.find(|&end| end == text.len() || text[end..].starts_with([',', ')', ']']))
}

pub(super) fn word_len(text: &str) -> usize {
    text.find(char::is_whitespace).unwrap_or(text.len())
}

/// Whether `group` is a pattern's `{3}` or `{1,63}`.
pub(super) fn is_repetition(group: &str) -> bool {
    let mut bounds = group.trim_matches(['{', '}']).splitn(2, ',');
    bounds.all(|bound| bound.len() <= 3 && bound.bytes().all(|byte| byte.is_ascii_digit()))
}

/// What is between the quotes, if `text` is one string.
pub(super) fn unquoted(text: &str) -> Option<&str> {
    text.strip_prefix('"')?.strip_suffix('"')
}

/// The words after which a webhook or an admission policy speaks, in any form that it likes.
const DENIALS: [&str; 2] = [" denied the request", " denied request"];

/// Where the API server's own words end.
pub(super) fn denial_end(message: &str) -> Option<usize> {
    let ends = DENIALS.map(|words| Some(message.find(words)? + words.len()));
    ends.into_iter().flatten().min()
}
