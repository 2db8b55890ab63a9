# Workers and Flower. torch's Linux build brings CUDA with it, so this image also serves GPUs.
FROM python:3.11-slim

WORKDIR /src
COPY . .
RUN pip install --no-cache-dir --constraint constraints.txt ".[all]" \
    && useradd --uid 1000 --create-home shardmill \
    && install --directory --owner shardmill /data /models

# vLLM pins its own torch, so it gets its own environment. It compiles kernels with gcc.
ARG VLLM=""
RUN if [ -n "$VLLM" ]; then \
        apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev \
        && rm -rf /var/lib/apt/lists/* \
        && python -m venv /opt/vllm && /opt/vllm/bin/pip install --no-cache-dir "$VLLM"; \
    fi

USER 1000
WORKDIR /data
CMD ["shardmill", "--help"]
