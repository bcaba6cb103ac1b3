# The workers, the gateway, the Prefect server, and every flow but a model's conversion.
FROM python:3.11-slim-bookworm

ARG TORCH_INDEX_URL=https://download.pytorch.org/whl/cpu
COPY docker/dependencies.sh pyproject.toml requirements.lock /source/
# With both extras: preflight refuses gptq-w4 without the one, and training data is prepared here.
RUN /source/dependencies.sh gptq finetune

ENV PATH=/opt/audition/bin:$PATH HOME=/tmp USER=audition PYTHONUNBUFFERED=1 DO_NOT_TRACK=1
RUN useradd --uid 10001 --home-dir /tmp --no-create-home --no-log-init audition
COPY . /source
RUN pip install --no-cache-dir --no-deps /source && rm -r /source && pip check && audition --version
USER 10001:10001
WORKDIR /tmp
CMD ["audition", "--help"]
