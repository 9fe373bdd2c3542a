# From the top of the repository: docker build -f docker/Dockerfile -t headrace .
ARG BASE=python:3.11-slim

FROM $BASE AS install
ARG UV_VERSION=0.14.0
ARG UV_COMPILE_BYTECODE=1
RUN command -v uv || pip install --no-cache-dir uv==$UV_VERSION
WORKDIR /src
COPY pyproject.toml requirements.txt ./
# The dependencies come first, with the versions and hashes of the lock, so a change of code keeps their layer.
RUN uv venv /opt/headrace && uv pip install --python /opt/headrace --constraint requirements.txt -r pyproject.toml
COPY . .
RUN uv pip install --python /opt/headrace --no-deps .

FROM $BASE
# What agents' commands can use is what this image has. These are Debian's names.
ARG PACKAGES="ca-certificates curl git"
RUN if [ -n "$PACKAGES" ]; then \
        apt-get update && apt-get install -y --no-install-recommends $PACKAGES && rm -rf /var/lib/apt/lists/*; \
    fi
COPY --from=install /opt/headrace /opt/headrace
# Only the command goes on PATH, so that agents' commands get the image's Python and not Headrace's packages.
RUN ln -s /opt/headrace/bin/headrace /usr/local/bin/headrace \
    && echo "headrace:x:10001:10001::/var/lib/headrace:/bin/false" >> /etc/passwd \
    && echo "headrace:x:10001:" >> /etc/group \
    && mkdir -p /agent /var/lib/headrace \
    && chown 10001:10001 /var/lib/headrace \
    && chmod 700 /var/lib/headrace
USER 10001:10001
ENV HOME=/var/lib/headrace HEADRACE_HOME=/var/lib/headrace PYTHONUNBUFFERED=1
VOLUME /var/lib/headrace
ENTRYPOINT ["headrace"]
CMD ["up", "--agent", "/agent"]
