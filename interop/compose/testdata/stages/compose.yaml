services:
  site:
    build:
      context: .
      target: serve
      args: { EDITION: second }
    user: nobody
    ports: ["8080:8000"]
    volumes:
      - ./pages:/srv/pages
      - /srv/pages/built
