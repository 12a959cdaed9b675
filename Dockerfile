FROM rust:1.95-slim-trixie AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock README.md ./
COPY crates crates
RUN cargo build --release --locked --package anabranch

FROM debian:trixie-slim
# The authorities are for TLS to other clusters, and curl for the health check.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 anabranch \
    && useradd --uid 10001 --gid anabranch --create-home --shell /usr/sbin/nologin anabranch \
    && install -d -o anabranch -g anabranch -m 750 /var/lib/anabranch
COPY --from=build /source/target/release/anabranch /usr/local/bin/anabranch
COPY LICENSE /usr/share/doc/anabranch/LICENSE
COPY deploy/container.properties /etc/anabranch/server.properties

# Variables win over the file, so the volume and the health check hold whichever file is mounted there.
ENV ANABRANCH_CONFIG=/etc/anabranch/server.properties
ENV ANABRANCH_DATA_DIR=/var/lib/anabranch
ENV ANABRANCH_ADMIN_ADDR=0.0.0.0:9644

# By number, so that Kubernetes can tell that it is not root.
USER 10001:10001
VOLUME /var/lib/anabranch
EXPOSE 9092 9644
# The second try is for an admin port that speaks TLS, whose certificate need not name this address.
HEALTHCHECK --interval=5s --timeout=5s --start-period=60s \
    CMD curl --fail --silent --noproxy '*' http://127.0.0.1:9644/v1/status/ready \
    || curl --fail --silent --noproxy '*' --insecure https://127.0.0.1:9644/v1/status/ready || exit 1
ENTRYPOINT ["anabranch"]
CMD ["serve"]
