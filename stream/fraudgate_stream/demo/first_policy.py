"""A first model and policy for an installation that has neither."""

from fraudgate.errors import FraudgateError
from fraudgate.files.table import Table
from fraudgate.policy import Policy
from fraudgate.training.train import train
from fraudgate_stream.operations.thresholds import Thresholds
from fraudgate_stream.settings import Settings


def train_and_publish(history: Table, settings: Settings) -> Policy:
    folder = settings.model.path
    if folder is None or folder.is_file():
        raise FraudgateError("set [model] path to a folder, for the model that is to be trained")
    training = train(history, settings.blank_policy(), settings.limits)
    folder.mkdir(parents=True, exist_ok=True)
    training.write(folder, source=history.path.name)
    return Thresholds(settings, "demo").publish(training.policy, "First thresholds").after
