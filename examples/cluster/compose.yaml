# Untested. Set DB_PASSWORD, BUS_TOKEN and LOGOS_TOKENS first.
x-logos: &logos
  build: { context: ../.., dockerfile: examples/cluster/Dockerfile }
  init: true
  restart: always
  stop_grace_period: 35s # Longer than a drain.
  depends_on: [postgres, nats]
  environment:
    LOGOS_LOG: postgresql://logos:${DB_PASSWORD}@postgres/logos
    LOGOS_BUS: nats://${BUS_TOKEN}@nats:4222
    LOGOS_TOKENS: ${LOGOS_TOKENS}

services:
  postgres:
    image: postgres:17
    environment: { POSTGRES_USER: logos, POSTGRES_PASSWORD: "${DB_PASSWORD}" }
    volumes: [database:/var/lib/postgresql/data]
  nats:
    image: nats:2
    command: [--auth, "${BUS_TOKEN}"]
  server:
    <<: *logos
    command: [serve, --host, 0.0.0.0, --port, "8000"]
    ports: ["127.0.0.1:8000:8000"]
    volumes: [server:/site]
  worker: # Each needs a volume of its own, which outlasts its container.
    <<: *logos
    volumes: [worker:/site]
  plugins:
    <<: *logos
    command: [sites, serve, --log, /site/log.db]
    volumes: [plugins:/site]

volumes: { database: {}, server: {}, worker: {}, plugins: {} }
