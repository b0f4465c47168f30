"""Where models are kept: one file, or a folder in which they are found by their content."""

import hashlib
import re
import shutil
import uuid
from pathlib import Path

from fraudgate.errors import FraudgateError

HASH_LENGTH = 16
SUFFIXES = (".joblib", ".txt", ".json", ".ubj")


def model_format(content: bytes) -> str:
    """The suffix that suits a model's content: ".txt" is LightGBM's, and ".json" XGBoost's."""
    if re.match(rb"tree\r?\n", content):
        return ".txt"
    return ".json" if re.match(rb'\s*\{(\s*"|L.{8})learner', content, re.DOTALL) else ".joblib"


def is_model_hash(name: str | None) -> bool:
    """As opposed to the name of a ready scorer."""
    return bool(re.fullmatch(f"[0-9a-f]{{{HASH_LENGTH}}}", name or ""))


def read_model_file(file: str | Path) -> bytes:
    try:
        return Path(file).read_bytes()
    except OSError as error:
        raise FraudgateError(f"cannot read the model {file}: {error.strerror}") from None


def hash_of_content(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:HASH_LENGTH]


def hash_of(file: str | Path) -> str:
    return hash_of_content(read_model_file(file))


def models_in(folder: Path) -> list[Path]:
    """A folder may also hold thresholds and notes, which only their content tells from models."""

    def is_model(file: Path) -> bool:
        with file.open("rb") as start:
            return model_format(start.read(64)) != ".joblib"

    files = (
        file for file in sorted(folder.glob("*")) if file.suffix in SUFFIXES and file.is_file()
    )
    return [file for file in files if file.suffix == ".joblib" or is_model(file)]


def find_model(configured: str | Path, wanted: str | None = None) -> Path:
    """The file with the wanted hash or, when none is wanted, the only model there is."""
    path = Path(configured)
    if not path.exists():
        raise FraudgateError(f"there is no model at {path}; `fraudgate train` makes one")
    files = models_in(path) if path.is_dir() else [path]
    if not files:
        raise FraudgateError(f"{path} holds no model; `fraudgate train` makes one")
    if wanted is None:
        if len(files) > 1 and len(set(map(hash_of, files))) > 1:
            raise FraudgateError(
                f"{path} holds several models, and no thresholds say which to use; name one file"
            )
        return files[0]
    for file in sorted(files, key=lambda file: file.stem != wanted):
        if hash_of(file) == wanted:
            return file
    raise FraudgateError(
        f"the thresholds belong to model {wanted}, but {path} holds "
        f"{', '.join(map(hash_of, files))}; put that model there, or tune thresholds for this one"
    )


def store_model(folder: str | Path, file: str | Path) -> str:
    """Copy a model into the folder, where it appears whole or not at all. Returns its hash."""
    partial = Path(folder) / f".{uuid.uuid4().hex}.partial"
    suffix = Path(file).suffix if Path(file).suffix in SUFFIXES else ".joblib"
    try:
        partial.parent.mkdir(parents=True, exist_ok=True)
        try:
            shutil.copyfile(file, partial)
            copied = hash_of(partial)
            partial.replace(partial.with_name(copied + suffix))
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise FraudgateError(f"cannot copy {file} into {folder}: {error.strerror}") from None
    return copied
