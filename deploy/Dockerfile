# From the project's root: docker build -f deploy/Dockerfile -t truepath .
FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY instrumentation instrumentation
COPY collector_processor collector_processor
COPY analytics analytics
COPY console console
RUN python -m venv /opt/truepath \
    && /opt/truepath/bin/pip install --no-cache-dir --constraint constraints.txt '.[server]'

FROM python:3.11-slim
RUN useradd --uid 10001 truepath \
    && install -d -o truepath -m 700 /data \
    && install -d -o truepath -m 755 /provisioning
COPY --from=build /opt/truepath /opt/truepath
ENV PATH=/opt/truepath/bin:$PATH XDG_DATA_HOME=/data TRUEPATH_HOST=0.0.0.0
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 4317 4318
HEALTHCHECK --interval=15s --start-period=60s \
    CMD ["python", "-c", "import urllib.request as web; web.urlopen('http://127.0.0.1:4318/healthz', timeout=5)"]
ENTRYPOINT ["truepath"]
CMD ["serve"]
