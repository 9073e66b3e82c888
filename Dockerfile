FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml README.md ./
COPY src src
COPY examples examples
RUN python -m venv /opt/spareplan && /opt/spareplan/bin/pip install --no-cache-dir .

FROM python:3.11-slim
COPY --from=build /opt/spareplan /opt/spareplan
RUN useradd --uid 10001 --create-home spareplan
ENV PATH=/opt/spareplan/bin:$PATH PYTHONUNBUFFERED=1
USER 10001
ENTRYPOINT ["spareplan"]
