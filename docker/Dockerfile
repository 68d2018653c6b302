# Build from the project's root:  docker build -f docker/Dockerfile -t qctl .
FROM python:3.13-slim AS build
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY qctl qctl
COPY lua lua
RUN python -m venv --without-pip /opt/qctl && pip --python /opt/qctl install --no-cache-dir '.[fast]'

FROM python:3.13-slim
COPY --from=build /opt/qctl /opt/qctl
ENV PATH=/opt/qctl/bin:$PATH
USER 65532:65532
WORKDIR /tmp
ENTRYPOINT ["qctl"]
