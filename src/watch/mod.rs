//! Lists and watches one endpoint into a store: resuming, relisting and waiting as needed.

mod feed;
mod gate;
mod inquiry;
mod intake;
mod pace;
mod pin;
mod presence;
mod session;
mod settings;
mod state;
mod stream;

pub(crate) use feed::{Feed, Lane};
pub use gate::ClusterFilter;
pub(crate) use gate::Rule;
pub(crate) use pin::follow_bindings;
pub(crate) use presence::expect_kcp;
pub use settings::WatchOptions;
pub(crate) use settings::{Context, Spec};
pub(crate) use state::Report;
pub use state::State;
