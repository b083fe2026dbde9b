FROM python:3.13-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY app app
COPY client/aftercast client/aftercast
COPY migrations migrations
RUN python -m venv /opt/aftercast && /opt/aftercast/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.13-slim
COPY --from=build /opt/aftercast /opt/aftercast
RUN useradd --uid 10001 --no-create-home aftercast && install -d -o aftercast /data
USER 10001
WORKDIR /data
VOLUME /data
# On this address the service refuses to start without a key: pass AFTERCAST_API_KEY.
ENV PATH=/opt/aftercast/bin:$PATH AFTERCAST_HOST=0.0.0.0 AFTERCAST_PORT=8000
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=10s --start-period=30s CMD ["python", "-c", \
    "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['AFTERCAST_PORT'])); c.request('GET', '/readyz'); exit(c.getresponse().status != 200)"]
CMD ["aftercast", "serve"]
