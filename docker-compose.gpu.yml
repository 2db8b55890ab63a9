# Moves the gpu group to this machine's NVIDIA GPUs:
#   docker compose -f docker-compose.yml -f docker-compose.gpu.yml up
services:
  gpu-worker:
    command: shardmill worker --queues gpu --device cuda --root /data
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]
