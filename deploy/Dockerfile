# From the repository's root, with BuildKit:
#
#   docker build -f deploy/Dockerfile --target cpu -t baton:cpu .
#   docker build -f deploy/Dockerfile --target cuda -t baton:cuda .
#   docker build -f deploy/Dockerfile --target rdma -t baton:rdma --build-context ucx=FOLDER .
#
# FOLDER is an installed UCX that was built with CUDA and verbs.
# scripts/check-image runs the cpu target's steps without Docker.
ARG CPU_IMAGE=debian:12-slim
ARG CUDA_BUILD_IMAGE=nvidia/cuda:13.0.2-devel-ubuntu24.04
ARG CUDA_IMAGE=nvidia/cuda:13.0.2-runtime-ubuntu24.04

FROM ${CUDA_BUILD_IMAGE} AS build-cuda
WORKDIR /src
COPY . .
RUN scripts/package --output /out
RUN mkdir /opt/baton && tar -xzf /out/baton-*.tar.gz -C /opt/baton --strip-components=1

FROM scratch AS ucx

FROM ${CUDA_BUILD_IMAGE} AS build-rdma
COPY --from=ucx / /opt/ucx
RUN ls /opt/ucx/lib/ucx/libuct_ib.so.0 /opt/ucx/lib/ucx/libuct_cuda.so.0 || \
    { echo "--build-context ucx=FOLDER must name a UCX with verbs and CUDA" >&2; exit 1; }
RUN apt-get update && apt-get install -y --no-install-recommends ibverbs-providers librdmacm1
WORKDIR /src
COPY . .
RUN BATON_UCX_ROOT=/opt/ucx scripts/package --output /out
RUN mkdir /opt/baton && tar -xzf /out/baton-*.tar.gz -C /opt/baton --strip-components=1

FROM ${CPU_IMAGE} AS build-cpu
WORKDIR /src
COPY . .
RUN scripts/package --output /out
RUN mkdir /opt/baton && tar -xzf /out/baton-*.tar.gz -C /opt/baton --strip-components=1

FROM ${CUDA_IMAGE} AS runtime-cuda
RUN install -d -o 65532 -g 65532 /models
# The base image asks for every GPU, which a router should not get. A device
# plugin, or `docker run --gpus`, sets this again.
ENV NVIDIA_VISIBLE_DEVICES=void
ENV PATH=/opt/baton/bin:$PATH HF_HUB_CACHE=/models/hub
EXPOSE 8000 50051
ENTRYPOINT ["baton"]
CMD ["--help"]

FROM runtime-cuda AS cuda
COPY --from=build-cuda /opt/baton /opt/baton
USER 65532:65532

FROM runtime-cuda AS rdma
RUN apt-get update && apt-get install -y --no-install-recommends ibverbs-providers librdmacm1 && \
    rm -rf /var/lib/apt/lists/*
COPY --from=build-rdma /opt/baton /opt/baton
USER 65532:65532

FROM ${CPU_IMAGE} AS cpu
# Only downloads need the certificates.
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && \
    rm -rf /var/lib/apt/lists/*
RUN install -d -o 65532 -g 65532 /models
COPY --from=build-cpu /opt/baton /opt/baton
ENV PATH=/opt/baton/bin:$PATH HF_HUB_CACHE=/models/hub
EXPOSE 8000 50051
ENTRYPOINT ["baton"]
CMD ["--help"]
USER 65532:65532
