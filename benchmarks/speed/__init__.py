"""Audition beside its peers, in turn, in one run. docs/reference/figures.md explains each part."""

import os

# Before anything imports the libraries that read these. Every process started here inherits them.
for _name in [name for name in os.environ if name.startswith(("PREFECT_", "AUDITION_", "AWS_"))]:
    del os.environ[_name]
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    DO_NOT_TRACK="1",
    HF_HUB_DISABLE_PROGRESS_BARS="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    NNCF_CI="1",
    OPENVINO_TELEMETRY_OPTOUT="1",
)
