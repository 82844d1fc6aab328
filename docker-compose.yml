# A SuperLink and three sites on one machine. `scripts/compose-demo` prepares and runs it.
x-common: &common
  image: ${FEDRNC_IMAGE:-fedrnc}
  pull_policy: never
  user: ${FEDRNC_USER:-1000:1000} # the owner of the keys
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: json-file
    options: { max-size: 10m, max-file: "3" }

x-site: &site
  <<: *common
  # A removed site exits with 3. Docker would start it again and again, so it stays.
  entrypoint:
    - bash
    - -c
    - |
      trap 'kill $$! && wait $$!; exit' TERM
      fedrnc "$$@" & wait $$!; status=$$?
      if [ $$status = 3 ]; then sleep infinity & wait $$!; fi
      exit $$status
    - fedrnc
  command: site /keys --server superlink --data /data --state /state
  depends_on:
    superlink: { condition: service_healthy }
  healthcheck:
    test: [CMD, python, -c, "import socket; socket.create_connection(('127.0.0.1', 9094))"]
    interval: 10s
    start_period: 60s

services:
  superlink:
    <<: *common
    build:
      context: .
      args: [BASE_IMAGE, WHEEL_SOURCE, FEDRNC_TORCH_INDEX]
    command: server /keys --state /state
    # Only the gRPC port, and only to this machine. The control port stays inside.
    ports: ["${FEDRNC_PORT:-127.0.0.1:9092}:9092"]
    networks: [site-1, site-2, site-3]
    volumes:
      - superlink:/state
      - ${FEDRNC_DIR:-./federation}/keys/server:/keys:ro
      - ${FEDRNC_DIR:-./federation}/data/test:/data:ro
      - ${FEDRNC_DIR:-./federation}/runs:/runs
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - "import socket; open('/state/ready'); socket.create_connection(('127.0.0.1', 9092))"
      interval: 5s
      start_period: 60s

  site-1:
    <<: *site
    networks: [site-1]
    volumes:
      - site-1:/state
      - ${FEDRNC_DIR:-./federation}/keys/sites/site-1:/keys:ro
      - ${FEDRNC_DIR:-./federation}/data/site-1:/data:ro

  site-2:
    <<: *site
    networks: [site-2]
    volumes:
      - site-2:/state
      - ${FEDRNC_DIR:-./federation}/keys/sites/site-2:/keys:ro
      - ${FEDRNC_DIR:-./federation}/data/site-2:/data:ro

  site-3:
    <<: *site
    networks: [site-3]
    volumes:
      - site-3:/state
      - ${FEDRNC_DIR:-./federation}/keys/sites/site-3:/keys:ro
      - ${FEDRNC_DIR:-./federation}/data/site-3:/data:ro

# A network for each site, so that it reaches the SuperLink and no other site.
networks: { site-1: {}, site-2: {}, site-3: {} }
volumes: { superlink: {}, site-1: {}, site-2: {}, site-3: {} }
