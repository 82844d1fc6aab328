# Keeps the run `watched` up to date, and serves each site's review to this machine:
# COMPOSE_FILE=docker-compose.yml:docker-compose.watch.yml. See docs/unattended.md.
x-review: &review
  image: ${FEDRNC_IMAGE:-fedrnc}
  pull_policy: never
  user: ${FEDRNC_USER:-1000:1000}
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: json-file
    options: { max-size: 10m, max-file: "3" }

services:
  # The control port answers only processes that the SuperLink can see, so the watcher
  # shares its container. If either ends, the other is stopped, and Docker starts both.
  superlink:
    entrypoint:
      - bash
      - -c
      - |
        trap 'kill $$(jobs -p); wait' EXIT
        fedrnc server /keys --state /state &
        fedrnc "$$@" &
        wait -n
      - fedrnc
    command: run ${FEDRNC_WATCH:-photos} --watch --superlink federation --out /runs/watched

  # Each review has a network of its own, and a port on this machine's loopback alone.
  review-1:
    <<: *review
    command: review /state --serve --wait --host 0.0.0.0 --port 8761
    ports: ["127.0.0.1:8761:8761"]
    networks: [review-1]
    depends_on: [site-1]
    volumes:
      - site-1:/state
      - ${FEDRNC_DIR:-./federation}/data/site-1:/data:ro

  review-2:
    <<: *review
    command: review /state --serve --wait --host 0.0.0.0 --port 8762
    ports: ["127.0.0.1:8762:8762"]
    networks: [review-2]
    depends_on: [site-2]
    volumes:
      - site-2:/state
      - ${FEDRNC_DIR:-./federation}/data/site-2:/data:ro

  review-3:
    <<: *review
    command: review /state --serve --wait --host 0.0.0.0 --port 8763
    ports: ["127.0.0.1:8763:8763"]
    networks: [review-3]
    depends_on: [site-3]
    volumes:
      - site-3:/state
      - ${FEDRNC_DIR:-./federation}/data/site-3:/data:ro

networks: { review-1: {}, review-2: {}, review-3: {} }
