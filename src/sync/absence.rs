//! Looks for a source that no watch shows.

use crate::{Client, Error, ErrorKind, Informer, Key, Object, Presence};
use futures_util::{StreamExt, stream::FuturesUnordered};

/// Reads the source with this key, which `sources` does not hold.
///
/// A copy does not say which shard its source is on, so all endpoints are asked.
pub(super) async fn look_up(client: &Client, sources: &Informer, key: &Key) -> Presence<Object> {
    let status = sources.status();
    let mut answers: FuturesUnordered<_> = status
        .endpoints()
        .map(|(endpoint, _)| client.workspace_at(endpoint, key.cluster().clone()))
        .map(|workspace| workspace.get(sources.resource(), key.namespace(), key.name()))
        .map(|read| read.metadata().presence())
        .collect();
    let mut doubt = Error::new(ErrorKind::NotFound, "the source has no endpoints");
    while let Some(answer) = answers.next().await {
        match answer {
            Presence::Unknown(why) if severity(&why) >= severity(&doubt) => doubt = why,
            Presence::Unknown(_) => {}
            known => return known,
        }
    }
    Presence::Unknown(doubt)
}

/// Whether a working server says that it does not show the source, as when its cluster has left.
pub(super) fn is_out_of_view(why: &Error) -> bool {
    use ErrorKind::{Forbidden, NotFound, NotServed};
    matches!(why.kind(), Forbidden | NotFound | NotServed)
}

/// One endpoint's failure outweighs another's refusal, which outweighs not being shown.
fn severity(why: &Error) -> (bool, bool) {
    (!is_out_of_view(why), why.kind() != ErrorKind::NotFound)
}
