# The command, the C library, the Python package and ONNX Runtime, for one PLATFORM:
#
#   docker build -f docker/Dockerfile --build-arg PLATFORM=jetpack6 -t zerolane:jetpack6 .
#
# PLATFORM is x86, jetpack5, jetpack6 or jetpack7, or any Debian or Ubuntu image.
ARG PLATFORM=x86
# Debian 11 has JetPack 5's glibc, so one build serves all.
ARG BUILDER=docker.io/library/rust:1.93-bullseye

FROM nvcr.io/nvidia/cuda:13.2.0-base-ubuntu24.04 AS x86
ENV ZEROLANE_ONNXRUNTIME="onnxruntime-gpu[cuda,cudnn]"

FROM nvcr.io/nvidia/l4t-jetpack:r35.4.1 AS jetpack5

FROM nvcr.io/nvidia/l4t-jetpack:r36.4.0 AS jetpack6

FROM nvcr.io/nvidia/cuda:13.2.0-devel-ubuntu24.04 AS jetpack7

FROM ${BUILDER} AS build
RUN apt-get update \
    && apt-get install --yes --no-install-recommends python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/maturin \
    && /opt/maturin/bin/pip install --no-cache-dir 'maturin>=1.9.4,<2'
WORKDIR /source
COPY . .
RUN cargo install --locked --no-track --target-dir target --path . --root /out \
    && bindings/c/install.sh /out \
    && /opt/maturin/bin/maturin build --release --locked --compatibility linux --out /wheel

FROM ${PLATFORM}
# A requirement or a wheel's URL. PyPI has no GPU build for a Jetson; see docs/jetson.md.
ARG ONNXRUNTIME=${ZEROLANE_ONNXRUNTIME:-onnxruntime}
COPY --from=build /out /usr/local
COPY --from=build /wheel /tmp/wheel
RUN apt-get update \
    && apt-get install --yes --no-install-recommends python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/venv \
    && /opt/venv/bin/pip install --no-cache-dir /tmp/wheel/*.whl "${ONNXRUNTIME}" \
    && rm -r /tmp/wheel \
    && ldconfig \
    && install -d -o 1000 -g 1000 -m 700 /run/zerolane
ENV PATH=/opt/venv/bin:${PATH} \
    ZEROLANE_DIR=/run/zerolane \
    NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000:1000
ENTRYPOINT ["zerolane"]
CMD ["doctor"]
