//! The syntax of Kubernetes and kcp names.

fn is_token(text: &str, edge: fn(&u8) -> bool, inner: &[u8]) -> bool {
    let bytes = text.as_bytes();
    bytes.first().is_some_and(edge)
        && bytes.last().is_some_and(edge)
        && bytes.iter().all(|b| edge(b) || inner.contains(b))
}

fn is_dns_segment(text: &str) -> bool {
    is_token(text, |b| b.is_ascii_lowercase() || b.is_ascii_digit(), b"-")
}

pub(crate) fn is_dns_label(text: &str) -> bool {
    text.len() <= 63 && is_dns_segment(text)
}

pub(crate) fn is_dns_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_segment)
}

pub(crate) fn is_path_segment(text: &str) -> bool {
    !matches!(text, "" | "." | "..") && !text.contains(['/', '%'])
}

pub(crate) fn is_label_value(text: &str) -> bool {
    text.is_empty() || text.len() <= 63 && is_token(text, u8::is_ascii_alphanumeric, b"-_.")
}

/// A label key, an annotation key or a finalizer.
pub(crate) fn is_qualified_name(text: &str) -> bool {
    let (prefix, name) = text
        .split_once('/')
        .map_or((None, text), |(prefix, name)| (Some(prefix), name));
    prefix.is_none_or(is_dns_subdomain) && !name.is_empty() && is_label_value(name)
}

pub(crate) fn is_workspace_path(text: &str) -> bool {
    text.split(':').all(is_dns_label)
}

/// Whether a valid path is a logical cluster's name.
pub(crate) fn is_cluster_name(path: &str) -> bool {
    !path.contains(':') || path.starts_with("system:")
}
