/// Implements `Debug` with the named values alone. A derived one would print credentials, object
/// bodies or a whole store.
macro_rules! debug_summary {
    ($name:ident $(<$param:ident $(: $bound:path)?>)? $(, |$it:ident| $($field:ident = $value:expr),+)?) => {
        impl $(<$param $(: $bound)?>)? std::fmt::Debug for $name $(<$param>)? {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let mut summary = f.debug_struct(stringify!($name));
                $(let $it = self; $(summary.field(stringify!($field), &$value);)+)?
                summary.finish_non_exhaustive()
            }
        }
    };
}
