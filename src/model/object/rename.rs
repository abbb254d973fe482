//! From a workspace's path to its cluster's name.

use super::{compact::Object, shape::CLUSTER_ANNOTATION};
use crate::model::{ClusterName, ClusterScope};

impl Object {
    /// An object that was read by path, with the cluster that kcp has put into its annotation.
    pub(crate) fn by_cluster_name(self) -> Self {
        let named = self.annotation(CLUSTER_ANNOTATION);
        let named = named.filter(|_| self.cluster().is_path());
        let Some(Ok(name)) = named.map(ClusterName::from_server) else {
            return self;
        };
        let source = (self.source()).moved_to(ClusterScope::single(self.endpoint().clone(), name));
        Self::from_meta(source, &self.to_meta()).unwrap_or(self)
    }
}
