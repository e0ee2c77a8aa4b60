# Built from the repository's root: docker build -f deploy/Dockerfile .
FROM python:3.12-slim
COPY pyproject.toml constraints.txt README.md LICENSE /callsheet/
COPY src /callsheet/src
RUN pip install --no-cache-dir -c /callsheet/constraints.txt "/callsheet[postgres,fleet,http,agents,server]" \
    && useradd --create-home app
COPY deploy/app /app
WORKDIR /app
USER app
ENTRYPOINT ["callsheet"]
