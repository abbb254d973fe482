use super::{
    dispatcher::release_leases, manager::Manager, probes::serve_probes, run::Run,
    signal::shutdown_signal,
};
use crate::{
    client::Client,
    lease::{Election, Split},
    model::{BoxError, Result},
};
use futures_util::{FutureExt, future::BoxFuture};
use std::{future::ready, net::SocketAddr};
use tokio_util::task::AbortOnDropHandle;

type Build = Box<dyn FnMut(Client) -> Result<Run, BoxError> + Send>;

/// A whole process: controllers, their Leases, probes and a graceful stop. Await it in `main`.
///
/// It ends with `Ok` on SIGTERM or Ctrl-C, once running reconciles have ended and the Leases are
/// released. It fails only at its start: on an address that is taken, or a Lease's bad name.
/// Controllers that fail are restarted, as [`Manager`] says.
///
/// ```no_run
/// # #[tokio::main] async fn main() -> Result<(), kcp_kube::BoxError> {
/// use kcp_kube::controller::{Action, Controller, Manager};
/// use kcp_kube::{Client, Source, lease::Split};
///
/// let client = Client::infer().await?.with_source(Source::endpoint_slice("widgets"))?;
/// Manager::new()
///     .serve(&client)
///     .split(Split::new(&client.own_workspace()?, "default", "widget-provider"))
///     .listen("127.0.0.1:8080".parse::<std::net::SocketAddr>()?)
///     .controller("widgets", |client| {
///         let widgets = client.informer("widgets.example.io").start()?;
///         Ok(Controller::new(widgets).run(|_| async { Ok(Action::await_change()) }))
///     })
///     .await?;
/// # Ok(()) }
/// ```
#[must_use = "a service does nothing until it is awaited"]
pub struct Service {
    manager: Manager,
    client: Client,
    controllers: Vec<(String, Build)>,
    replicas: Option<Replicas>,
    address: Option<SocketAddr>,
    shutdown: Option<BoxFuture<'static, ()>>,
}

enum Replicas {
    Election(Election),
    Split(Split),
}

impl Manager {
    /// Runs controllers of `client` as a whole process; see [`Service`].
    pub fn serve(self, client: &Client) -> Service {
        Service {
            manager: self,
            client: client.clone(),
            controllers: Vec::new(),
            replicas: None,
            address: None,
            shutdown: None,
        }
    }
}

impl Service {
    /// Runs the controller that `build` makes, which each restart calls again. Make its informers
    /// with the client that it is given: under a [split](Self::split), that sees only this share.
    pub fn controller(
        mut self,
        name: &str,
        build: impl FnMut(Client) -> Result<Run, BoxError> + Send + 'static,
    ) -> Self {
        self.controllers.push((name.to_owned(), Box::new(build)));
        self
    }

    /// Reconciles only while this process leads. A standby keeps its caches, to take over at once.
    /// This replaces a [split](Self::split); `None` changes nothing.
    pub fn election(mut self, election: impl Into<Option<Election>>) -> Self {
        self.replicas = election.into().map(Replicas::Election).or(self.replicas);
        self
    }

    /// Caches and reconciles only this replica's share of the workspaces. This replaces an
    /// [election](Self::election); `None` changes nothing.
    pub fn split(mut self, split: impl Into<Option<Split>>) -> Self {
        self.replicas = split.into().map(Replicas::Split).or(self.replicas);
        self
    }

    /// Answers [`/readyz`, `/livez` and `/metrics`](serve_probes) there. By default nothing listens.
    pub fn listen(mut self, address: impl Into<Option<SocketAddr>>) -> Self {
        self.address = address.into();
        self
    }

    /// Stops on `signal` instead of SIGTERM and Ctrl-C, which are then left alone.
    pub fn graceful_shutdown_on(
        mut self,
        signal: impl Future<Output = ()> + Send + 'static,
    ) -> Self {
        self.shutdown = Some(signal.boxed());
        self
    }

    async fn run(self) -> Result<()> {
        let (mut manager, mut client) = (self.manager, self.client);
        let shutdown = match self.shutdown {
            Some(signal) => signal,
            None => shutdown_signal()?.boxed(),
        };
        // Bound before anything starts, so that no metric is missed, and polled only once the
        // manager has its controllers, since one without any is ready.
        let mut probes = None;
        if let Some(address) = self.address {
            let manager = manager.clone();
            probes = Some(serve_probes(address, move || manager.health()).await?);
        }
        let ownership = match self.replicas {
            Some(Replicas::Election(election)) => Some(election.start()?.ownership()),
            Some(Replicas::Split(split)) => {
                let ownership = split.start()?.ownership();
                client = client.with_cluster_filter(ownership.cluster_filter());
                Some(ownership)
            }
            None => None,
        };
        if let Some(ownership) = &ownership {
            manager = manager.ownership(ownership.clone());
        }
        for (name, mut build) in self.controllers {
            let client = client.clone();
            manager.add(&name, move || ready(build(client.clone())));
        }
        let _probes = probes.map(|probes| AbortOnDropHandle::new(tokio::spawn(probes)));
        shutdown.await;
        manager.shutdown().await;
        if let Some(ownership) = ownership {
            release_leases(ownership.release()).await;
        }
        Ok(())
    }
}

impl IntoFuture for Service {
    type Output = Result<()>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        self.run().boxed()
    }
}

debug_summary!(Service, |it| address = it.address);
