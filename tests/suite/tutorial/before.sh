# Comes before the tutorial's commands: the programs are built already, and kcp gets free ports.
set -eu
trap 'echo "failed: $BASH_COMMAND"; tail -n 20 kcp.log database.log' ERR
cargo() { :; }
kcp() {
    exec "$KCP_BIN" "$@" --secure-port "$KCP_PORT" \
        --embedded-etcd-client-port "$ETCD_PORT" --embedded-etcd-peer-port "$PEER_PORT"
}
