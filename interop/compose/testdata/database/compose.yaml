services:
  web:
    build: web
    env_file: web.env
    environment:
      DATABASE_URL: postgres://shop:${DB_PASSWORD}@db:5432/${DB_NAME:-orders}
    ports: ["${WEB_PORT:-8080}:8000"]
    volumes: [./web:/srv]
    depends_on:
      db: { condition: service_healthy }
      restock: { condition: service_completed_successfully }
  restock:
    image: sbx.test/postgres
    command: sh -c 'psql "$$URL" -c "UPDATE items SET count = count + 10"'
    environment:
      URL: postgres://shop:${DB_PASSWORD}@database/orders
    depends_on:
      db: { condition: service_healthy }
  db:
    image: sbx.test/postgres
    container_name: database
    environment:
      - POSTGRES_USER=shop
      - POSTGRES_PASSWORD=${DB_PASSWORD}
      - POSTGRES_DB=orders
    volumes:
      - ./init:/docker-entrypoint-initdb.d:ro
      - data:/var/lib/postgresql/data
    healthcheck:
      test: pg_isready -h 127.0.0.1 -U $$POSTGRES_USER
      interval: 1s
      retries: 120
volumes:
  data:
