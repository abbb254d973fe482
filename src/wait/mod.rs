//! Waiting, with a deadline, for something in one workspace. Start at
//! [`Workspace::wait`](crate::Workspace::wait).

mod condition;
mod retry;

mod apply;
mod object;

mod waiter;

pub use apply::Apply;
pub use object::ObjectWait;
pub use waiter::Waiter;
