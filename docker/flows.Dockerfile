# The workers, the Prefect server, and every flow but a model's conversion.
FROM python:3.11-slim-bookworm

ARG TORCH_INDEX_URL=https://download.pytorch.org/whl/cpu
# With both extras: preflight refuses gptq-w4 without the one, and training data is prepared here.
RUN --mount=type=bind,target=/source,rw /source/docker/install.sh /source /opt/audition gptq,finetune

ENV PATH=/opt/audition/bin:$PATH HOME=/tmp USER=audition PYTHONUNBUFFERED=1 DO_NOT_TRACK=1
RUN useradd --uid 10001 --home-dir /tmp --no-create-home --no-log-init audition
USER 10001:10001
WORKDIR /tmp
CMD ["audition", "--help"]
