//! Field selectors.

use crate::model::{Error, Result};
use std::fmt;

/// A field selector, kept in terms so that the client can take over those on names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct FieldSelector(Vec<FieldTerm>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct FieldTerm {
    field: String,
    equal: bool,
    value: String,
}

const NAME: &str = "metadata.name";
const NAMESPACE: &str = "metadata.namespace";

impl FieldSelector {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let mut escaped = false;
        let terms = text.split(|c| {
            let splits = c == ',' && !escaped;
            escaped = c == '\\' && !escaped;
            splits
        });
        let terms = terms.filter(|term| !term.is_empty()).map(|term| {
            FieldTerm::parse(term).ok_or_else(|| {
                Error::invalid(format!(
                    "field selector {text:?}: {term:?} is not like a=b or a!=b"
                ))
            })
        });
        terms.collect::<Result<_>>().map(Self)
    }

    pub(crate) fn name(name: &str) -> Self {
        Self(vec![FieldTerm {
            field: NAME.into(),
            equal: true,
            value: name.into(),
        }])
    }

    pub(crate) fn and(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    /// The terms that are safe under `/clusters/*`, where kcp answers a term on the name or
    /// namespace with nothing.
    pub(crate) fn without_names(&self) -> Self {
        let safe = |term: &&FieldTerm| !matches!(term.field.as_str(), NAME | NAMESPACE);
        Self(self.0.iter().filter(safe).cloned().collect())
    }

    /// Whether the terms on the name and namespace hold.
    pub(crate) fn matches_names(&self, namespace: Option<&str>, name: &str) -> bool {
        self.0.iter().all(|term| match term.field.as_str() {
            NAME => (term.value == name) == term.equal,
            NAMESPACE => (term.value == namespace.unwrap_or_default()) == term.equal,
            _ => true,
        })
    }
}

impl FieldTerm {
    fn parse(term: &str) -> Option<Self> {
        let (field, rest) = term.split_once('=')?;
        let (field, equal, rest) = match field.strip_suffix('!') {
            Some(field) => (field, false, rest),
            None => (field, true, rest.strip_prefix('=').unwrap_or(rest)),
        };
        let field = field.trim();
        if field.is_empty()
            || !field
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        {
            return None;
        }
        let mut value = String::new();
        let mut chars = rest.chars();
        while let Some(c) = chars.next() {
            value.push(match c {
                '\\' => chars.next().filter(|c| "\\,=".contains(*c))?,
                '=' => return None,
                c => c,
            });
        }
        Some(Self {
            field: field.to_owned(),
            equal,
            value,
        })
    }
}

impl fmt::Display for FieldSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (
            index,
            FieldTerm {
                field,
                equal,
                value,
            },
        ) in self.0.iter().enumerate()
        {
            let value = value
                .replace('\\', "\\\\")
                .replace(',', "\\,")
                .replace('=', "\\=");
            let comma = if index == 0 { "" } else { "," };
            write!(
                f,
                "{comma}{field}{}{value}",
                if *equal { "=" } else { "!=" }
            )?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_value_stays_a_value() {
        let selector = FieldSelector::name("a,b=c\\");
        assert_eq!(selector.to_string(), "metadata.name=a\\,b\\=c\\\\");
        assert_eq!(
            FieldSelector::parse(&selector.to_string()).unwrap(),
            selector
        );
    }

    #[test]
    fn name_terms_move_to_the_client() {
        let selector =
            FieldSelector::parse("type==x,metadata.name!=a,metadata.namespace=n").unwrap();
        assert_eq!(selector.without_names().to_string(), "type=x");
        assert!(selector.matches_names(Some("n"), "b"));
        assert!(!selector.matches_names(Some("n"), "a"));
        assert!(!selector.matches_names(None, "b"));
    }
}
