//! An informer for every resource, as APIs come and go.

mod builder;
mod catalog;
mod defined;
mod discovered;
mod driver;
mod fleet;
mod handle;
mod selection;
mod status;

pub use builder::FactoryBuilder;
pub use handle::Factory;
pub use status::FactoryStatus;
