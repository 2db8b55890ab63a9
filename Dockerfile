# Workers and Flower. torch's Linux build brings CUDA with it, so this image also serves GPUs.
FROM python:3.11-slim

WORKDIR /src
COPY . .
RUN pip install --no-cache-dir --constraint constraints.txt ".[all]" \
    && useradd --uid 1000 --create-home shardmill \
    && install --directory --owner shardmill /data /models

USER 1000
WORKDIR /data
CMD ["shardmill", "--help"]
