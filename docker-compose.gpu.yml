# Gives each site a GPU: COMPOSE_FILE=docker-compose.yml:docker-compose.gpu.yml
# All three share GPU 0, unless FEDRNC_GPU_1, _2 and _3 name others.
services:
  superlink:
    image: ${FEDRNC_IMAGE:-fedrnc-cuda}
    build:
      args:
        WHEEL_SOURCE: ${WHEEL_SOURCE:-}
  site-1:
    image: ${FEDRNC_IMAGE:-fedrnc-cuda}
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, device_ids: ["${FEDRNC_GPU_1:-0}"], capabilities: [gpu] }]
  site-2:
    image: ${FEDRNC_IMAGE:-fedrnc-cuda}
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, device_ids: ["${FEDRNC_GPU_2:-0}"], capabilities: [gpu] }]
  site-3:
    image: ${FEDRNC_IMAGE:-fedrnc-cuda}
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, device_ids: ["${FEDRNC_GPU_3:-0}"], capabilities: [gpu] }]
