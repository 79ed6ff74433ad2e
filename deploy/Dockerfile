# An image that runs `pyplex serve`, for linux/amd64 and linux/arm64.
# See docs/reference/deploying.md.
#
#   docker buildx build --platform linux/amd64,linux/arm64 -f deploy/Dockerfile -t pyplex .

FROM debian:12-slim AS base
RUN apt-get update \
 && apt-get install -y --no-install-recommends python3 libpython3.11 libelf1 libdw1 libzip4 \
      libzstd1 zlib1g libfmt9 libsimdjson14 libprometheus-cpp-core1.0 libssl3 libgrpc++1.51 \
 && rm -rf /var/lib/apt/lists/*

FROM base AS build
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates python3-dev python3-venv
# What the models import. To choose a build of torch, pass pip's options here too.
ARG REQUIREMENTS="torch numpy"
RUN python3 -m venv /opt/python && /opt/python/bin/pip install --no-cache-dir $REQUIREMENTS
COPY . /source
RUN /source/scripts/build --python /opt/python/bin/python \
      -DPYPLEX_BUILD_TESTS=OFF -DPYPLEX_BUILD_EXAMPLES=OFF \
 && cmake --install /source/build --prefix /opt/pyplex

FROM base
COPY --from=build /opt/python /opt/python
COPY --from=build /opt/pyplex /opt/pyplex
ENV PATH=/opt/pyplex/bin:$PATH
RUN useradd --uid 10001 --create-home pyplex
USER 10001
EXPOSE 8080 9000
ENTRYPOINT ["pyplex", "serve", "--host", "0.0.0.0", "--port", "8080"]
CMD ["--model-repository", "/mnt/models"]
