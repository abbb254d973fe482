use crate::{
    client::Workspace,
    model::{ClusterName, Result},
};

/// A logical cluster that is, or was, [engaged](crate::Clusters).
#[derive(Clone, Debug)]
pub struct Cluster {
    pub(super) workspace: Workspace,
    pub(super) path: Option<String>,
}

impl Cluster {
    /// The logical cluster's name.
    pub fn name(&self) -> &ClusterName {
        self.workspace.cluster()
    }

    /// The workspace's path, such as `root:org:team`, if its binding tells it. The workspace's admin
    /// can change it, so authorize by the [name](Self::name).
    pub fn path(&self) -> Option<&str> {
        self.path.as_deref()
    }

    /// The workspace, through the endpoint that showed its binding.
    pub fn workspace(&self) -> &Workspace {
        &self.workspace
    }

    /// A plain kube-rs client for it; see [`Workspace::kube_client`].
    pub fn kube_client(&self) -> Result<kube::Client> {
        self.workspace.kube_client()
    }
}

/// A change among the engaged clusters. Those of one cluster come in order.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum ClusterEvent {
    /// The cluster has a ready binding, or had one when the subscriber came.
    Engaged(Cluster),
    /// It moved to another shard, or its path changed. Clients made from it before are outdated.
    Changed(Cluster),
    /// Its last binding is gone.
    Disengaged(Cluster),
    /// The client's [`ClusterFilter`](crate::ClusterFilter) no longer keeps it, typically because
    /// another replica took it over. There is nothing to clean up.
    Released(Cluster),
}

impl ClusterEvent {
    /// The cluster that this is about.
    pub fn cluster(&self) -> &Cluster {
        let (Self::Engaged(cluster)
        | Self::Changed(cluster)
        | Self::Disengaged(cluster)
        | Self::Released(cluster)) = self;
        cluster
    }
}
