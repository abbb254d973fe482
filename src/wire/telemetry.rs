//! Metrics, through the `metrics` facade when that feature is on. None is labelled by workspace.

/// Adds one to a counter: `count!("name", "label" => value)`.
macro_rules! count {
    ($name:literal $(, $label:literal => $value:expr)* $(,)?) => {{
        #[cfg(feature = "metrics")]
        ::metrics::counter!($name $(, $label => $value)*).increment(1);
        #[cfg(not(feature = "metrics"))]
        let _never_called = || { $(_ = &$value;)* };
    }};
}

/// Records a `Duration` in a histogram of seconds.
macro_rules! observe {
    ($name:literal, $duration:expr $(, $label:literal => $value:expr)* $(,)?) => {{
        #[cfg(feature = "metrics")]
        ::metrics::histogram!($name $(, $label => $value)*).record($duration);
        #[cfg(not(feature = "metrics"))]
        let _never_called = || { _ = &$duration; $(_ = &$value;)* };
    }};
}

/// Sets a gauge to a count.
macro_rules! gauge {
    ($name:literal, $count:expr $(, $label:literal => $value:expr)* $(,)?) => {{
        #[cfg(feature = "metrics")]
        ::metrics::gauge!($name $(, $label => $value)*).set($count as f64);
        #[cfg(not(feature = "metrics"))]
        let _never_called = || { _ = &$count; $(_ = &$value;)* };
    }};
}

pub(crate) use {count, gauge, observe};
