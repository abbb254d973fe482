//! The results, as Markdown.

use std::fmt;

#[derive(Clone, Copy)]
pub(crate) enum Unit {
    Bytes,
    Megabytes,
    Seconds,
    Milliseconds,
    Microseconds,
    Nanoseconds,
    PerSecond,
    Count,
}

impl Unit {
    /// `value` is in bytes or seconds.
    fn show(self, value: f64) -> String {
        match self {
            Self::Bytes => format!("{value:.0} B"),
            Self::Megabytes => format!("{:.1} MB", value / 1e6),
            Self::Seconds => format!("{value:.2} s"),
            Self::Milliseconds => format!("{:.2} ms", value * 1e3),
            Self::Microseconds => format!("{:.2} µs", value * 1e6),
            Self::Nanoseconds => format!("{:.0} ns", value * 1e9),
            Self::PerSecond if value >= 1e6 => format!("{:.1} million/s", value / 1e6),
            Self::PerSecond => format!("{value:.0}/s"),
            Self::Count => format!("{value:.0}"),
        }
    }
}

/// What our figure, divided by the one that it is compared with, should be.
#[derive(Clone, Copy)]
pub(crate) enum Goal {
    /// At most one in so many.
    OneIn(f64),
    AtMost(f64),
    AtLeast(f64),
}

pub(crate) struct Row {
    pub(crate) measure: String,
    pub(crate) unit: Unit,
    pub(crate) ours: f64,
    /// What ours is compared with, by name.
    pub(crate) other: (&'static str, f64),
    /// A second peer, which the ratio leaves out.
    pub(crate) second: Option<(&'static str, f64)>,
    pub(crate) goal: Goal,
    pub(crate) floor: Option<f64>,
}

impl Row {
    /// A row without a floor.
    pub(crate) fn new(
        measure: impl Into<String>,
        unit: Unit,
        ours: f64,
        other: (&'static str, f64),
        goal: Goal,
    ) -> Self {
        Self {
            measure: measure.into(),
            unit,
            ours,
            other,
            second: None,
            goal,
            floor: None,
        }
    }
}

pub(crate) const HEAD: &str = "\
| Measure | kcp-kube | Compared with | Ratio | Goal | Met | Floor | Second peer |
| --- | --- | --- | --- | --- | --- | --- | --- |";

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            measure,
            unit,
            ours,
            other: (name, other),
            second,
            goal,
            floor,
        } = self;
        let ratio = ours / other;
        let shown = match goal {
            Goal::OneIn(_) => format!("1/{:.1}", 1.0 / ratio),
            _ => format!("{ratio:.2}"),
        };
        let verdict = |met| if met { "yes" } else { "**no**" };
        let (goal, met) = match *goal {
            Goal::OneIn(n) => (format!("≤ 1/{n}"), verdict(ratio <= 1.0 / n)),
            Goal::AtMost(most) => (
                format!("≤ {}", (most * 100.0).round() / 100.0),
                verdict(ratio <= most),
            ),
            Goal::AtLeast(least) => (format!("≥ {least}"), verdict(ratio >= least)),
        };
        let (ours, other) = (unit.show(*ours), unit.show(*other));
        let floor = floor.map(|floor| unit.show(floor)).unwrap_or_default();
        let second = second.map(|(name, value)| format!("{name}: {}", unit.show(value)));
        let second = second.unwrap_or_default();
        write!(
            f,
            "| {measure} | {ours} | {name}: {other} | {shown} | {goal} | {met} | {floor} | {second} |"
        )
    }
}
