//! Label and field selectors.

use serde_json::Value;

use crate::testing::error::{Error, Result};
use crate::testing::json::Json;
use crate::testing::names::{is_label_value, is_qualified_name};
use crate::testing::state::definition::Definition;

#[derive(Clone)]
enum Test {
    In(Vec<String>),
    NotIn(Vec<String>),
    Exists,
    Absent,
    Above(i64),
    Below(i64),
}

#[derive(Clone)]
struct Field {
    path: String,
    value: String,
    equal: bool,
}

/// Selects everything by default.
#[derive(Clone, Default)]
pub(crate) struct Selector {
    labels: Vec<(String, Test)>,
    fields: Vec<Field>,
}

impl Selector {
    pub(crate) fn parse(definition: &Definition, labels: &str, fields: &str) -> Result<Self> {
        let label = |term: &str| {
            parse_label(term.trim())
                .ok_or_else(|| Error::new(400, format!("unable to parse requirement: {term:?}")))
        };
        let labels = if labels.trim().is_empty() {
            Vec::new()
        } else {
            label_terms(labels)
        };
        let fields = field_terms(fields)
            .into_iter()
            .filter(|term| !term.is_empty());
        Ok(Self {
            labels: labels.into_iter().map(label).collect::<Result<_>>()?,
            fields: fields
                .map(|term| parse_field(definition, term))
                .collect::<Result<_>>()?,
        })
    }

    /// Requires a label to have one of these values.
    pub(crate) fn label_in(key: String, values: Vec<String>) -> Self {
        Self {
            labels: vec![(key, Test::In(values))],
            fields: Vec::new(),
        }
    }

    /// From a permission claim's selector, unless that is malformed.
    pub(crate) fn of_claim(selector: &Value) -> Option<Self> {
        let mut labels = Vec::new();
        if selector["matchAll"] == true {
            return Some(Self::default());
        }
        for (key, value) in selector["matchLabels"].as_object().into_iter().flatten() {
            labels.push((
                key.clone(),
                Test::In(vec![value.as_str().filter(|v| is_label_value(v))?.into()]),
            ));
        }
        for expression in selector["matchExpressions"].items() {
            let values: Vec<String> = expression["values"]
                .items()
                .iter()
                .map(|v| v.text().into())
                .collect();
            let test = match (expression["operator"].text(), values.is_empty()) {
                _ if !values.iter().all(|value| is_label_value(value)) => return None,
                ("In", false) => Test::In(values),
                ("NotIn", false) => Test::NotIn(values),
                ("Exists", true) => Test::Exists,
                ("DoesNotExist", true) => Test::Absent,
                _ => return None,
            };
            labels.push((expression["key"].text().into(), test));
        }
        labels
            .iter()
            .all(|(key, _)| is_qualified_name(key))
            .then_some(Self {
                labels,
                fields: Vec::new(),
            })
    }

    pub(crate) fn selects_all(&self) -> bool {
        self.labels.is_empty() && self.fields.is_empty()
    }

    pub(crate) fn and(mut self, other: &Self) -> Self {
        self.labels.extend_from_slice(&other.labels);
        self.fields.extend_from_slice(&other.fields);
        self
    }

    /// The one value that the field must have, if the selector says so.
    pub(crate) fn exact(&self, path: &str) -> Option<&str> {
        let field = self
            .fields
            .iter()
            .find(|f| f.equal && f.path == path && !f.value.is_empty())?;
        Some(&field.value)
    }

    pub(crate) fn matches(&self, object: &Value) -> bool {
        let label = |(key, test): &(String, Test)| {
            let value = object["metadata"]["labels"][key].as_str();
            let among = |values: &[String]| values.iter().any(|v| Some(v.as_str()) == value);
            let number = || value?.parse::<i64>().ok();
            match test {
                Test::In(values) => among(values),
                Test::NotIn(values) => !among(values),
                Test::Exists => value.is_some(),
                Test::Absent => value.is_none(),
                Test::Above(bound) => number().is_some_and(|n| n > *bound),
                Test::Below(bound) => number().is_some_and(|n| n < *bound),
            }
        };
        let field = |f: &Field| {
            (f.path.split('.').fold(object, |at, step| &at[step]).text() == f.value) == f.equal
        };
        self.labels.iter().all(label) && self.fields.iter().all(field)
    }
}

/// Splits at the commas outside parentheses.
fn label_terms(text: &str) -> Vec<&str> {
    let mut inside = false;
    let at_comma = |c| {
        inside = c == '(' || inside && c != ')';
        c == ',' && !inside
    };
    text.split(at_comma).collect()
}

/// Splits at the commas that are not escaped.
fn field_terms(text: &str) -> Vec<&str> {
    let mut escaped = false;
    let at_comma = |c| {
        let split = c == ',' && !escaped;
        escaped = c == '\\' && !escaped;
        split
    };
    text.split(at_comma).collect()
}

fn parse_label(term: &str) -> Option<(String, Test)> {
    if let Some(key) = term.strip_prefix('!') {
        return is_qualified_name(key.trim()).then(|| (key.trim().into(), Test::Absent));
    }
    let end = term.find(|c: char| c.is_whitespace() || "=!<>(".contains(c));
    let (key, rest) = term.split_at(end.unwrap_or(term.len()));
    let rest = rest.trim();
    let value = |text: &str| is_label_value(text.trim()).then(|| text.trim().to_owned());
    let set = |text: &str| {
        text.trim()
            .strip_prefix('(')?
            .strip_suffix(')')?
            .split(',')
            .map(value)
            .collect::<Option<_>>()
    };
    let operator = ["==", "!=", "=", ">", "<", "notin", "in", ""]
        .into_iter()
        .find(|op| rest.starts_with(op))?;
    let test = match (operator, &rest[operator.len()..]) {
        ("==" | "=", operand) => Test::In(vec![value(operand)?]),
        ("!=", operand) => Test::NotIn(vec![value(operand)?]),
        (">", operand) => Test::Above(operand.trim().parse().ok()?),
        ("<", operand) => Test::Below(operand.trim().parse().ok()?),
        ("in", operand) => Test::In(set(operand)?),
        ("notin", operand) => Test::NotIn(set(operand)?),
        (_, "") => Test::Exists,
        _ => return None,
    };
    is_qualified_name(key).then(|| (key.into(), test))
}

fn parse_field(definition: &Definition, term: &str) -> Result<Field> {
    let Some((path, value)) = term.split_once('=') else {
        return Err(Error::new(
            400,
            format!("invalid selector: can't understand {term:?}"),
        ));
    };
    let (path, value, equal) = match path.strip_suffix('!') {
        Some(path) => (path, value, false),
        None => (path, value.strip_prefix('=').unwrap_or(value), true),
    };
    let supported = match (definition.resource.parts(), path) {
        (_, "metadata.name") | (("", "secrets"), "type") | (("", "namespaces"), "status.phase") => {
            true
        }
        (_, "metadata.namespace") => definition.namespaced || definition.is_builtin(),
        (("", "events"), _) => {
            matches!(path, "reason" | "type") || path.starts_with("involvedObject.")
        }
        _ => false,
    };
    if !supported {
        return Err(Error::new(
            400,
            format!("field label not supported: {path}"),
        ));
    }
    let mut escaped = false;
    let unescaped = value.chars().filter(|&c| {
        escaped = c == '\\' && !escaped;
        !escaped
    });
    Ok(Field {
        path: path.into(),
        value: unescaped.collect(),
        equal,
    })
}
