//! Kubernetes' protobuf encoding. Field numbers are those of apimachinery's `generated.proto`.

mod list;
mod metadata;
mod split;
mod status;
mod watch;
mod wire;

pub(super) use list::List;
pub(super) use watch::Watch;
