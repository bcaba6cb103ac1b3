# A chat service, which starts the image's `vllm` as its child.
ARG VLLM_VERSION=v0.32.0
FROM vllm/vllm-openai:$VLLM_VERSION

COPY docker/dependencies.sh pyproject.toml requirements.lock /source/
# Audition has an environment of its own, since vLLM pins another transformers. It sees the image's
# packages, and so shares torch and CUDA's libraries, whichever versions of those the image has.
# vLLM overrides torch's pin of NCCL, so pip installs a second one, which torch would never load.
RUN python3 -m venv --system-site-packages /opt/audition \
    && sed -i -E '/^(cuda-|nvidia-|triton=)/d' /source/requirements.lock \
    && /source/dependencies.sh \
    && /opt/audition/bin/pip uninstall --yes nvidia-nccl-cu13
RUN if [ -d /opt/audition/lib/python3*/site-packages/torch ]; then \
      echo "This vLLM has another torch than requirements.lock. Choose another VLLM_VERSION."; exit 1; \
    fi

ENV PATH=/opt/audition/bin:$PATH HOME=/tmp USER=audition PYTHONUNBUFFERED=1 DO_NOT_TRACK=1
RUN useradd --uid 10001 --home-dir /tmp --no-create-home --no-log-init audition
COPY . /source
RUN pip install --no-cache-dir --no-deps /source && rm -r /source \
    && python -B -c "import audition.serving.responder, audition.serving.reward"
USER 10001:10001
WORKDIR /tmp
ENTRYPOINT ["python", "-m", "audition.serving"]
CMD ["--help"]
