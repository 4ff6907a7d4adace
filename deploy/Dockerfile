# From the repository's root: docker build -f deploy/Dockerfile -t ringway:0.1.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --path engine/cli --root /out

FROM debian:bookworm-slim
RUN install -d -m 0700 -o 7420 -g 7420 /var/lib/ringway
COPY --from=build /out/bin/ringway /usr/local/bin/ringway
USER 7420:7420
ENV RINGWAY_DATA_DIR=/var/lib/ringway
VOLUME /var/lib/ringway
EXPOSE 7420-7421/udp
HEALTHCHECK --start-period=30s CMD ["ringway", "status", "--wait", "2s"]
ENTRYPOINT ["ringway"]
CMD ["run"]
