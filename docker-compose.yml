# docker compose up --scale peer=32        (more in docs/compose.md)

x-member: &member
  image: peermv
  pull_policy: never
  init: true
  entrypoint: [sh, /opt/peermv/with-token.sh]
  volumes:
    - token:/config/peermv
  # The image's group, which may read the token. It stays when `run --user` changes the user.
  group_add: ["10001"]

services:
  # The name `peer` resolves to every replica, so they find each other and none is special.
  peer:
    <<: *member
    build: .
    volumes: &keeping
      - token:/config/peermv
      # Detached jobs. Each peer locks a folder of its own there.
      - store:/store
    command: peermv peer --listen 0.0.0.0:7700 --join peer:7700 --threads 1 --quiet

  # Runs a demo solve on all the peers, and ends with its status.
  coordinator:
    <<: *member
    command: sh /opt/peermv/demo.sh
    environment:
      - PEERMV_NETWORK
    depends_on:
      - peer

  # For `docker compose run`. It depends on nothing, or `run` could scale the peers back to one.
  client:
    <<: *member
    profiles: [client]
    command: peermv status --join peer:7700
    environment:
      - PEERMV_NETWORK

  # One more peer, with a published port, through which other machines join or submit.
  gateway:
    <<: *member
    profiles: [publish]
    volumes: *keeping
    command: peermv peer --listen 0.0.0.0:7700 --join peer:7700 --threads 1
    ports:
      - "${PEERMV_PUBLISH:-7700}:7700"

volumes:
  token:
  store:
