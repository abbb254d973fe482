# From the repository's root: docker build -f deploy/Dockerfile -t kcp-kube:0.1.0 .
# This image has not been built yet.
FROM rust:1.95-slim-trixie AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --path . --features cli --root /out

FROM debian:trixie-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/bin/kcp-kube /usr/local/bin/
USER 65532:65532
ENTRYPOINT ["kcp-kube"]
