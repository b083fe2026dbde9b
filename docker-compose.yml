services:
  aftercast:
    build: .
    environment:
      AFTERCAST_API_KEY: ${AFTERCAST_API_KEY:?choose an admin key, such as the output of openssl rand -hex 24}
      AFTERCAST_DATABASE: postgresql://aftercast@postgres/aftercast
      # Apart from the URL, so that it may hold any character.
      PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    ports:
      - "127.0.0.1:8000:8000"
    depends_on:
      postgres:
        condition: service_healthy
    stop_grace_period: 90s
    restart: unless-stopped

  postgres:
    image: postgres:17
    command: ["postgres", "-c", "min_wal_size=1GB"]
    environment:
      POSTGRES_USER: aftercast
      POSTGRES_DB: aftercast
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: ["CMD", "pg_isready", "--host=127.0.0.1", "--username=aftercast"]
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes:
  postgres:
