//! The embedded server itself, by raw requests.

mod faults;
mod kubectl;
mod raw;
mod reads;
mod watches;
mod writes;
