//! The servers that the integration tests run on. A test binary includes this with `mod support;`.
//!
//! | To test against | Use |
//! | --- | --- |
//! | the embedded server and the real ones alike | [`scenarios!`] and [`World`] |
//! | a real shard that may be killed or compacted | [`World::private`] |
//! | a kube-apiserver with nothing in between | [`Bare`] |
//! | requests that fail on the way | [`World::tap`], or a [`Tap`] of your own |
//! | one of the example programs | [`example`] |
//!
//! The real programs come from `KUBEBUILDER_ASSETS`, `PATH` or conda-forge. Without them a test
//! says that it was skipped, or fails if `CI` is set. When `KCP_KUBE_TEST_KUBECONFIG` names the
//! `admin.kubeconfig` of a kcp, the `real` scenarios run there.

// Each test binary uses a different part.
#![allow(dead_code, unreachable_pub, unused_imports, unused_macros)]

mod apiserver;
mod bare;
mod crds;
mod etcd;
mod example;
mod front;
mod log;
mod process;
mod programs;
mod real_kcp;
mod shard;
mod space;
mod tap;
mod tasks;
mod wire;
mod world;

pub use bare::{Bare, GarbageCollector};
pub use crds::widget_crd;
pub use example::example;
pub use log::Log;
pub use programs::{program, skip};
pub use shard::Shard;
pub use space::Space;
pub use tap::{Fault, Request, Tap};
pub use tasks::{DEADLINE, eventually, unique};
pub use wire::{APPLY, Events, JSON, JSON_PATCH, MERGE_PATCH, Reply, elements, text};
pub use world::World;

/// For each `async fn name(world: World)`, makes the tests `name::embedded` and `name::real`.
macro_rules! scenarios {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn embedded() {
                super::$name($crate::support::World::embedded().await).await;
            }

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn real() {
                if let Some(world) = $crate::support::World::real().await {
                    super::$name(world).await;
                }
            }
        }
    )*};
}
pub(crate) use scenarios;
