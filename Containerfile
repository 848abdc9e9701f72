# A server that takes the usual POSTGRES_* variables; see doc/starting.md.

FROM debian:12-slim AS build
COPY . /zheap
WORKDIR /zheap
RUN src/tools/zheap/packages.sh assemble && make deb

FROM debian:12-slim
# The numbers are those of PostgreSQL's usual image, so that its volumes fit.
RUN groupadd --system --gid 999 postgres && \
    useradd --system --uid 999 --gid postgres --home-dir /var/lib/postgresql --create-home postgres
RUN --mount=from=build,source=/zheap,target=/zheap \
    apt-get update && \
    apt-get install -y --no-install-recommends postgresql-common locales xz-utils zstd && \
    pg_conftool /etc/postgresql-common/createcluster.conf set create_main_cluster off && \
    apt-get install -y /zheap/postgresql-18*.deb && \
    localedef -i en_US -f UTF-8 en_US.UTF-8 && \
    install -d -o postgres -g postgres -m 3777 /var/run/postgresql && \
    install -d /docker-entrypoint-initdb.d && \
    install /zheap/src/tools/zheap/container-entrypoint.sh /usr/local/bin && \
    rm -r /var/lib/apt/lists

ENV LANG=en_US.UTF-8 PATH=/usr/lib/postgresql/18/bin:$PATH PGDATA=/var/lib/postgresql/18/docker
VOLUME /var/lib/postgresql
EXPOSE 5432
# A fast shutdown does not wait for clients.
STOPSIGNAL SIGINT
ENTRYPOINT ["container-entrypoint.sh"]
CMD ["postgres"]
