//! Which clusters a watch keeps objects of.

use crate::{error::Error, name::ClusterName};
use futures_util::future::select_all;
use hashbrown::HashSet;
use std::{fmt, sync::Arc};
use tokio::sync::watch;

type Predicate = Arc<dyn Fn(&ClusterName) -> bool + Send + Sync>;

#[derive(Clone)]
pub(crate) enum Rule {
    /// Not known yet, or not at all because of this error.
    Unknown(Option<Error>),
    Admit(Predicate),
}

/// A choice of clusters that can change while informers run; see
/// [`Client::with_cluster_filter`](crate::Client::with_cluster_filter).
///
/// Objects of other clusters are dropped as they arrive and take no memory.
#[derive(Clone)]
pub struct ClusterFilter(watch::Sender<Rule>);

impl ClusterFilter {
    /// Keeps the clusters for which `keep` is true. It is called for every event, so keep it quick.
    pub fn new(keep: impl Fn(&ClusterName) -> bool + Send + Sync + 'static) -> Self {
        Self(watch::Sender::new(Rule::Admit(Arc::new(keep))))
    }

    /// Changes the choice. Objects of clusters no longer kept leave the stores with `Deleted`
    /// events; if objects of a newly kept cluster were dropped, the informer lists again.
    pub fn set(&self, keep: impl Fn(&ClusterName) -> bool + Send + Sync + 'static) {
        self.0.send_replace(Rule::Admit(Arc::new(keep)));
    }

    pub(crate) fn subscribe(&self) -> watch::Receiver<Rule> {
        self.0.subscribe()
    }
}

impl fmt::Debug for ClusterFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClusterFilter").finish_non_exhaustive()
    }
}

/// All rules for one watch, and the clusters that they have kept out.
pub(super) struct Gate {
    rules: Vec<watch::Receiver<Rule>>,
    predicates: Vec<Predicate>,
    /// Clusters with objects that the store lacks. Only admitting one of these needs a relist.
    skipped: HashSet<ClusterName>,
}

impl Gate {
    pub(super) fn new(rules: Vec<watch::Receiver<Rule>>) -> Self {
        Self {
            rules,
            predicates: Vec::new(),
            skipped: HashSet::new(),
        }
    }

    /// Takes up the current rules; fails, and keeps the former ones, if one is unknown.
    pub(super) fn refresh(&mut self) -> Result<(), Option<Error>> {
        let rules: Vec<Rule> = self
            .rules
            .iter_mut()
            .map(|rule| rule.borrow_and_update().clone())
            .collect();
        let predicates = rules.into_iter().map(|rule| match rule {
            Rule::Admit(predicate) => Ok(predicate),
            Rule::Unknown(error) => Err(error),
        });
        self.predicates = predicates.collect::<Result<_, _>>()?;
        Ok(())
    }

    /// Cancel-safe.
    pub(super) async fn changed(&mut self) {
        let changes = self.rules.iter_mut().map(|rule| {
            Box::pin(async {
                if rule.changed().await.is_err() {
                    std::future::pending::<()>().await;
                }
            })
        });
        match changes.len() {
            0 => std::future::pending().await,
            _ => drop(select_all(changes).await),
        }
    }

    /// Whether objects of `cluster` are kept. If not, that is remembered.
    pub(super) fn admit(&mut self, cluster: &ClusterName) -> bool {
        let admitted = self.allows(cluster);
        if !admitted {
            self.skipped.get_or_insert_with(cluster, ClusterName::clone);
        }
        admitted
    }

    pub(super) fn allows(&self, cluster: &ClusterName) -> bool {
        self.predicates.iter().all(|keep| keep(cluster))
    }

    pub(super) fn has_missed_objects(&self) -> bool {
        self.skipped.iter().any(|cluster| self.allows(cluster))
    }

    pub(super) fn forget_skipped(&mut self) {
        self.skipped = HashSet::new();
    }
}
