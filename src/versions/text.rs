//! Pieces of messages.

/// `a, b, c`.
pub(super) fn join(items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let items = items
        .into_iter()
        .map(|item| item.as_ref().escape_debug().to_string());
    Vec::from_iter(items).join(", ")
}

/// `1 object` or `2 objects`.
pub(super) fn objects(count: usize) -> String {
    format!("{count} object{}", if count == 1 { "" } else { "s" })
}
