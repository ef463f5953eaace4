# From the repository's root: docker build --file docker/Dockerfile --tag sluice .
# Add `--build-context tarball=dist` to take what scripts/package wrote and compile nothing.

FROM mambaorg/micromamba:2 AS build
USER root
WORKDIR /src
COPY . .
RUN scripts/package

FROM scratch AS tarball
COPY --from=build /src/dist/ /

FROM debian:bookworm-slim AS unpacked
COPY --from=tarball /sluice-*.tar.gz /tmp/
RUN mkdir /opt/sluice \
 && tar --extract --file /tmp/sluice-*.tar.gz --directory /opt/sluice --strip-components=1

FROM debian:bookworm-slim
RUN apt-get update \
 && apt-get install --yes --no-install-recommends curl iproute2 \
 && rm -r /var/lib/apt/lists/*
# Under `sh -c COMMAND`, Debian's dash stays process 1 and drops SIGTERM; bash makes way for COMMAND.
RUN ln --symbolic --force bash /bin/sh
# The data folder is open to all, so that the container can be run as any user.
RUN groupadd --gid 10001 sluice \
 && useradd --uid 10001 --gid sluice --create-home sluice \
 && install --directory --owner sluice --group sluice --mode 0777 /var/lib/sluice \
 && ln --symbolic /opt/sluice/bin/sluice /opt/sluice/bin/sluicectl /usr/bin/
COPY --from=unpacked /opt/sluice/ /opt/sluice/
COPY docker/bin/ /usr/bin/

ENV SLUICE_HOST=0.0.0.0 SLUICE_DATA_DIR=/var/lib/sluice
USER 10001:10001
VOLUME /var/lib/sluice
EXPOSE 8085
HEALTHCHECK --interval=2s --timeout=5s --start-period=60s CMD ["sluice-health"]
ENTRYPOINT ["sluice-entrypoint"]
