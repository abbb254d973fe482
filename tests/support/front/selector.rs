//! Label and field selectors.

use serde_json::Value;

use crate::support::wire::text;

/// `key in (values)`, or with no values "`key` exists", or the opposite of either.
struct Requirement {
    key: String,
    values: Option<Vec<String>>,
    negated: bool,
}

impl Requirement {
    fn parse(term: &str) -> Option<Self> {
        let (key, values, negated) = if let Some((head, list)) = term.split_once('(') {
            let (key, operator) = head.trim().split_once(' ')?;
            let negated = match operator.trim() {
                "in" => false,
                "notin" => true,
                _ => return None,
            };
            (key, Some(list.strip_suffix(')')?), negated)
        } else if let Some((key, value)) = term.split_once("!=") {
            (key, Some(value), true)
        } else if let Some((key, value)) = term.split_once("==").or(term.split_once('=')) {
            (key, Some(value), false)
        } else {
            let absent = term.strip_prefix('!');
            (absent.unwrap_or(term), None, absent.is_some())
        };
        let split = |list: &str| list.split(',').map(|v| v.trim().to_owned()).collect();
        let key = key.trim().to_owned();
        (!key.is_empty() && is_word(&key)).then(|| Self {
            key,
            values: values.map(split),
            negated,
        })
    }

    fn allows(&self, value: Option<&str>) -> bool {
        let found = match (&self.values, value) {
            (Some(values), Some(value)) => values.iter().any(|allowed| allowed == value),
            (_, value) => value.is_some(),
        };
        found != self.negated
    }
}

fn is_word(word: &str) -> bool {
    word.chars()
        .all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c))
}

fn parse(selector: &str) -> Option<Vec<Requirement>> {
    if selector.trim().is_empty() {
        return Some(Vec::new());
    }
    let mut in_list = false;
    let terms = selector.split(|c| {
        in_list = (in_list || c == '(') && c != ')';
        c == ',' && !in_list
    });
    terms.map(|term| Requirement::parse(term.trim())).collect()
}

pub struct Selector {
    labels: Vec<Requirement>,
    fields: Vec<Requirement>,
}

impl Selector {
    /// `None` if either is malformed, or a field is not the name or the namespace.
    pub fn parse(labels: &str, fields: &str) -> Option<Self> {
        let (labels, fields) = (parse(labels)?, parse(fields)?);
        let mut values = labels.iter().flat_map(|r| r.values.iter().flatten());
        let known = |r: &Requirement| matches!(&*r.key, "metadata.name" | "metadata.namespace");
        let valid = values.all(|value| is_word(value)) && fields.iter().all(known);
        valid.then_some(Self { labels, fields })
    }

    pub fn matches(&self, metadata: &Value) -> bool {
        let label = |r: &Requirement| r.allows(metadata["labels"][&r.key].as_str());
        let field = |r: &Requirement| r.allows(Some(text(&metadata[&r.key["metadata.".len()..]])));
        self.labels.iter().all(label) && self.fields.iter().all(field)
    }

    /// Whether the field has to have one exact value.
    pub fn pins(&self, field: &str) -> bool {
        self.fields.iter().any(|r| r.key == field && !r.negated)
    }
}
