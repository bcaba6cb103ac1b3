# Stands in for vLLM's image where that cannot be pulled. Like it, this has torch and an older
# transformers among the system's packages.
FROM python:3.11-slim-bookworm

ARG PACKAGES="torch==2.13.0 transformers<5.20"
RUN python3 -m venv /installer && /installer/bin/pip install --quiet --upgrade pip \
    && /installer/bin/pip --python "$(command -v python3)" install --no-cache-dir --break-system-packages $PACKAGES \
    && rm -r /installer
