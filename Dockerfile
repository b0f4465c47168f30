FROM python:3.13-slim AS build
# Whatever else your model imports, such as "xgboost-cpu".
ARG PACKAGES=""
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY src src
COPY stream stream
RUN python -m venv /opt/fraudgate \
 && /opt/fraudgate/bin/pip install --no-cache-dir -c constraints.txt . $PACKAGES

FROM python:3.13-slim
# New volumes take their owner from these folders.
RUN useradd --create-home --uid 10001 fraudgate \
 && install -d -o fraudgate -g fraudgate /app /app/data /app/models
COPY --from=build /opt/fraudgate /opt/fraudgate
ENV PATH=/opt/fraudgate/bin:$PATH
WORKDIR /app
USER 10001
ENTRYPOINT ["fraudgate"]
CMD ["--help"]
