//! The servers that the integration tests run on. A test binary includes this with `mod support;`.
//!
//! | To test against | Use |
//! | --- | --- |
//! | the embedded server, kube-apiservers and kcp alike | [`scenarios!`] and [`World`] |
//! | the embedded server and kcp, with exports or shards | [`kcp_scenarios!`] |
//! | the same two, through the public API alone | [`on_both_servers!`] |
//! | a kcp that may be killed and restarted | [`World::private_kcp`] |
//! | kube-apiservers that may be killed or compacted | [`World::private`] |
//! | a kube-apiserver with nothing in between | [`Bare`] |
//! | requests that fail on the way | [`World::tap`], or a [`Tap`] of your own |
//! | TLS, with HTTP/2 or without | [`TlsFront`] |
//! | one of the example programs | [`example`] |
//!
//! etcd and kube-apiserver come from `KUBEBUILDER_ASSETS`, `PATH` or conda-forge. Without them a
//! test says that it was skipped, or fails if `CI` is set. `CONTRIBUTING.md` says how a kcp
//! is chosen.

// Each test binary uses a different part.
#![allow(dead_code, unreachable_pub, unused_imports, unused_macros)]

mod apiserver;
mod bare;
mod crds;
mod etcd;
mod example;
mod exports;
mod front;
mod log;
mod objects;
mod polling;
mod probe;
mod process;
mod programs;
mod real_kcp;
mod shard;
mod space;
mod tap;
mod tasks;
mod tls;
mod wire;
mod workspaces;
mod world;

pub use bare::{Bare, GarbageCollector};
pub use crds::widget_crd;
pub use example::example;
pub use exports::Export;
pub use kcp_kube::testing::Fault;
pub use log::Log;
pub use polling::{DEADLINE, eventually, eventually_ok, holds_within, try_eventually};
pub use probe::until_probe_passes;
pub use process::free_port;
pub use programs::{program, skip};
pub use real_kcp::{kcp_program, real_test_kcp};
pub use shard::Shard;
pub use space::{Space, only};
pub use tap::{Request, Tap};
pub use tasks::unique;
pub use tls::{Protocol, TlsFront};
pub use wire::{APPLY, Events, JSON, JSON_PATCH, MERGE_PATCH, Reply, elements, text};
pub use world::World;

/// For each `async fn name(world: World)`, makes the tests `name::embedded`, `name::real` (on
/// kube-apiservers) and `name::kcp`.
macro_rules! scenarios {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            use $crate::support::{World, scenario};

            scenario!($name, embedded, Some(World::embedded().await));
            scenario!($name, real, World::real().await);
            scenario!($name, kcp, World::on_kcp().await);
        }
    )*};
}

/// For each `async fn name(world: World)`, makes the tests `name::embedded` and `name::kcp`.
/// The world starts without workspaces: see [`World::new_workspace`].
macro_rules! kcp_scenarios {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            use $crate::support::{World, scenario};

            scenario!($name, embedded, Some(World::empty_embedded().await));
            scenario!($name, kcp, World::empty_on_kcp().await);
        }
    )*};
}

/// For each `async fn name(kcp: TestKcp)`, makes the tests `name::embedded` and `name::kcp`.
macro_rules! on_both_servers {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            use $crate::support::{real_test_kcp, scenario};
            use kcp_kube::testing::TestKcp;

            scenario!($name, embedded, Some(TestKcp::embedded().await.unwrap()));
            scenario!($name, kcp, real_test_kcp().await);
        }
    )*};
}

macro_rules! scenario {
    ($name:ident, $server:ident, $world:expr) => {
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        async fn $server() {
            if let Some(world) = $world {
                super::$name(world).await;
            }
        }
    };
}
pub(crate) use {kcp_scenarios, on_both_servers, scenario, scenarios};
