# A model's conversion, and training. PyPI's torch brings CUDA's libraries, and the node the driver.
FROM python:3.11-slim-bookworm

RUN --mount=type=bind,target=/source,rw /source/docker/install.sh /source /opt/audition gptq,finetune

ENV PATH=/opt/audition/bin:$PATH HOME=/tmp USER=audition PYTHONUNBUFFERED=1 DO_NOT_TRACK=1
# Where GKE mounts the driver.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 NVIDIA_DRIVER_CAPABILITIES=compute,utility
RUN useradd --uid 10001 --home-dir /tmp --no-create-home --no-log-init audition
USER 10001:10001
WORKDIR /tmp
CMD ["audition", "--help"]
