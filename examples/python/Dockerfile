# In the top folder: docker build --file examples/python/Dockerfile .
ARG PYTHON_IMAGE=python:3.13-slim

FROM ${PYTHON_IMAGE}
COPY sdk/python /src/gapless
RUN pip install --no-cache-dir /src/gapless
COPY examples/python/server.py /app/
USER 65532:65532
ENTRYPOINT ["python3", "/app/server.py"]
