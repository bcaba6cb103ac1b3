# A chat service. Audition has an environment of its own, since vLLM pins its own torch and
# transformers, and starts the image's `vllm` as its child.
ARG VLLM_VERSION=v0.32.0
FROM vllm/vllm-openai:$VLLM_VERSION

RUN --mount=type=bind,target=/source,rw /source/docker/install.sh /source /opt/audition

ENV PATH=/opt/audition/bin:$PATH HOME=/tmp USER=audition PYTHONUNBUFFERED=1 DO_NOT_TRACK=1
RUN useradd --uid 10001 --home-dir /tmp --no-create-home --no-log-init audition
USER 10001:10001
WORKDIR /tmp
ENTRYPOINT ["python", "-m", "audition.serving"]
CMD ["--help"]
