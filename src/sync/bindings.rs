//! What APIBindings say of where a source comes from.

use super::format::{Provenance, export_name};
use crate::{
    Binding, Client, ClusterName, Error, ErrorKind, Full, Informer, Object, Result, State,
};

pub(super) struct Bindings {
    pub(super) informer: Informer<Full<Binding>>,
}

impl Bindings {
    pub(super) fn start(client: &Client) -> Result<Self> {
        Ok(Self {
            informer: client.bindings()?,
        })
    }

    /// The cached bindings of a cluster. A claim on them shows those of other exports too.
    pub(super) fn in_cluster(&self, cluster: &ClusterName) -> Vec<Full<Binding>> {
        let mut bindings = self.informer.store().in_cluster(cluster);
        bindings.retain(|it| {
            let export = it.object().endpoint().export();
            export.is_none() || export == it.export()
        });
        bindings
    }

    /// Where `source` comes from, or `None` while its endpoint's bindings are being listed.
    /// `copy` is its cached copy.
    pub(super) fn provenance(
        &self,
        source: &Object,
        copy: Option<&Object>,
    ) -> Result<Option<Provenance>> {
        let (endpoint, resource) = (source.endpoint(), source.resource());
        let bindings = self.in_cluster(source.cluster());
        let provider = bindings
            .iter()
            .find(|it| it.identity_of(resource).is_some());
        let export = endpoint.export().or_else(|| provider?.export());
        let mut from = Provenance {
            endpoint: endpoint.url().to_owned(),
            export: export.map(export_name),
            identity: provider
                .and_then(|it| it.identity_of(resource))
                .map(str::to_owned),
        };
        if !bindings.is_empty() {
            return Ok(Some(from));
        }
        let status = self.informer.status();
        let state = status.endpoints().find(|(at, _)| *at == endpoint);
        if matches!(
            state.map_or(status.state(), |(_, state)| state),
            State::Syncing
        ) {
            return Ok(None);
        }
        if let Some(export) = from.export {
            let message = format!("the workspace shows no APIBinding of the export {export}");
            return Err(Error::new(ErrorKind::Unavailable, message));
        }
        // Bindings that cannot be read now are no reason to forget what they said.
        let copy = copy.filter(|copy| !super::format::is_of_namesake(copy, source));
        if let Some(known) = copy.and_then(Provenance::of) {
            (from.export, from.identity) = (known.export, known.identity);
        }
        Ok(Some(from))
    }
}
