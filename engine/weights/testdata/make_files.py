"""Writes the files beside this script, for checkpoint_test.cc. Needs PyTorch."""

import io
import zipfile
from pathlib import Path
from unittest import mock

import torch
from safetensors.torch import save_file

HERE = Path(__file__).parent


def main() -> None:
    torch.manual_seed(0)
    # A module's state dict is an OrderedDict with an attribute.
    state = torch.nn.ModuleDict({"fc": torch.nn.Linear(5, 3)}).bfloat16().state_dict()
    fused = torch.arange(24, dtype=torch.float32).view(6, 4)
    state["fused"] = fused
    state["rows"] = fused[2:5]
    state["column"] = fused[5:].T  # Contiguous, whatever the stride of its second axis.
    state["parameter"] = torch.nn.Parameter(torch.randn(300).half())
    state["d2t"] = torch.tensor([0, -1, 2**40])
    state["int32"] = torch.tensor([7, -8], dtype=torch.int32)
    state["t2d"] = torch.tensor([True, False, True])
    state["scalar"] = torch.tensor(1.5, dtype=torch.float64)
    state["empty"] = torch.zeros(0, 70_000)

    torch.save(state, HERE / "plain.bin")
    copies = {name: tensor.detach().contiguous().clone() for name, tensor in state.items()}
    save_file(copies, HERE / "plain.safetensors")

    # The newest protocol, with every size and offset written as in an archive of over 4 GiB.
    saved = io.BytesIO()
    torch.save(dict(state), saved, pickle_protocol=5)
    with (
        mock.patch.object(zipfile, "ZIP64_LIMIT", 0),
        zipfile.ZipFile(saved) as source,
        zipfile.ZipFile(HERE / "zip64.bin", "w") as archive,
    ):
        for name in source.namelist():
            archive.writestr(zipfile.ZipInfo(name), source.read(name))

    torch.save({"weight": fused.T}, HERE / "transposed.bin")
    torch.save({"model": {"weight": fused}}, HERE / "nested.bin")
    torch.save(torch.nn.Identity(), HERE / "module.bin")
    torch.save({}, HERE / "legacy.bin", _use_new_zipfile_serialization=False)


if __name__ == "__main__":
    main()
