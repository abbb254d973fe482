//! The user's own rules for names on the target.

use super::format::cluster_label;
use crate::{Error, ErrorKind, Key, Result};

const CLUSTER: &str = "{cluster}";
const NAMESPACE: &str = "{namespace}";
const NAME: &str = "{name}";
const HASH: &str = "{hash}";

/// Text with placeholders, such as `{cluster}-{namespace}`.
#[derive(Clone, Debug)]
pub(super) struct Template(String);

/// Whose copies a downstream namespace holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum NamespaceScope {
    Namespace,
    Cluster,
    All,
}

impl Template {
    pub(super) fn for_namespaces(text: &str) -> Result<Self> {
        let template = Self::parse("namespace", text, &[CLUSTER, NAMESPACE, HASH], "-")?;
        if template.has(NAMESPACE) && !template.separates_tenants() {
            let fault =
                "would put tenants into one namespace of their choice; add {cluster} or {hash}";
            return Err(invalid("namespace", text, fault));
        }
        Ok(template)
    }

    pub(super) fn for_names(text: &str) -> Result<Self> {
        Self::parse("name", text, &[CLUSTER, NAMESPACE, NAME, HASH], "-.")
    }

    fn parse(what: &str, text: &str, placeholders: &[&str], signs: &str) -> Result<Self> {
        let sample = (placeholders.iter()).fold(text.to_owned(), |text, it| text.replace(it, "x"));
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        let fault = if sample.contains(['{', '}']) {
            format!("has a placeholder other than {}", placeholders.join(", "))
        } else if let Some(c) = sample
            .chars()
            .find(|c| !is_plain(*c) && !signs.contains(*c))
        {
            format!("has {c:?}, which a {what} cannot have")
        } else if !sample.starts_with(is_plain) || !sample.ends_with(is_plain) {
            "must begin and end with a letter, a digit or a placeholder".to_owned()
        } else {
            return Ok(Self(text.to_owned()));
        };
        Err(invalid(what, text, &fault))
    }

    fn has(&self, placeholder: &str) -> bool {
        self.0.contains(placeholder)
    }

    /// Whether a name holds something of its workspace that no tenant can choose.
    pub(super) fn separates_tenants(&self) -> bool {
        self.has(CLUSTER) || self.has(HASH)
    }

    pub(super) fn scope(&self) -> NamespaceScope {
        if self.has(HASH) || self.has(NAMESPACE) {
            NamespaceScope::Namespace
        } else if self.has(CLUSTER) {
            NamespaceScope::Cluster
        } else {
            NamespaceScope::All
        }
    }

    pub(super) fn render(&self, source: &Key, hash: &str) -> String {
        let text = (self.0.replace(HASH, hash))
            .replace(CLUSTER, &cluster_label(source.cluster()))
            .replace(NAMESPACE, source.namespace().unwrap_or_default());
        // The name comes last, since some kinds allow braces in it.
        text.trim_matches(['-', '.']).replace(NAME, source.name())
    }
}

fn invalid(what: &str, text: &str, fault: &str) -> Error {
    let message = format!("the {what} template {text:?} {fault}");
    Error::new(ErrorKind::InvalidInput, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sources_name_stays_text_and_a_missing_namespace_leaves_no_dash() {
        let key = |cluster: &str, namespace, name| {
            let (resource, cluster) = ("roles".parse().unwrap(), cluster.parse().unwrap());
            Key::new(&resource, &cluster, namespace, name)
        };
        let template = Template::for_names("{namespace}-{name}.{cluster}").unwrap();
        for (source, name) in [
            (key("c", Some("n"), "{hash}"), "n-{hash}.c"),
            (key("root:org", None, "a"), "a.root-org"),
            (key("(local)", Some("n"), "a"), "n-a.local"),
        ] {
            assert_eq!(template.render(&source, "0"), name);
        }
    }
}
