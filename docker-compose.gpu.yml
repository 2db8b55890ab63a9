# Moves the gpu group to this machine's NVIDIA GPUs, and gives it vLLM:
#   docker compose -f docker-compose.yml -f docker-compose.gpu.yml up
services:
  gpu-worker:
    command: shardmill worker --queues gpu --device cuda --root /data
    build:
      args:
        VLLM: vllm==0.36.*
    environment:
      SHARDMILL_VLLM_COMMAND: /opt/vllm/bin/vllm
      SHARDMILL_VLLM_OPTIONS:
      VLLM_CACHE_ROOT: /models/vllm
    shm_size: 8gb  # vLLM's processes talk through shared memory.
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]
