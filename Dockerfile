FROM python:3.13-slim-trixie AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY src src
COPY stream stream
RUN python -m venv /opt/fraudgate \
 && /opt/fraudgate/bin/pip install --no-cache-dir -c constraints.txt .
# What your model was saved with, such as "lightgbm scikit-learn==1.8.0". These may replace the
# pinned versions, and the check stops the build if fraudgate cannot work with them.
ARG PACKAGES=""
RUN [ -z "$PACKAGES" ] || /opt/fraudgate/bin/pip install --no-cache-dir $PACKAGES
RUN /opt/fraudgate/bin/pip check

FROM python:3.13-slim-trixie
# LightGBM needs OpenMP, and its wheels do not bring it.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends libgomp1 \
 && rm -rf /var/lib/apt/lists/*
# New volumes take their owner from these folders.
RUN useradd --create-home --uid 10001 fraudgate \
 && install -d -o fraudgate -g fraudgate /app /app/data /app/models
COPY --from=build /opt/fraudgate /opt/fraudgate
ENV PATH=/opt/fraudgate/bin:$PATH
WORKDIR /app
USER 10001
ENTRYPOINT ["fraudgate"]
CMD ["--help"]
