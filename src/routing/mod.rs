//! Where a request goes and what its answer means: the discovery map, the choice of version, the
//! verbs that are sent on that route, and the one proof of absence.
//!
//! It may use `model` and `wire`. It reads only live, and knows no informer.

pub(crate) mod absence;
pub(crate) mod discovery;
pub(crate) mod route;
pub(crate) mod verbs;
