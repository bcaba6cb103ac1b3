"""The peers, each installed from PyPI into an environment of its own."""

import subprocess
import sys
import venv
from importlib import metadata
from pathlib import Path

# The same torch and transformers as ours, wherever a peer allows it.
_TORCH = f"torch=={metadata.version('torch').partition('+')[0]}"
_TRANSFORMERS = f"transformers=={metadata.version('transformers')}"

PACKAGES = {
    "transformers": [_TORCH, _TRANSFORMERS],
    "openvino": [_TORCH, _TRANSFORMERS, "openvino-genai==2026.4.1.0"],
    "exporter": [_TORCH, "optimum-intel==2.2.0", "openvino", "nncf", "openvino-tokenizers"],
    "llmcompressor": [_TORCH, _TRANSFORMERS, "llmcompressor==0.15.0"],
}


def python_of(peer: str, work: Path) -> Path:
    folder, packages = work / "peers" / peer, PACKAGES[peer]
    python, installed = folder / "bin/python", folder / "installed"
    if not (installed.exists() and installed.read_text().split() == packages):
        print(f"Installing {packages[-1]} and what it needs in {folder}", file=sys.stderr)
        venv.create(folder, clear=True, with_pip=True)
        pip = [python, "-m", "pip", "--quiet"]
        subprocess.run([*pip, "install", *packages], stdout=sys.stderr, check=True)
        if peer == "exporter":  # It does not need it, and fails beside a CPU build of torch.
            subprocess.run([*pip, "uninstall", "-y", "torchvision"], stdout=sys.stderr, check=True)
        installed.write_text(" ".join(packages))
    return python
