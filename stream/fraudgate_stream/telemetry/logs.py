"""Structured logs: one JSON object a line, on standard error."""

import json
import logging
import traceback
from datetime import UTC, datetime

_STANDARD_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}
REPEAT_SECONDS = 10
_LIBRARIES = ("aiokafka", "faust", "mode", "numba", "uvicorn")


class JsonFormatter(logging.Formatter):
    def __init__(self, role: str) -> None:
        super().__init__()
        self._role = role

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "role": self._role,
            "logger": record.name,
            "message": record.getMessage(),
        }
        entry |= {k: v for k, v in vars(record).items() if k not in _STANDARD_ATTRIBUTES}
        if record.exc_info and (error := record.exc_info[1]):
            # An exception's text may quote a payload; its type and frames cannot.
            entry["error"] = type(error).__name__
            entry["stack"] = "".join(traceback.format_tb(error.__traceback__))
        return json.dumps(entry, default=str)


class RepeatFilter(logging.Filter):
    """Drops repeats: during an outage a Kafka client logs one line a hundred times a second."""

    def __init__(self) -> None:
        super().__init__()
        self._last_logged: dict[tuple[str, int], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.name.partition(".")[0] not in _LIBRARIES:
            return True
        origin = record.pathname, record.lineno
        if record.created - self._last_logged.get(origin, 0) < REPEAT_SECONDS:
            return False
        self._last_logged[origin] = record.created
        return True


def configure_logs(role: str, level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter(role))
    handler.addFilter(RepeatFilter())
    logging.basicConfig(level=level.upper(), handlers=[handler], force=True)
    logging.captureWarnings(True)
    for library in _LIBRARIES:
        # Below this level the Kafka clients log message bodies.
        logging.getLogger(library).setLevel(logging.WARNING)
