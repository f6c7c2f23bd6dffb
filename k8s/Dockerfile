# One image for every service, the console, Envoy and the migration. From the checkout's root:
#   docker build --file k8s/Dockerfile --tag moorage .

# Python 3.11 or newer, on glibc.
ARG BASE=python:3.11-slim-bookworm
# The same, with whatever pip and uv need to find packages. Only /opt/moorage is taken from it.
ARG BUILDER=$BASE

FROM $BUILDER AS build
WORKDIR /source
COPY pyproject.toml .
RUN python3 -m venv /opt/moorage \
    && /opt/moorage/bin/pip install --no-cache-dir "$(sed -n 's/.*"\(uv==.*\)".*/\1/p' pyproject.toml)" \
    && /opt/moorage/bin/uv pip install --python /opt/moorage --no-cache --compile-bytecode --requirements pyproject.toml
COPY . .
RUN /opt/moorage/bin/uv pip install --python /opt/moorage --no-cache --compile-bytecode --no-deps .

FROM $BASE
# Python's images come without bytecode, and on a read-only root each start would compile it again.
RUN python3 -c "import compileall, sysconfig; compileall.compile_dir(sysconfig.get_path('stdlib'), quiet=2)" \
    && echo moorage:x:10001:10001::/var/lib/moorage:/usr/sbin/nologin >> /etc/passwd \
    && echo moorage:x:10001: >> /etc/group \
    && mkdir -p /var/lib/moorage && chown 10001:10001 /var/lib/moorage
COPY --from=build /opt/moorage /opt/moorage
ENV PATH=/opt/moorage/bin:$PATH MOORAGE_HOME=/var/lib/moorage
USER 10001:10001
ENTRYPOINT ["moorage"]
