//! The provider's kit.

mod database;
mod fixture;
mod lifecycle;
mod publishing;
mod tools;
mod types;
mod workspaces;
