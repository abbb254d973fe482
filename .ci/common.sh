# Shared by the scripts in this folder.

public_features=claims,gc,kube-runtime,provider,serve,sync,testing,versions

# k8s-openapi takes minutes to check, and is checked anew for any other features of it or of what
# it uses. So each check adds one of these two sets.
as_users=k8s-openapi/default,k8s-openapi/latest
as_tests=$as_users,k8s-openapi/schemars,kube/derive

step() {
    printf '\n=== [%d min] %s\n' $((SECONDS / 60)) "$*"
    "$@"
}

# Unpacks the crate's package into the folder $1, and prints where it is.
unpack() {
    local version
    version=$(cargo pkgid kcp-kube | sed 's/.*[#@]//')
    cargo package --quiet --locked --allow-dirty --no-verify
    tar -xzmf "${CARGO_TARGET_DIR:-target}/package/kcp-kube-$version.crate" -C "$1"
    echo "$1/kcp-kube-$version"
}
