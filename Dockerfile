# Untested: the project's checks run without a container engine.
FROM python:3.15-slim
RUN --mount=source=.,target=/source pip install --no-cache-dir /source \
    && useradd --system --uid 10001 service \
    && install --directory --owner service /cards
USER 10001
VOLUME /cards
EXPOSE 4317 4318
HEALTHCHECK CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:4318/health')"]
ENTRYPOINT ["otel-agent-diff"]
CMD ["serve", "--out", "/cards", "--http", "0.0.0.0:4318", "--grpc", "0.0.0.0:4317"]
