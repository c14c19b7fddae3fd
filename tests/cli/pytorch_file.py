"""Writes pytorch_model.bin without PyTorch. The reader's own tests use files that PyTorch wrote."""

import io
import math
import pickle
import zipfile

from harness.checkpoints import Tensor

STORAGES = {"BF16": "BFloat16", "F32": "Float", "I64": "Long", "BOOL": "Bool"}


def opcodes(*values: object) -> bytes:
    """Those that push the values: each one's pickle, less its PROTO and STOP."""
    return b"".join(pickle.dumps(value, protocol=2)[2:-1] for value in values)


def pytorch_file(tensors: dict[str, Tensor]) -> bytes:
    items = b""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, (dtype, shape, data) in tensors.items():
            strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
            kind = opcodes("storage") + f"ctorch\n{STORAGES[dtype]}Storage\n".encode()
            storage = b"(%b%btQ" % (kind, opcodes(name, "cpu", math.prod(shape)))
            arguments = storage + opcodes(0, tuple(shape), strides, False, {})
            items += b"%bctorch._utils\n_rebuild_tensor_v2\n(%btR" % (opcodes(name), arguments)
            archive.writestr(f"archive/data/{name}", data)
        archive.writestr("archive/data.pkl", b"\x80\x02}(%bu." % items)
        archive.writestr("archive/version", "3\n")
    return file.getvalue()
