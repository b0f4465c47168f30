"""A first model and policy for an installation that has neither."""

from fraudgate.errors import FraudgateError
from fraudgate.io.input_file import InputFile
from fraudgate.offline.train import train
from fraudgate.policy.policy import Policy
from fraudgate_stream.operations.thresholds import Thresholds
from fraudgate_stream.settings import Settings


def train_and_publish(history: InputFile, settings: Settings) -> Policy:
    folder = settings.model.path
    if folder is None or folder.is_file():
        raise FraudgateError("set [model] path to a folder, for the model that is to be trained")
    training = train(history, settings.blank_policy(), settings.limits)
    folder.mkdir(parents=True, exist_ok=True)
    training.write(folder, source=history.path.name)
    return Thresholds(settings, "demo").publish(training.policy, "First thresholds").after
