//! Label selectors.

use super::syntax::{is_label_key, is_label_value, parse_from_text};
use crate::model::{Error, Result};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use std::{collections::BTreeSet, fmt, str::FromStr};

/// A label selector in kubectl's syntax. Text is accepted wherever a `Selector` is.
///
/// ```
/// use kcp_kube::Selector;
/// let selector: Selector = "tier in (web, api), !legacy".parse()?;
/// assert!(selector.matches(|key| (key == "tier").then_some("web")));
/// // A value that came from a user stays a value.
/// assert!(Selector::default().equals("owner", "x,admin=true").is_err());
/// # Ok::<(), kcp_kube::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Selector(Vec<Requirement>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Requirement {
    key: String,
    test: Test,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Test {
    In(BTreeSet<String>),
    NotIn(BTreeSet<String>),
    Exists,
    Absent,
    Above(i64),
    Below(i64),
}

impl Selector {
    /// Also requires the label `key` to be exactly `value`.
    pub fn equals(mut self, key: &str, value: &str) -> Result<Self> {
        self.0
            .push(Requirement::new(key, Test::In(values([value])?))?);
        Ok(self)
    }

    /// Whether this selects everything.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the labels that `label` looks up are selected.
    pub fn matches<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.0.iter().all(|Requirement { key, test }| {
            let value = label(key);
            let number = || value?.parse::<i64>().ok();
            match test {
                Test::In(set) => value.is_some_and(|value| set.contains(value)),
                Test::NotIn(set) => value.is_none_or(|value| !set.contains(value)),
                Test::Exists => value.is_some(),
                Test::Absent => value.is_none(),
                Test::Above(bound) => number().is_some_and(|number| number > *bound),
                Test::Below(bound) => number().is_some_and(|number| number < *bound),
            }
        })
    }

    /// Requires `other` as well.
    pub(crate) fn and(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }
}

fn values<'a>(values: impl IntoIterator<Item = &'a str>) -> Result<BTreeSet<String>> {
    let checked = values.into_iter().map(|value| {
        let invalid = || Error::invalid(format!("{value:?} is not a valid label value"));
        is_label_value(value)
            .then(|| value.to_owned())
            .ok_or_else(invalid)
    });
    let set = checked.collect::<Result<BTreeSet<_>>>()?;
    if set.is_empty() {
        return Err(Error::invalid("a set of label values may not be empty"));
    }
    Ok(set)
}

impl Requirement {
    fn new(key: &str, test: Test) -> Result<Self> {
        if !is_label_key(key) {
            return Err(Error::invalid(format!("{key:?} is not a valid label key")));
        }
        Ok(Self {
            key: key.to_owned(),
            test,
        })
    }

    fn parse(text: &str) -> Result<Self> {
        if let Some(key) = text.strip_prefix('!') {
            return Self::new(key.trim_start(), Test::Absent);
        }
        let key_end = text.find(|c: char| c.is_whitespace() || "=!<>(".contains(c));
        let (key, rest) = text.split_at(key_end.unwrap_or(text.len()));
        let rest = rest.trim_start();
        let malformed = || {
            Error::invalid(format!(
                "{text:?} is not like a=b, a!=b, a in (b,c), a or !a"
            ))
        };
        let set = |list: &str| {
            let inner = list
                .trim()
                .strip_prefix('(')
                .and_then(|list| list.strip_suffix(')'));
            values(inner.ok_or_else(malformed)?.split(',').map(str::trim))
        };
        let number = |digits: &str| {
            let digits = Some(digits.trim()).filter(|it| is_label_value(it));
            digits
                .and_then(|it| it.parse::<i64>().ok())
                .ok_or_else(malformed)
        };
        let test = if rest.is_empty() {
            Test::Exists
        } else if let Some(value) = rest.strip_prefix("==").or_else(|| rest.strip_prefix('=')) {
            Test::In(values([value.trim()])?)
        } else if let Some(value) = rest.strip_prefix("!=") {
            Test::NotIn(values([value.trim()])?)
        } else if let Some(list) = rest.strip_prefix("in") {
            Test::In(set(list)?)
        } else if let Some(list) = rest.strip_prefix("notin") {
            Test::NotIn(set(list)?)
        } else if let Some(bound) = rest.strip_prefix('>') {
            Test::Above(number(bound)?)
        } else if let Some(bound) = rest.strip_prefix('<') {
            Test::Below(number(bound)?)
        } else {
            return Err(malformed());
        };
        Self::new(key, test)
    }
}

impl FromStr for Selector {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut in_set = false;
        let terms = text.split(|c| {
            in_set = (in_set || c == '(') && c != ')';
            c == ',' && !in_set
        });
        let requirements = terms
            .map(|term| Requirement::parse(term.trim()))
            .collect::<Result<_>>();
        requirements
            .map(Self)
            .map_err(|error| error.context(format_args!("label selector {text:?}")))
    }
}

parse_from_text!(Selector);

impl TryFrom<&LabelSelector> for Selector {
    type Error = Error;

    fn try_from(selector: &LabelSelector) -> Result<Self> {
        let mut all = Self::default();
        for (key, value) in selector.match_labels.iter().flatten() {
            all = all.equals(key, value)?;
        }
        for expression in selector.match_expressions.iter().flatten() {
            let listed = expression.values.as_deref().unwrap_or_default();
            let test = match (expression.operator.as_str(), listed) {
                ("In", _) => Test::In(values(listed.iter().map(String::as_str))?),
                ("NotIn", _) => Test::NotIn(values(listed.iter().map(String::as_str))?),
                ("Exists", []) => Test::Exists,
                ("DoesNotExist", []) => Test::Absent,
                (operator, _) => {
                    return Err(Error::invalid(format!(
                        "{operator:?} with {} values is not a label selector expression",
                        listed.len()
                    )));
                }
            };
            all.0.push(Requirement::new(&expression.key, test)?);
        }
        Ok(all)
    }
}

impl TryFrom<kube::core::Selector> for Selector {
    type Error = Error;

    fn try_from(selector: kube::core::Selector) -> Result<Self> {
        use kube::core::Expression::*;
        let set = |set: BTreeSet<String>| values(set.iter().map(String::as_str));
        let requirements = selector.into_iter().map(|expression| match expression {
            In(key, listed) => Requirement::new(&key, Test::In(set(listed)?)),
            NotIn(key, listed) => Requirement::new(&key, Test::NotIn(set(listed)?)),
            Equal(key, value) => Requirement::new(&key, Test::In(set([value].into())?)),
            NotEqual(key, value) => Requirement::new(&key, Test::NotIn(set([value].into())?)),
            Exists(key) => Requirement::new(&key, Test::Exists),
            DoesNotExist(key) => Requirement::new(&key, Test::Absent),
        });
        requirements.collect::<Result<_>>().map(Self)
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let join =
            |set: &BTreeSet<String>| Vec::from_iter(set.iter().map(String::as_str)).join(",");
        for (index, Requirement { key, test }) in self.0.iter().enumerate() {
            f.write_str(if index == 0 { "" } else { "," })?;
            match test {
                Test::In(set) if set.len() == 1 => write!(f, "{key}={}", join(set)),
                Test::NotIn(set) if set.len() == 1 => write!(f, "{key}!={}", join(set)),
                Test::In(set) => write!(f, "{key} in ({})", join(set)),
                Test::NotIn(set) => write!(f, "{key} notin ({})", join(set)),
                Test::Exists => write!(f, "{key}"),
                Test::Absent => write!(f, "!{key}"),
                Test::Above(bound) => write!(f, "{key}>{bound}"),
                Test::Below(bound) => write!(f, "{key}<{bound}"),
            }?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_match_as_on_the_server() {
        let labels = |key: &str| match key {
            "a" => Some("1"),
            "empty" => Some(""),
            _ => None,
        };
        for (text, expected) in [
            ("", true),
            ("a=1", true),
            ("a == 2", false),
            ("a!=1", false),
            ("b!=1", true),
            ("a in (1, 2),!b", true),
            ("a notin(1)", false),
            ("b notin (1)", true),
            ("b", false),
            ("empty=", true),
            ("a>0", true),
            ("a<1", false),
            ("b>0", false),
        ] {
            let selector: Selector = text.parse().unwrap();
            assert_eq!(selector.matches(labels), expected, "{text}");
            assert_eq!(selector.to_string().parse::<Selector>().unwrap(), selector);
        }
        for text in [
            "a=1,",
            "=1",
            "a b",
            "a in 1",
            "a in (1",
            "a=1&watch=1",
            "!a=1",
            "a>x",
        ] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }
}
