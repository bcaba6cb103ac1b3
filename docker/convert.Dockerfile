# A model's conversion, and training. PyPI's torch brings CUDA's libraries, and the node the driver.
FROM python:3.11-slim-bookworm

# For another build of torch, such as one for an older driver.
ARG TORCH_INDEX_URL=
COPY docker/dependencies.sh pyproject.toml requirements.lock /source/
RUN /source/dependencies.sh gptq finetune
# Triton compiles its launcher with the system's C compiler, at the first kernel.
RUN apt-get update -qq && apt-get install -y -qq --no-install-recommends gcc libc6-dev \
    && rm -r /var/lib/apt/lists/*

ENV PATH=/opt/audition/bin:$PATH HOME=/tmp USER=audition PYTHONUNBUFFERED=1 DO_NOT_TRACK=1
# Where GKE mounts the driver.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 NVIDIA_DRIVER_CAPABILITIES=compute,utility
RUN useradd --uid 10001 --home-dir /tmp --no-create-home --no-log-init audition
COPY . /source
RUN pip install --no-cache-dir --no-deps /source && rm -r /source && pip check && audition --version
USER 10001:10001
WORKDIR /tmp
CMD ["audition", "--help"]
